"""Click models, which read features."""

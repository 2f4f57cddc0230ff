"""Sequential models."""

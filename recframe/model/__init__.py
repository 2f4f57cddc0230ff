"""Base classes, layers and losses, and one short file per model."""

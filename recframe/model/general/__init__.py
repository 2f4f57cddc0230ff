"""General models."""

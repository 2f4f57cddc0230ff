"""Sparse optimizers for tables."""

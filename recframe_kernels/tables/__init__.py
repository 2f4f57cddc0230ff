"""Embedding tables and their collections."""

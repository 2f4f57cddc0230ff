"""Recommender research on fast embedding tables."""

"""Data sets: read, filter, encode, split, transform and cache."""

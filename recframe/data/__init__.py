"""Data sets: read, filter, encode, split, transform and cache."""

from recframe.data.create import create_dataset
from recframe.data.dataset import Dataset
from recframe.data.knowledge import KnowledgeBasedDataset

__all__ = ["Dataset", "KnowledgeBasedDataset", "create_dataset"]

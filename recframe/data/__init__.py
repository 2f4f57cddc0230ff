"""Data sets (read, filter, encode, split, transform, cache) and the loaders that cut them into batches."""

from recframe.data.create import create_dataset
from recframe.data.dataset import Dataset
from recframe.data.interaction import Interaction
from recframe.data.knowledge import KnowledgeBasedDataset
from recframe.data.loaders import EvalDataLoader, TrainDataLoader, data_preparation

__all__ = [
    "Dataset",
    "EvalDataLoader",
    "Interaction",
    "KnowledgeBasedDataset",
    "TrainDataLoader",
    "create_dataset",
    "data_preparation",
]

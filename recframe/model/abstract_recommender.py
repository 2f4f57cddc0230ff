"""The base class of each family, with the attributes that RecBole's have."""

from typing import ClassVar

import torch
from torch import Tensor

from recframe.config import Config
from recframe.config.enums import InputType, ModelType
from recframe.data.dataset import Dataset
from recframe.model.base import AbstractRecommender, InnerProduct, cached_while_scoring
from recframe.model.click import ClickRecommender, ContextRecommender

__all__ = [
    "AbstractRecommender",
    "ClickRecommender",
    "ClosedFormRecommender",
    "ContextRecommender",
    "GeneralRecommender",
    "InnerProduct",
    "SequentialRecommender",
    "cached_while_scoring",
]


class GeneralRecommender(AbstractRecommender):
    """Scores a user and an item by their ids."""

    type = ModelType.GENERAL

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.USER_ID, self.ITEM_ID = config["USER_ID_FIELD"], config["ITEM_ID_FIELD"]
        self.NEG_ITEM_ID = config["NEG_PREFIX"] + self.ITEM_ID
        self.n_users, self.n_items = dataset.user_num, dataset.item_num

    def field_sizes(self) -> dict[str, int]:
        return {self.USER_ID: self.n_users, self.ITEM_ID: self.n_items}


class ClosedFormRecommender(GeneralRecommender):
    """Is fitted once, with no loss. It keeps its solution in buffers, which checkpoints hold."""

    type = ModelType.TRADITIONAL
    input_type = InputType.POINTWISE

    def fit(self, dataset: Dataset) -> None:
        raise NotImplementedError


class SequentialRecommender(AbstractRecommender):
    """Scores an item given the items before it, which are oldest first and zero-padded on the right."""

    type = ModelType.SEQUENTIAL
    whole_windows: ClassVar[bool] = False  # the model is causal, and takes WindowDataLoader's batches

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.USER_ID, self.ITEM_ID = config["USER_ID_FIELD"], config["ITEM_ID_FIELD"]
        self.ITEM_SEQ, self.ITEM_SEQ_LEN = self.ITEM_ID + config["LIST_SUFFIX"], config["ITEM_LIST_LENGTH_FIELD"]
        self.POS_ITEM_ID, self.NEG_ITEM_ID = self.ITEM_ID, config["NEG_PREFIX"] + self.ITEM_ID
        self.max_seq_length, self.n_items = config["MAX_ITEM_LIST_LENGTH"], dataset.item_num

    def gather_indexes(self, output: Tensor, gather_index: Tensor) -> Tensor:
        """One position of each sequence: [batch, length, dim] and [batch] -> [batch, dim]."""
        return output[torch.arange(len(output), device=output.device), gather_index.view(-1)]

    def get_attention_mask(self, item_seq: Tensor, bidirectional: bool = False) -> Tensor:
        """An additive mask, [batch, 1, length or 1, length], over padding and, unless bidirectional, the future."""
        visible = (item_seq != 0)[:, None, None, :]
        if not bidirectional:
            visible = visible.expand(-1, -1, item_seq.shape[1], -1).tril()
        return torch.where(visible, 0.0, -10000.0)

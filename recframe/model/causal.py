"""The base of sequential models in which no output depends on a later item."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from recframe.config import Config, Settings
from recframe.data.dataset import Dataset
from recframe.data.interaction import Interaction
from recframe.model.abstract_recommender import InnerProduct, SequentialRecommender
from recframe.model.layers import Packing
from recframe.model.loss import bpr_loss, softmax_loss


class CausalSettings(Settings):
    loss_type: Literal["CE", "BPR"] = Field(description="Softmax over all items, or BPR against sampled negatives.")


class CausalRecommender(InnerProduct, SequentialRecommender):
    """A subclass gives `encode` and `item_vectors`, and trains on every position of a window in one pass."""

    whole_windows = True

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.loss_type = config["loss_type"]

    def encode(self, interaction: Interaction, packing: Packing) -> Tensor:
        """The state after each item, [tokens, dim]."""
        raise NotImplementedError

    def query_vectors(self, interaction: Interaction) -> Tensor:
        packing = Packing(interaction[self.ITEM_SEQ_LEN], self.max_seq_length)
        return self.encode(interaction, packing).index_select(0, packing.offsets[1:] - 1)

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        targets = interaction[self.POS_ITEM_ID]
        negatives = interaction[self.NEG_ITEM_ID] if self.loss_type == "BPR" else None
        if targets.dim() == 1:  # a row per prefix
            states = self.query_vectors(interaction)
        else:
            packing = Packing(interaction[self.ITEM_SEQ_LEN], self.max_seq_length)
            tokens = packing.pack(targets).nonzero()[:, 0]
            states = self.encode(interaction, packing).index_select(0, tokens)
            targets, negatives = (
                packing.pack(targets)[tokens],
                None if negatives is None else packing.pack(negatives)[tokens],
            )
        if negatives is None:
            return softmax_loss(states, self.item_vectors(), targets)
        candidates = self.vectors_of(torch.cat([targets[:, None], negatives.view(len(targets), -1)], 1))
        scores = (candidates * states[:, None]).sum(2)  # [targets, 1 + negatives]
        return bpr_loss(scores[:, :1], scores[:, 1:])

"""Steck, Embarrassingly Shallow Autoencoders for Sparse Data. WWW 2019."""

import torch
from pydantic import Field
from torch import Tensor

from recframe.config import Config, Settings
from recframe.data import Dataset, Interaction
from recframe.model.abstract_recommender import ClosedFormRecommender
from recframe.model.layers import UserRows


class EASE(ClosedFormRecommender):
    """Scores are X B, where B minimises |X - X B|^2 + reg_weight |B|^2 with a zero diagonal."""

    item_weights: Tensor

    class Settings(Settings):
        reg_weight: float = Field(gt=0, description="The L2 penalty on the item weights.")

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.reg_weight = config["reg_weight"]
        self.user_rows = UserRows(dataset)
        self.register_buffer("item_weights", torch.zeros(self.n_items, self.n_items))

    def fit(self, dataset: Dataset) -> None:
        matrix = dataset.inter_matrix("csr")
        gram = self.item_weights.copy_(torch.from_numpy((matrix.T @ matrix).toarray()))
        gram.diagonal().add_(self.reg_weight)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        torch.div(inverse, -inverse.diagonal(), out=self.item_weights).fill_diagonal_(0)

    def predict(self, interaction: Interaction) -> Tensor:
        return self.user_rows.product_at(interaction[self.USER_ID], self.item_weights, interaction[self.ITEM_ID])

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        return self.user_rows.product(interaction[self.USER_ID], self.item_weights)

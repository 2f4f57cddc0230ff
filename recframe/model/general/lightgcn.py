"""He et al., LightGCN: Simplifying and Powering Graph Convolution Network for Recommendation. SIGIR 2020."""

import torch
from pydantic import Field
from torch import Tensor

from recframe.config import Config, Settings
from recframe.config.enums import InputType
from recframe.data import Dataset, Interaction
from recframe.model.abstract_recommender import GeneralRecommender, InnerProduct, cached_while_scoring
from recframe.model.layers import InteractionGraph
from recframe.model.loss import EmbLoss, bpr_loss
from recframe_kernels.tables.init import xavier_uniform


class LightGCN(InnerProduct, GeneralRecommender):
    """BPR on vectors that are the mean of their own smoothings over the interaction graph."""

    input_type = InputType.PAIRWISE

    class Settings(Settings):
        embedding_size: int = Field(ge=1, description="The width of the user and item vectors.")
        n_layers: int = Field(ge=0, description="Rounds of propagation.")
        reg_weight: float = Field(ge=0, description="The penalty on the batch's own embeddings; see `require_pow`.")

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.n_layers, self.reg_weight, self.require_pow = (
            config["n_layers"],
            config["reg_weight"],
            config["require_pow"],
        )
        self.user_embedding = self.make_table(self.USER_ID, config["embedding_size"], xavier_uniform)
        self.item_embedding = self.make_table(self.ITEM_ID, config["embedding_size"], xavier_uniform)
        self.graph = InteractionGraph(dataset)
        self.penalty = EmbLoss()

    def forward(self, nodes: Tensor | None = None) -> Tensor:
        """The vectors of some nodes, or of all: the users, and then the items."""
        own = torch.cat([self.user_embedding.rows(), self.item_embedding.rows()])
        return self.graph.smooth(own, self.n_layers, nodes)

    @cached_while_scoring
    def node_vectors(self) -> Tensor:
        return self()

    def query_vectors(self, interaction: Interaction) -> Tensor:
        return self.node_vectors()[interaction[self.USER_ID]]

    def item_vectors(self) -> Tensor:
        return self.node_vectors()[self.n_users :]

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        users, positives, negatives = (interaction[field] for field in (self.USER_ID, self.ITEM_ID, self.NEG_ITEM_ID))
        nodes = torch.stack([users, positives + self.n_users, negatives + self.n_users])
        user, positive, negative = self(nodes)
        own = self.user_embedding(users), self.item_embedding(positives), self.item_embedding(negatives)
        penalty = self.penalty(*own, require_pow=self.require_pow)
        return bpr_loss((user * positive).sum(1), (user * negative).sum(1)) + self.reg_weight * penalty

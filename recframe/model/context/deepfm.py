"""Guo et al., DeepFM: A Factorization-Machine based Neural Network for CTR Prediction. IJCAI 2017."""

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from recframe.config import Config, Settings
from recframe.data import Dataset, Interaction
from recframe.model.abstract_recommender import ContextRecommender
from recframe.model.init import xavier_normal_initialization
from recframe.model.layers import BaseFactorizationMachine, Linear, MLPLayers


class DeepFM(ContextRecommender):
    """A factorization machine plus an MLP, both on the same field vectors."""

    replay_safe = True

    class Settings(Settings):
        embedding_size: int = Field(ge=1, description="The width of each field's vector.")
        mlp_hidden_size: list[PositiveInt] = Field(description="The widths of the MLP's hidden layers.")
        dropout_prob: float = Field(ge=0, lt=1, description="Dropout before each hidden layer.")

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        sizes = [self.num_feature_field * self.embedding_size, *config["mlp_hidden_size"]]
        self.fm = BaseFactorizationMachine()
        self.deep = nn.Sequential(MLPLayers(sizes, config["dropout_prob"]), Linear(sizes[-1], 1))
        self.apply(xavier_normal_initialization)

    def forward(self, interaction: Interaction) -> Tensor:
        vectors = self.concat_embed_input_fields(interaction)  # [batch, fields, dim]
        return (self.first_order_linear(interaction) + self.fm(vectors) + self.deep(vectors.flatten(1))).squeeze(1)

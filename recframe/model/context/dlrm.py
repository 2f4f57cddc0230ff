"""Naumov et al., Deep Learning Recommendation Model for Personalization and Recommendation Systems. 2019."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from recframe.config import Config, Settings
from recframe.config.errors import DataError
from recframe.data import Dataset, Interaction
from recframe.model.abstract_recommender import ClickRecommender
from recframe.model.init import xavier_normal_initialization
from recframe.model.layers import LowRankCrossNetwork, MLPLayers, float_values
from recframe_kernels.ops.pairwise_dots import pairwise_dots
from recframe_kernels.tables.init import inverse_sqrt_uniform


class DLRM(ClickRecommender):
    """A bottom MLP makes the floats one more vector beside the tokens'. A top MLP reads how the vectors interact."""

    replay_safe = True

    class Settings(Settings):
        embedding_size: int = Field(ge=1, description="The width of each vector.")
        bottom_mlp: list[PositiveInt] = Field(description="Hidden widths between the floats and their vector.")
        top_mlp: list[PositiveInt] = Field(description="Hidden widths between the interaction and the logit.")
        interaction: Literal["dot", "concat", "dcn"] = Field(
            description="Inner products of all pairs, the vectors side by side, or DCNv2's cross layers on them."
        )
        cross_layer_num: int = Field(ge=1, description="Cross layers, under `dcn`.")
        low_rank: int = Field(ge=1, description="The rank of each cross layer, under `dcn`.")
        pooling_mode: Literal["sum", "mean"] = Field(description="How a list of tokens becomes one vector.")
        dropout_prob: float = Field(ge=0, lt=1, description="Dropout before each layer of the top MLP.")

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        s, dim = config.model_settings, config["embedding_size"]
        self.floats = self.float_seq_field_names + self.float_field_names
        self.tokens = self.embed_tokens(dim, inverse_sqrt_uniform, s.pooling_mode)
        self.bottom = MLPLayers([len(self.floats), *s.bottom_mlp, dim]) if self.floats else None
        count = len(self.tokens.fields) + bool(self.floats)
        self.cross: nn.Module | None = None
        if s.interaction == "dot":
            width = dim * bool(self.floats) + count * (count - 1) // 2
            if not width:
                raise DataError("DLRM's dot interaction needs two features or more; name them in load_col.")
        else:
            width = count * dim
            self.cross = LowRankCrossNetwork(width, s.cross_layer_num * (s.interaction == "dcn"), s.low_rank)
        self.top = MLPLayers([width, *s.top_mlp, 1], s.dropout_prob, last_activation=False)
        self.apply(xavier_normal_initialization)

    def forward(self, interaction: Interaction) -> Tensor:
        vectors, dense = self.tokens(interaction), None  # [batch, fields, dim]
        if self.bottom is not None:
            dense = self.bottom(float_values(interaction, self.floats))
            vectors = torch.cat([dense[:, None], vectors], 1)
        if self.cross is not None:
            return self.top(self.cross(vectors.flatten(1))).squeeze(1)
        dots = pairwise_dots(vectors)
        return self.top(dots if dense is None else torch.cat([dense, dots], 1)).squeeze(1)

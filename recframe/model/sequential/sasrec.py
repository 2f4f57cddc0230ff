"""Kang and McAuley, Self-Attentive Sequential Recommendation. ICDM 2018."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from recframe.config import Config
from recframe.data import Dataset, Interaction
from recframe.model.causal import CausalRecommender, CausalSettings
from recframe.model.init import normal_initialization
from recframe.model.layers import Dropout, Packing, TransformerEncoder
from recframe_kernels import Normal


class SASRec(CausalRecommender):
    """A causal Transformer over the history, whose state is matched against the same item table."""

    class Settings(CausalSettings):
        n_layers: int = Field(ge=1, description="Transformer layers.")
        n_heads: int = Field(ge=1, description="Attention heads; they must divide `hidden_size`.")
        hidden_size: int = Field(ge=1, description="The width of the item vectors and the states.")
        inner_size: int = Field(ge=1, description="The width inside the feed-forward layers.")
        hidden_dropout_prob: float = Field(ge=0, lt=1, description="Dropout on the inputs and on each layer's output.")
        attn_dropout_prob: float = Field(ge=0, lt=1, description="Dropout on the attention weights.")
        hidden_act: Literal["gelu", "relu", "swish", "tanh", "sigmoid"] = Field(description="The activation.")
        layer_norm_eps: float = Field(gt=0, description="Added to the variance in layer norms.")
        initializer_range: float = Field(gt=0, description="The standard deviation of the initial weights.")

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        s = config.model_settings
        self.item_embedding = self.make_table(self.ITEM_ID, s.hidden_size, Normal(s.initializer_range))
        self.position_embedding = nn.Embedding(self.max_seq_length, s.hidden_size)
        self.input_layers = nn.Sequential(nn.LayerNorm(s.hidden_size, s.layer_norm_eps), Dropout(s.hidden_dropout_prob))
        self.encoder = TransformerEncoder(
            s.n_layers,
            s.n_heads,
            s.hidden_size,
            s.inner_size,
            s.hidden_dropout_prob,
            s.attn_dropout_prob,
            s.hidden_act,
            s.layer_norm_eps,
        )
        self.apply(normal_initialization(s.initializer_range))

    def encode(self, interaction: Interaction, packing: Packing) -> Tensor:
        items = self.item_embedding(packing.pack(interaction[self.ITEM_SEQ]))
        return self.encoder(self.input_layers(items + self.position_embedding(packing.positions)), packing)[-1]

    def item_vectors(self) -> Tensor:
        return self.item_embedding.rows()

    def vectors_of(self, items: Tensor) -> Tensor:
        return self.item_embedding(items)

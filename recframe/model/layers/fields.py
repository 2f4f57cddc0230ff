"""Feature fields as vectors."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recframe.data.interaction import Interaction
from recframe_kernels import Table
from recframe_kernels.ops.layout import Bags
from recframe_kernels.tables.collections import pool


class TokenEmbedding(nn.Module):
    """Tokens and lists of tokens as [batch, fields, dim], in one lookup.

    A table's last row stands for all tokens that training never shows.
    """

    unknown_ids: Tensor

    def __init__(self, tables: Mapping[str, Table], dim: int, pooling: str = "mean") -> None:
        super().__init__()
        self.fields, self.dim, self.pooling = list(tables), dim, pooling
        self.tables = nn.ModuleList(tables.values())
        self._tables = list(tables.values())
        unknown_ids = torch.tensor([table.num_embeddings - 1 for table in self._tables], dtype=torch.int64)
        self.register_buffer("unknown_ids", unknown_ids, persistent=False)

    def forward(self, interaction: Interaction) -> Tensor:
        columns = [interaction[field] for field in self.fields]
        if not columns:
            return self.unknown_ids.new_zeros(len(interaction), 0, self.dim, dtype=torch.float32)
        if all(column.dim() == 1 for column in columns):
            bags = Bags(torch.stack(columns).clamp_(max=self.unknown_ids[:, None]))
        else:
            bags = self._padded_bags(columns)
        return pool(self._tables, bags, len(columns[0])).view(-1, len(columns), self.dim)

    def _padded_bags(self, columns: list[Tensor]) -> Bags:
        """Padding stays in the bags with weight 0, so that shapes depend on the batch's shape alone."""
        ids, weights, lengths = [], [], []
        for column, table in zip(columns, self._tables, strict=True):
            lists = column.view(len(column), -1) if column.dim() == 1 else column
            weight = (lists > (-1 if column.dim() == 1 else 0)).float()
            if self.pooling == "mean" and column.dim() > 1:
                weight /= weight.sum(1, keepdim=True).clamp_(min=1)
            ids.append(lists.clamp(max=table.num_embeddings - 1).flatten())
            weights.append(weight.flatten())
            lengths.append(column.new_full((len(column),), lists.shape[1]))
        return Bags(torch.cat(ids), F.pad(torch.cat(lengths).cumsum(0), (1, 0)), torch.cat(weights))


def float_values(interaction: Interaction, fields: Sequence[str]) -> Tensor:
    """[batch, fields]. A list counts as the mean of its values; zeros in it are taken for padding."""
    columns = (interaction[field] for field in fields)
    return torch.stack([c if c.dim() == 1 else c.sum(1) / c.count_nonzero(1).clamp(min=1) for c in columns], 1)


class FloatEmbedding(nn.Module):
    """Floats and lists of floats as [batch, fields, dim]: each field's value times a learnt vector."""

    def __init__(self, fields: Sequence[str], dim: int) -> None:
        super().__init__()
        self.fields = list(fields)
        self.weight = nn.Parameter(torch.randn(len(fields), dim) * (2 / (len(fields) + dim)) ** 0.5)

    def forward(self, interaction: Interaction) -> Tensor:
        if not self.fields:
            return self.weight.detach().expand(len(interaction), -1, -1)
        return float_values(interaction, self.fields)[:, :, None] * self.weight


class FirstOrder(nn.Module):
    """The linear term of a factorization machine, [batch, 1], from embeddings of dimension 1."""

    def __init__(self, tokens: TokenEmbedding, floats: FloatEmbedding) -> None:
        super().__init__()
        self.tokens, self.floats = tokens, floats
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, interaction: Interaction) -> Tensor:
        return self.tokens(interaction).sum(1) + self.floats(interaction).sum(1) + self.bias

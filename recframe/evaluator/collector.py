"""Reduces scores, as they come, to the structs from which metrics are computed once, on the whole."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from recframe.data.dataset import Dataset
from recframe.data.ragged import Ragged
from recframe.distributed.ranks import gather_rows
from recframe.evaluator.scoring import refuse_nan
from recframe_kernels.ops.topk import rows_per_tile, topk_of_tiles

_OF_DATASET = {
    "data.num_items": "item_num",
    "data.num_users": "user_num",
    "data.count_items": "item_counter",
    "data.count_users": "user_counter",
}
STRUCTS = ("rec.topk", "rec.items", "rec.meanrank", "rec.score", "data.label", *_OF_DATASET)  # docs/evaluation.md
DataStruct = dict[str, Any]


class Collector:
    def __init__(self, needs: Collection[str], k: int) -> None:
        self.needs, self.k = needs, k
        self.needs_ranks = bool({"rec.topk", "rec.items", "rec.meanrank"} & set(needs))
        self.needs_all_scores = bool({"rec.score", "rec.meanrank"} & set(needs))
        self._parts: dict[str, list[Tensor]] = defaultdict(list)

    def add_lists(self, best: Tensor, positives: Ragged, items: Tensor | None = None) -> None:
        """Each query's k best columns, -1 where they ran out. They are the item ids, unless `items` gives those."""
        hits = positives.holds(Ragged(best.flatten(), torch.arange(len(best) + 1) * self.k)).view(best.shape)
        self._add("rec.topk", torch.cat([hits, positives.lengths[:, None]], 1).int())
        self._add("rec.items", (best if items is None else items).masked_fill(best < 0, 0))

    def add_catalogue(self, tiles: Iterable[Tensor], positives: Ragged, masked: Ragged) -> None:
        """Queries with scores for every item, in tiles of consecutive queries. The tiles are overwritten."""
        self.add_lists(self._rank(tiles, positives, masked), positives)

    def add_values(self, scores: Tensor, labels: Tensor) -> None:
        refuse_nan(scores)
        self._add("rec.score", scores)
        self._add("data.label", labels)

    def add_candidates(self, items: Ragged, scores: Tensor, is_positive: Tensor) -> None:
        """Queries that rank their own lists of items. `scores` and `is_positive` are aligned with `items.values`."""
        if not self.needs_ranks:
            return
        # Column c of a tile is a query's candidate c, and columns past its last are -inf.
        positions = torch.arange(len(scores)) - items.offsets[items.row_ids()]
        positives = Ragged(positions, items.offsets).keep(is_positive)
        lists, lengths = Ragged(scores.clamp(min=torch.finfo(scores.dtype).min), items.offsets), items.lengths
        tiles = (
            (tile := lists.padded(rows)).masked_fill_(torch.arange(tile.shape[1]) >= lengths[rows, None], -torch.inf)
            for rows in torch.arange(len(items)).split(rows_per_tile(int(lengths.max()), scores.device))
        )
        best = self._rank(tiles, positives, None)
        self.add_lists(best, positives, items.values[(items.offsets[:-1, None] + best).clamp_(min=0)].long())

    def gather(self) -> None:
        """Take in what every rank has collected. The queries then come in the order of one process."""
        gathered = gather_rows({name: torch.cat(parts) for name, parts in self._parts.items()})
        self._parts = defaultdict(list, {name: [rows] for name, rows in gathered.items()})

    def get_data_struct(self, train: Dataset) -> DataStruct:
        structs: DataStruct = {name: torch.cat(p) if len(p) > 1 else p[0] for name, p in self._parts.items()}
        return structs | {name: getattr(train, key) for name, key in _OF_DATASET.items() if name in self.needs}

    def _add(self, name: str, part: Tensor) -> None:
        if name in self.needs:
            self._parts[name].append(part.cpu())

    def _rank(self, tiles: Iterable[Tensor], positives: Ragged, masked: Ragged | None) -> Tensor:
        """The best k columns of each query. A positive goes behind the columns that it ties with."""

        def watched() -> Iterator[Tensor]:
            rows = torch.arange(len(positives))
            for scores in tiles:
                these, rows = rows[: len(scores)], rows[len(scores) :]
                if masked:
                    scores[masked[these].row_ids(), masked[these].values] = -torch.inf
                    if "rec.score" in self.needs:
                        self._add("rec.score", scores.clone())
                if "rec.meanrank" in self.needs:
                    self._add("rec.meanrank", _mean_ranks(scores, positives[these].to(scores.device)))
                yield scores

        values, best = topk_of_tiles(watched(), self.k, demote=(positives.values, positives.offsets))
        refuse_nan(values)
        return best.cpu()


def _mean_ranks(scores: Tensor, columns: Ragged) -> Tensor:
    positives, targets = columns.lengths, scores.gather(1, columns.padded().long())
    ascending, candidates = scores.sort(1).values, (scores > -torch.inf).sum(1)
    below, up_to = (torch.searchsorted(ascending, targets, side=side) for side in ("left", "right"))
    ranks = (scores.shape[1] - (below + up_to - 1).double() / 2).clamp(max=candidates[:, None])  # ties share the mean
    is_target = torch.arange(targets.shape[1], device=scores.device) < positives[:, None]
    return torch.stack([(ranks * is_target).sum(1), candidates, positives], 1)

"""Scores and lists for chosen users, on internal ids and masked as the test is."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recframe.data import EvalDataLoader
from recframe.evaluator.scoring import Scorer
from recframe.model.base import AbstractRecommender
from recframe_kernels import masked_topk

Users = Sequence[int] | Tensor


def full_sort_scores(
    uid_series: Users, model: AbstractRecommender, test_data: EvalDataLoader, device: torch.device | None = None
) -> Tensor:
    """[users, items], with -inf for the pad and the masked items. A history is that of the user's last test row."""
    config, queries = test_data.config, test_data.queries_of(torch.as_tensor(uid_series).long().cpu().view(-1))
    scorer = Scorer(
        model, test_data.rows, test_data.dataset.item_num, config["eval_batch_size"], device or config["device"]
    )
    with model.scoring():
        scores = torch.cat([tile.to(device or config["device"]) for tile in scorer.catalogue(queries.interaction)])
    assert queries.masked is not None
    scores[queries.masked.row_ids(), queries.masked.values] = -torch.inf
    return scores


def full_sort_topk(
    uid_series: Users, model: AbstractRecommender, test_data: EvalDataLoader, k: int, device: torch.device | None = None
) -> tuple[Tensor, Tensor]:
    """The scores and the ids of the k best items, each [users, k]. A list that runs out ends in the pad."""
    scores, items = masked_topk(full_sort_scores(uid_series, model, test_data, device), k)
    return scores, items.clamp(min=0)

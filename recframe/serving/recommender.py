"""Recommendations from a checkpoint alone."""

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from recframe.config import Config
from recframe.config.errors import DataError
from recframe.data.interaction import Interaction
from recframe.data.loaders.rows import Rows
from recframe.data.snapshot import Snapshot
from recframe.evaluator.scoring import Scorer
from recframe.trainer.checkpoint import Checkpoint
from recframe.trainer.restoring import load_model_state


class Recommender:
    def __init__(self, checkpoint: str | os.PathLike[str], model: type[Any] | None = None) -> None:
        """`model` is the class of a model that is not built in."""
        saved = Checkpoint(checkpoint)
        self.config = config = Config(model, stored=saved.index["config"])
        self._data = Snapshot.restore(saved.load("data"))
        self.model = config.model_class(config, self._data.train).to(config["device"])
        load_model_state(self.model, saved.open("model"), config["device"])
        self._rows = Rows(self._data.train, config["device"])

    def recommend(self, users: Iterable[Any] | None = None, k: int = 10) -> Any:
        """The k best items that each user (by default every user) has not seen, as a DataFrame.

        Its columns are the user's and the item's raw ids, `score` and `rank`, from 1.
        """
        import pandas as pd

        dataset, config = self._data.train, self.config
        if users is None:
            ids = torch.arange(1, dataset.user_num)
        else:
            tokens = [users] if isinstance(users, str) else [str(user) for user in users]
            ids = torch.from_numpy(dataset.token2id(dataset.uid_field, tokens))
        scorer = Scorer(self.model, self._rows, dataset.item_num, config["eval_batch_size"], config["device"])
        tops = [(torch.empty(0, k), torch.empty(0, k, dtype=torch.int64))]
        with self.model.scoring():
            for batch in ids.split(config["eval_batch_size"]) if len(ids) else ():
                assert self._data.seen is not None
                tops.append(scorer.best(self._queries(batch), k, self._data.seen[batch]))
        scores, items = (torch.cat(parts) for parts in zip(*tops, strict=True))
        rows, ranks = (items >= 0).nonzero().T
        return pd.DataFrame(
            {
                dataset.uid_field: dataset.id2token(dataset.uid_field, ids[rows]),
                dataset.iid_field: dataset.id2token(dataset.iid_field, items[rows, ranks]),
                "score": scores[rows, ranks].numpy(),
                "rank": (ranks + 1).numpy(),
            }
        )

    def _queries(self, users: Tensor) -> Interaction:
        dataset, latest = self._data.train, self._data.latest
        if context := dataset.context_fields(self.config["MODEL_TYPE"]):
            raise DataError(
                f"This model also reads {', '.join(context)}, so it scores rows and cannot rank for a user alone."
            )
        queries = self._rows.users(users).cpu()
        if latest:
            dataset.add_histories(queries, latest, users)
            for user in users[queries[dataset.item_list_length_field] == 0]:
                raise DataError(f"User {dataset.id2token(dataset.uid_field, user)} has no history to go on from.")
        return queries

"""Whole windows for causal models: one pass trains every position, where a row per prefix takes one pass for each."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from recframe.config import Config
from recframe.data.create import WholeDataset
from recframe.data.interaction import Interaction
from recframe.data.loaders.training import Recipe, TrainDataLoader
from recframe.data.ragged import Ragged


class WindowDataLoader(TrainDataLoader):
    """Histories are tiled from their end, so each training row is a target once an epoch.

    A window is its last row, but for the item column: that is [windows, width], with the item that follows each
    position, or 0 for no target. The negatives are [windows, width, negatives]. `train_batch_size` counts targets.
    """

    def __init__(self, config: Config, source: WholeDataset) -> None:
        super().__init__(config, source)
        dataset = self.dataset
        assert dataset.histories
        targets, order = dataset.histories.targets[self._kept].sort()
        # A run is rows whose events follow each other. The next history starts with an event that is no target.
        run_ends = torch.cat([(targets.diff() != 1).nonzero()[:, 0], torch.tensor([len(targets) - 1])])
        position = torch.arange(len(targets))
        to_run_end = run_ends[torch.searchsorted(run_ends, position)] - position
        ends = (to_run_end % dataset.max_item_list_len == 0).nonzero()[:, 0] + 1
        self._windows = Ragged(self._kept[order], torch.cat([ends.new_zeros(1), ends]))

    def __len__(self) -> int:
        return min(super().__len__(), len(self._windows))

    def _recipes(self, epoch: int, start: int) -> Iterator[Recipe]:
        order, count = self._order(len(self._windows), epoch), len(self)
        done = torch.arange(count + 1)
        fitting = torch.searchsorted(self._windows.lengths[order].cumsum(0), done * self.step, right=True)
        ends = ((fitting - done).cummax(0).values.clamp(max=len(order) - count) + done).tolist()  # no batch is empty
        ends[-1] = len(order)
        for batch in range(start, count):
            chosen = order[ends[batch] : ends[batch + 1]]
            windows = self._windows[chosen[self._share(len(chosen))]]
            yield partial(self._build_windows, windows, self._draw(windows.values, epoch), len(chosen))

    def _build_windows(self, windows: Ragged, negatives: Tensor, of_batch: int) -> list[Interaction]:
        dataset, device = self.dataset, self._rows.device
        batch = self._rows.take(windows.values[windows.offsets[1:] - 1])
        lengths, positions = (
            batch[dataset.item_list_length_field][:, None],
            torch.arange(dataset.max_item_list_len, device=device),
        )
        has_target = (positions < lengths) & (positions >= lengths - windows.lengths.to(device)[:, None])
        columns = {dataset.iid_field: dataset.column(dataset.iid_field)[windows.values]}
        if self._negatives:
            columns[self.config["NEG_PREFIX"] + dataset.iid_field] = negatives
        for field, values in columns.items():
            batch[field] = torch.zeros(*has_target.shape, *values.shape[1:], dtype=torch.int64, device=device)
            batch[field][has_target] = values.to(device, torch.int64)
        return [self._marked(batch, of_batch)]

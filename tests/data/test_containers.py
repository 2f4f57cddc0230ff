import copy

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recframe.data.arrays import distinct_by_row, first_appearances, stable_order
from recframe.data.interaction import Interaction, cat_interactions
from recframe.data.ragged import Ragged


def listed(interaction):
    return {name: interaction[name].tolist() for name in interaction}


@given(st.lists(st.lists(st.integers(1, 9), max_size=5), min_size=1), st.integers(0, 6), st.data())
def test_ragged_rows_match_python_lists(lists, width, data):
    rows = data.draw(st.lists(st.integers(0, len(lists) - 1)))
    values = torch.tensor([value for row in lists for value in row], dtype=torch.int32)
    ragged = Ragged.from_lengths(values, torch.tensor([len(row) for row in lists]))
    index = torch.tensor(rows, dtype=torch.int64)
    assert ragged.padded(index, width).tolist() == [(lists[row] + [0] * width)[:width] for row in rows]
    assert ragged.take(index).values.tolist() == [value for row in rows for value in lists[row]]
    assert ragged.take(index).lengths.tolist() == [len(lists[row]) for row in rows]
    assert ragged.row_ids().tolist() == [number for number, row in enumerate(lists) for _ in row]


@given(
    st.lists(st.integers(-3, 3))
    | st.lists(st.integers(-(2**63), 2**63 - 1))
    | st.lists(st.floats(-1e30, 1e30))
    | st.lists(st.sampled_from([-(2.0**54), 0.0, 1.0, 2.0, 3.0]))
)
def test_stable_order_is_pythons(keys):
    assert stable_order(np.array(keys)).tolist() == sorted(range(len(keys)), key=keys.__getitem__)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6)), max_size=300))
def test_distinct_values_match_sets(pairs):
    rows, ids = np.array(pairs, np.int32).reshape(-1, 2).T
    assert first_appearances(ids, 7).tolist() == list(dict.fromkeys(ids.tolist()))
    values, offsets = distinct_by_row(rows, ids, 5)
    for row in range(5):
        assert values[offsets[row] : offsets[row + 1]].tolist() == sorted({i for r, i in pairs if r == row})


def test_an_interaction_converts_frames_and_lists():
    batch = Interaction(pd.DataFrame({"id": np.int32([1, 2]), "x": [0.5, 1.5], "tags": [[], [3, 4]]}))
    assert listed(batch) == {"id": [1, 2], "x": [0.5, 1.5], "tags": [[0, 0], [3, 4]]}
    assert [batch[name].dtype for name in batch.columns] == [torch.int64, torch.float32, torch.int64]
    assert listed(copy.deepcopy(batch)[1:]) == {"id": [2], "x": [1.5], "tags": [[3, 4]]}
    assert batch.id is batch["id"] and len(batch) == 2 and not hasattr(batch, "other")


def test_an_interaction_repeats_joins_and_sorts_rows():
    batch = Interaction({"a": [2, 1], "b": [[1, 2], [3, 4]]})
    assert listed(batch.repeat(2)) == listed(cat_interactions([batch, batch]))
    assert listed(batch.repeat_interleave(2)) == {"a": [2, 2, 1, 1], "b": [[1, 2], [1, 2], [3, 4], [3, 4]]}
    table = Interaction({"a": [2, 1, 2, 1, 1], "b": [1, 1, 2, 2, 2], "row": [0, 1, 2, 3, 4]})
    table.sort(["a", "b"], ascending=[True, False])
    assert table["row"].tolist() == [3, 4, 1, 2, 0]
    with pytest.raises(ValueError, match="same columns"):
        cat_interactions([batch, table])


def test_an_interaction_changes_its_columns_in_place():
    batch = Interaction({"a": [1], "b": [2]})
    batch.drop("b")
    batch.add_prefix("neg_")
    batch.update(Interaction({"c": [3]}))
    assert listed(batch) == {"neg_a": [1], "c": [3]}
    moved = batch.to("meta", "c")
    assert moved["c"].is_meta and not moved["neg_a"].is_meta

from fractions import Fraction

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from recframe.config.errors import DataError

HEADER = "user_id:token|item_id:token|timestamp:float|row:float"
ROWS = st.lists(
    st.tuples(st.sampled_from("uvwx"), st.sampled_from("abcdef"), st.integers(0, 9)), min_size=2, max_size=50
).map(lambda rows: [(*row, number) for number, row in enumerate(rows)])
RATIOS = st.sampled_from([[6, 1, 1], [2, 1, 1], [3, 0, 1], [1, 1, 2]])  # exact in binary
SPLITS = st.one_of(
    st.fixed_dictionaries({"RS": RATIOS}),
    st.fixed_dictionaries({"TS": RATIOS}),
    st.fixed_dictionaries({"LS": st.sampled_from(["valid_and_test", "valid_only", "test_only"])}),
)


def sizes_of(group, ordered, method, argument):
    """(valid, test) sizes of one group of rows."""
    if method == "LS":
        test = min(argument != "valid_only", len(group) - 1)
        return min(argument != "test_only", len(group) - 1 - test), test
    shares = [Fraction(ratio, sum(argument)) for ratio in argument]
    if method == "TS":
        cut = ordered[int((len(ordered) - 1) * (1 - shares[2]))][2]
        early = sum(row[2] <= cut for row in group)
        return early - int(early * shares[0] / (shares[0] + shares[1])), len(group) - early
    sizes = [0, int(shares[1] * len(group)), int(shares[2] * len(group))]
    for part in (2, 1):
        if shares[part] and not sizes[part] and len(group) - sum(sizes) > 1:
            sizes[part] = 1
    return sizes[1:]


def split_in_python(ordered, split, by_user):
    ((method, argument),) = split.items()
    groups, parts = {}, ([], [], [])
    for row in ordered:
        groups.setdefault(row[0] if by_user or method != "RS" else None, []).append(row)
    for group in groups.values():
        valid, test = sizes_of(group, ordered, method, argument)
        for row, part in zip(group, [0] * (len(group) - valid - test) + [1] * valid + [2] * test, strict=True):
            parts[part].append(row)
    return parts


def histories_of(part, field="row"):
    events, bounds = part.histories.events[field].tolist(), (part.histories.starts, part.histories.targets)
    assert [events[target] for target in bounds[1]] == part.columns[field].tolist()
    return [events[start:target] for start, target in zip(*bounds, strict=True)]


@given(ROWS, SPLITS, st.sampled_from(["RO", "TO"]), st.sampled_from(["user", None]), st.integers(0, 9))
def test_splits_match_plain_python(load, cells, rows, split, order, group_by, seed):
    ordered = sorted(rows, key=lambda row: row[2])
    if order == "RO" and "TS" not in split:
        ordered = [rows[i] for i in torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))]
    expected = split_in_python(ordered, split, group_by)
    assume(expected[0])
    dataset = load([HEADER, *rows], eval_args={"split": split, "order": order, "group_by": group_by}, seed=seed)
    assert cells(dataset, "row") == list(range(len(rows)))
    for part, its_rows in zip(dataset.build(), expected, strict=True):
        assert list(zip(*(cells(part, field) for field in part.fields()), strict=True)) == its_rows
        items = part.items_by_user()
        pairs = list(zip(items.row_ids().tolist(), items.values.tolist(), strict=True))
        assert pairs == sorted(set(zip(part["user_id"].tolist(), part["item_id"].tolist(), strict=True)))


@pytest.mark.parametrize(
    "sizes", [[1, 0, 0], [1, 0, 1], [1, 1, 1], [7, 1, 1], [17, 1, 1], [16, 2, 2]], ids=lambda sizes: str(sum(sizes))
)
def test_small_users_are_split_as_recbole_splits_them(load, sizes):
    dataset = load([HEADER, *[("u", number, 0, 0) for number in range(sum(sizes))]])
    assert [len(part) for part in dataset.build()] == sizes


@given(ROWS, SPLITS, st.sampled_from(["user", None]))
def test_sequential_rows_have_exactly_the_earlier_events_as_history(load, cells, rows, split, group_by):
    users = list(dict.fromkeys(row[0] for row in rows))
    events = sorted(rows, key=lambda row: (users.index(row[0]), row[2]))
    history = {row: [other[3] for other in events[:at] if other[0] == row[0]] for at, row in enumerate(events)}
    samples = sorted((row for row in events if history[row]), key=lambda row: row[2])
    assume(samples)
    expected = split_in_python(samples, split, group_by)
    assume(expected[0])
    dataset = load(
        [HEADER, *rows], "sequential", eval_args={"split": split, "group_by": group_by}, MAX_ITEM_LIST_LENGTH=3
    )
    assert cells(dataset, "row") == list(range(len(rows)))
    for part, its_rows in zip(dataset.build(), expected, strict=True):
        assert cells(part, "row") == [row[3] for row in its_rows]
        assert histories_of(part) == [history[row] for row in its_rows]
        assert part[:]["row_list"].tolist() == [[*history[row][-3:], 0, 0][:3] for row in its_rows]
        assert part[:]["item_length"].tolist() == [min(len(history[row]), 3) for row in its_rows]
    train = dataset.build()[0]
    shown = {number for row in expected[0] for number in [*history[row], row[3]]}
    assert sorted(train.histories.events["row"].tolist()) == sorted(shown)
    assert train.item_counts().sum() == train.inter_matrix().sum() == len(shown)


def test_presplit_files_keep_their_rows_whatever_the_order_of_columns(load, cells):
    files = {
        "a.inter": [HEADER, "u|a|2|0", "v|b|1|1"],
        "b.inter": [HEADER],
        "c.inter": ["row:float|timestamp:float|item_id:token|user_id:token", "2|0|c|u"],
    }
    for names in (["a", "b", "c"], ["a", "c"]):
        train, valid, test = load(files, benchmark_filename=names).build()
        assert (cells(train, "item_id"), len(valid), cells(test, "item_id")) == (["a", "b"], 0, ["c"])
    with pytest.raises(DataError, match=r"toy\.c\.inter has no column timestamp, which toy\.a\.inter has"):
        load(files | {"c.inter": "user_id:token|item_id:token\nu|c\n"}, benchmark_filename=["a", "c"])


def test_histories_are_built_across_presplit_files(load):
    files = {
        "train.inter": [HEADER, "u|b|3|2", "u|a|1|1", "v|a|1|3"],
        "valid.inter": [HEADER, "u|c|2|4"],
        "test.inter": [HEADER, "u|d|5|5", "v|b|2|6", "w|b|2|7"],
    }
    train, valid, test = load(files, "sequential", benchmark_filename=["train", "valid", "test"]).build()
    assert [histories_of(part) for part in (train, valid, test)] == [[[1]], [[1]], [[1, 4, 2], [3]]]
    assert train.histories.events["row"].tolist() == [1, 2, 3]
    train, valid, test = load(files, "sequential", benchmark_filename=["train", "test"]).build()
    assert [histories_of(part) for part in (train, valid, test)] == [[[1]], [], [[1, 2], [3]]]


def test_presplit_files_may_bring_their_histories(load, cells):
    header = "user_id:token|item_id_list:token_seq|item_id:token|rating:float|rating_list:float_seq|shop:token"
    files = {
        "train.inter": [header, "s|a|b|2|1|x", "s|a b|c|3|1 2|x", "t||a|1||x"],
        "test.inter": [header, "t|d c|a|5|4 3|y"],
    }
    dataset = load(files, "sequential", benchmark_filename=["train", "test"], MAX_ITEM_LIST_LENGTH=2)
    train, valid, test = dataset.build()
    assert cells(dataset, "item_id") == ["b", "c", "a"] and len(valid) == 0
    assert dataset.id2token("item_id_list", train[:]["item_id_list"]).tolist() == [["a", "[PAD]"], ["a", "b"]]
    assert dataset.id2token("item_id", test[0]["item_id_list"]).tolist() == ["d", "c"]
    assert histories_of(train, "rating") == [[1], [1, 2]] and histories_of(test, "rating") == [[4, 3]]
    assert train.item_counts()[dataset.token2id("item_id", "d")] == 0 and "shop_list" not in dataset.fields()
    with pytest.raises(DataError, match="rating_list must hold one rating for each item"):
        load(files | {"test.inter": [header, "t|d c|a|5|4|y"]}, "sequential", benchmark_filename=["train", "test"])


def test_a_list_field_has_a_history_of_lists(load):
    rows = ["user_id:token|item_id:token|timestamp:float|v:float_seq", "u|a|1|1 2", "u|b|2|3", "u|c|3|4"]
    test = load(rows, "sequential", MAX_ITEM_LIST_LENGTH=3).build()[2]
    assert test[0][test.v_list_field].tolist() == [[1, 2], [3, 0], [0, 0]] and test.field2seqlen["v_list"] == (3, 2)


def test_sequential_data_without_any_history_is_refused(load):
    with pytest.raises(DataError, match="no history to learn from"):
        load([HEADER, "u|a|1|0", "v|a|1|1"], "sequential")

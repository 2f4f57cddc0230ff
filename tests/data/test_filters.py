import logging
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recframe.config.errors import DataError

HEADER = "user_id:token|item_id:token|timestamp:float|row:float"
ROWS = st.lists(
    st.tuples(st.sampled_from("uvwx"), st.sampled_from("abcde"), st.integers(0, 5)), min_size=1, max_size=40
)
DEGREES = {"[0,inf)": lambda n: True, "[2,inf)": lambda n: n >= 2, "(1,3];[5,8)": lambda n: 1 < n <= 3 or 5 <= n < 8}


def numbered(rows):
    return [(*row, number) for number, row in enumerate(rows)]


@given(ROWS, st.sampled_from([None, "first", "last"]), st.sampled_from(list(DEGREES)), st.sampled_from(list(DEGREES)))
def test_filters_and_ids_match_plain_python(load, cells, rows, keep, user_degrees, item_degrees):
    left = rows = numbered(rows)
    if keep:
        left = sorted(rows, key=lambda row: row[2])
        winners = {row[:2]: row for row in (left if keep == "last" else reversed(left))}
        left = [row for row in left if winners[row[:2]] == row]
    left = [row for row in left if row[2] != 3]
    for _ in rows:
        users, items = Counter(row[0] for row in left), Counter(row[1] for row in left)
        left = [row for row in left if DEGREES[user_degrees](users[row[0]]) and DEGREES[item_degrees](items[row[1]])]
    options = {
        "rm_dup_inter": keep,
        "val_interval": {"timestamp": "[0,3);(3,inf)"},
        "user_inter_num_interval": user_degrees,
        "item_inter_num_interval": item_degrees,
    }
    if not left:
        with pytest.raises(DataError, match="No rows"):
            load([HEADER, *rows], **options)
        return
    dataset = load([HEADER, *rows], **options)
    assert cells(dataset, "row") == [row[3] for row in left]
    for column, field in enumerate(["user_id", "item_id"]):
        assert list(dataset.field2id_token[field]) == ["[PAD]", *dict.fromkeys(row[column] for row in left)]


def test_filters_that_leave_nothing_give_the_count_after_each(load):
    rows = numbered([("u", "a", 1), ("u", "a", 2), ("u", "b", 3), ("v", "b", 9)])
    steps = r"(?s)leaving 3: .*rm_dup_inter.*leaving 2: .*val_interval.*leaving 0: .*\[5,inf\) per user_id"
    with pytest.raises(DataError, match=steps):
        load(
            [HEADER, *rows], rm_dup_inter="last", val_interval={"timestamp": "[0,5]"}, user_inter_num_interval="[5,inf)"
        )


def test_rows_without_a_user_or_item_are_dropped_and_counted(load, cells, caplog):
    dataset = load([HEADER, *numbered([("", "a", 0), ("u", "b", 0), (" ", "c", 0), ("v", "", 0), ("v", "d", 0)])])
    assert cells(dataset, "row") == [1, 4] and list(dataset.field2id_token["item_id"]) == ["[PAD]", "b", "d"]
    assert caplog.messages == [
        "toy.inter: dropped 2 of 5 rows, leaving 3: no user_id",
        "toy.inter: dropped 1 of 3 rows, leaving 2: no item_id",
    ]


def test_repeats_go_by_time_even_if_load_col_omits_it(load, cells):
    rows = numbered([("u", "a", 9), ("u", "b", 5), ("u", "a", 1)])
    dataset = load([HEADER, *rows], rm_dup_inter="last", load_col={"inter": ["user_id", "item_id", "row"]})
    assert cells(dataset, "row") == [0, 1]


@pytest.mark.parametrize(
    ("options", "rows", "catalogue"),
    [
        ({}, [0, 1], {"b": "red", "a": "blue", "z": "red"}),
        ({"filter_inter_by_user_or_item": False}, [0, 1, 2], {"b": "red", "a": "blue", "c": "[PAD]", "z": "red"}),
        ({"item_inter_num_interval": "[1,inf)"}, [0, 1], {"b": "red", "a": "blue"}),
        ({"val_interval": {"colour": ["red"]}}, [0], {"b": "red", "z": "red"}),
    ],
)
def test_the_item_file_filters_rows_and_is_laid_out_by_id(load, cells, options, rows, catalogue):
    files = {
        "inter": [HEADER, *numbered([("u", "b", 0), ("u", "a", 0), ("u", "c", 0)])],
        "item": ["item_id:token|colour:token", "z|red", "a|blue", "b|red", "a|green"],
    }
    dataset = load(files, **options)
    assert cells(dataset, "row") == rows
    assert cells(dataset, "item_id", "item")[1:] == list(catalogue)
    assert cells(dataset, "colour", "item")[1:] == list(catalogue.values())


def test_a_decimal_bound_is_compared_before_rounding(load, cells):
    dataset = load([HEADER, "u|a|0|0.1", "u|b|0|0.7", "u|c|0|0.8", "u|d|0|"], val_interval={"row": "(0.1,0.7]"})
    assert cells(dataset, "item_id") == ["b"]


def test_aliases_share_ids_after_the_main_field(load):
    files = {"inter": "user_id:token|item_id:token|also:token_seq\nu|a|z b\nu|b|a\n"}
    dataset = load(files, alias_of_item_id=["also"])
    assert dataset.inter_feat["also"].tolist() == [[3, 2], [1, 0]] and dataset.item_num == dataset.num_seen("also") == 4


def test_presplit_files_say_that_they_are_not_filtered(load, caplog):
    files = {"a.inter": [HEADER, "u|a|0|0"], "b.inter": [HEADER, "u|a|0|1"]}
    assert len(load(files, benchmark_filename=["a", "b"], rm_dup_inter="first")) == 2
    assert [(record.levelno, record.message) for record in caplog.records] == [
        (logging.WARNING, "Pre-split files are not filtered: ignored rm_dup_inter")
    ]

"""The sizes and digests were computed from RecBole 1.2.1's own splits of the same files, with the same settings."""

import hashlib

import numpy as np
import pytest

from recframe.data import create_dataset

RATINGS = {"inter": ["user_id", "item_id", "rating", "timestamp"]}
FEATURES = RATINGS | {"user": ["user_id", "age", "gender"], "item": ["item_id", "class"]}
TIMED = {"load_col": {"inter": ["user_id", "item_id", "timestamp"]}}
FILTERS = {
    "load_col": FEATURES,
    "val_interval": {"rating": "[3,inf)", "gender": ["M"]},
    "user_inter_num_interval": "[20,300]",
    "item_inter_num_interval": "(5,100);[150,inf)",
    "seed": 7,
}
GRAPH_FILTERS = {
    "load_col": FEATURES,
    "kg_reverse_r": True,
    "entity_kg_num_interval": "[5,inf)",
    "relation_kg_num_interval": "[200,inf)",
    "user_inter_num_interval": "[30,inf)",
}
LEAVE_ONE_OUT = {"eval_args": {"split": {"LS": "valid_and_test"}}}
BY_DATE = TIMED | {"eval_args": {"split": {"TS": [0.7, 0.1, 0.2]}, "order": "TO"}}


@pytest.mark.parametrize(
    ("family", "name", "settings", "sizes", "digest"),
    [
        ("general", "ml-100k", {}, [80808, 9596, 9596], "674e2e6d67fd4c30"),
        ("general", "ml-100k", FILTERS, [29436, 3419, 3419], "2c7be48dc0102239"),
        ("general", "ml-100k", LEAVE_ONE_OUT, [98114, 943, 943], "e285e396021a6a04"),
        ("general", "lastfm", BY_DATE, [36148, 5901, 10502], "6857f9ffaf34ec07"),
        ("context", "ml-100k", {}, [80000, 10000, 10000], "e3fbf8927653c3ee"),
        ("sequential", "lastfm", TIMED, [49281, 1090, 1090], "1774774562efef2b"),
        ("knowledge", "ml-100k", {}, [78836, 9359, 9359], "52c2d6487ed5182b"),
        ("knowledge", "ml-100k", GRAPH_FILTERS, [74720, 8945, 8945], "5180b604ff5a946c"),
    ],
)
def test_the_split_is_recboles_row_for_row(configure, real_data, family, name, settings, sizes, digest):
    parts = create_dataset(configure(family, name, data_path=str(real_data), **settings)).build()
    batches = [part[:].numpy() for part in parts]
    arrays = [
        batch[field] for batch in batches for field in ("user_id", "item_id", "label", "item_id_list") if field in batch
    ]
    if family == "knowledge":
        graph = parts[0].ckg_graph("coo", "relation_id")
        arrays += [graph.row, graph.col, graph.data]
    assert [len(part) for part in parts] == sizes
    assert hashlib.sha256(b"".join(np.asarray(a, "<i8").tobytes() for a in arrays)).hexdigest()[:16] == digest


@pytest.mark.parametrize(
    ("family", "name", "sizes"), [("context", "frappe", [57722, 0, 28860]), ("general", "gowalla", [810128, 0, 217242])]
)
def test_compressed_presplit_files_lose_no_row(configure, real_data, family, name, sizes):
    config = configure(family, name, data_path=str(real_data), load_col=None, benchmark_filename=["train", "test"])
    assert [len(part) for part in create_dataset(config).build()] == sizes

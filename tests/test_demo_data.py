import runpy
from pathlib import Path

import pandas as pd

from recframe.config.bundled import DEMO


def test_committed_files_are_what_the_generator_writes(tmp_path):
    runpy.run_path(str(Path(__file__).parents[1] / "dataset/generate_demo.py"))["generate"](tmp_path)
    written = {file.name: file.read_text() for file in tmp_path.iterdir()}
    assert sorted(written) == sorted(file.name for file in DEMO.iterdir())
    assert [name for name, text in written.items() if text != (DEMO / name).read_text()] == []


def test_files_are_small_and_use_every_field_type():
    assert sum(file.stat().st_size for file in DEMO.iterdir()) < 2_000_000
    columns = [column for file in DEMO.iterdir() for column in file.read_text().splitlines()[0].split("\t")]
    assert {column.split(":")[1] for column in columns} == {"token", "token_seq", "float", "float_seq"}


def test_last_item_predicts_the_next_far_better_than_popularity():
    rows = pd.read_csv(DEMO / "demo.inter", sep="\t", header=0, names=["user", "item", "rating", "time", "device"])
    rows = rows.sort_values("time").assign(last=lambda rows: rows.groupby("user")["item"].shift()).dropna()
    train, test = rows[rows["user"] % 2 == 0], rows[rows["user"] % 2 == 1]
    likeliest_next = train.groupby("last")["item"].agg(lambda items: items.mode()[0])
    assert (test["last"].map(likeliest_next) == test["item"]).mean() > 0.15
    assert (test["item"] == train["item"].mode()[0]).mean() < 0.015

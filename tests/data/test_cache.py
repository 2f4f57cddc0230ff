import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from recframe.data import create_dataset
from recframe.data.prepare import pipeline

HEADER = "user_id:token\titem_id:token\n"


@pytest.fixture
def cached(configure, tmp_path):
    def cached(family="general", dataset="demo", **settings):
        options = {"save_dataset": True, "checkpoint_dir": str(tmp_path), "load_col": None} | settings
        return create_dataset(configure(family, dataset, **options))

    return cached


def assert_same(first, second):
    assert first.describe()[0] == second.describe()[0]
    torch.testing.assert_close(first.describe()[1], second.describe()[1], rtol=0, atol=0)
    for one, other in zip(first.build(), second.build(), strict=True):
        torch.testing.assert_close(one[:500].interaction, other[:500].interaction, rtol=0, atol=0)
        assert torch.equal(one.items_by_user().values, other.items_by_user().values)


@pytest.mark.parametrize("family", ["general", "context", "sequential", "knowledge"])
def test_a_second_run_reads_no_text_and_gives_the_same(cached, monkeypatch, caplog, family):
    caplog.set_level(logging.INFO)
    first = cached(family, user_inter_num_interval="[30,inf)")
    notes = caplog.messages
    monkeypatch.delattr(pipeline, "prepare")
    assert_same(first, cached(family, user_inter_num_interval="[30,inf)"))
    assert notes and caplog.messages == notes * 2


def test_a_file_that_changes_under_the_same_name_is_read_again(cached, cells, tmp_path):
    path = tmp_path / "toy" / "toy.inter"
    path.parent.mkdir()
    for item in "ab":
        path.write_text(f"{HEADER}u\t{item}\n")
        os.utime(path, (0, 0))  # the same size and the same time
        assert cells(cached(dataset="toy", data_path=str(tmp_path)), "item_id") == [item]


def test_only_settings_that_shape_the_data_make_a_new_entry(cached, tmp_path):
    def entries_after(**settings):
        cached(**settings)
        return len(list((tmp_path / "cache").iterdir()))

    assert [entries_after(), entries_after(learning_rate=0.5), entries_after(seed=1)] == [1, 1, 2]
    assert [entries_after(eval_args={"order": "TO"}, seed=seed) for seed in (1, 2)] == [3, 3]
    assert entries_after(seed=3, save_dataset=False) == 3
    assert entries_after(seed=3, save_dataset=False, save_dataloaders=True) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1000] + bytes([data[-1000] ^ 1]) + data[-999:],
        lambda data: data.replace(b"item_id", b"item_xx", 1),
    ],
)
def test_a_damaged_entry_is_rebuilt(cached, tmp_path, caplog, damage):
    first = cached()
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert_same(first, cached())
    assert_same(first, cached())
    assert caplog.text.count("rebuilding") == 1


def test_a_folder_that_cannot_be_written_only_warns(cached, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert len(cached(dataset_save_path=str(tmp_path / "file" / "cache")))
    assert "not cached" in caplog.text


def test_rival_writers_leave_one_whole_entry(cached, tmp_path, caplog):
    with ThreadPoolExecutor(4) as pool:
        datasets = list(pool.map(lambda _: cached(), range(4)))
    for dataset in datasets:
        assert_same(dataset, cached())
    assert len(list((tmp_path / "cache").iterdir())) == 1 and "rebuilding" not in caplog.text


SCRIPT = """
import json, sys
from recframe.config import Config
from recframe.config.enums import InputType, ModelType
from recframe.data import create_dataset

model = type("Model", (), {"type": ModelType.KNOWLEDGE, "input_type": InputType.PAIRWISE})
settings = {"checkpoint_dir": sys.argv[1], "load_col": None, "kg_reverse_r": True}
settings |= {"val_interval": {"device": ["laptop"]}, "discretization": {"price": {"method": "LD"}}}
create_dataset(Config(model, config_dict=settings)).token2id("device", "laptop")
print(json.dumps([name for name in ("pandas", "pyarrow", "scipy.sparse") if name in sys.modules]))
"""


def test_a_first_run_imports_only_pyarrow_and_a_cached_one_not_even_that(tmp_path):
    command = [sys.executable, "-c", SCRIPT, str(tmp_path)]
    assert [json.loads(subprocess.check_output(command)) for _ in range(2)] == [["pyarrow"], []]

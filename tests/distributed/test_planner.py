import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import table_memory
from recframe.cli import main
from recframe.config import Config
from recframe.config.errors import ConfigError
from recframe.testing import ranks
from recframe_kernels import DenseTable, PlanError, TableOptimizer, TableSpec, plan_sharding, shard
from recframe_kernels.optim.optimizer import LEARNERS
from recframe_kernels.sharding.placement import SCHEMES

GIB = 2**30


@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(1, 9), st.sampled_from(SCHEMES[1:])), min_size=1, max_size=4),
    st.integers(1, 7),
)
def test_every_cell_lies_on_exactly_one_rank(tables, world_size):
    specs = [TableSpec(str(i), rows, dim) for i, (rows, dim, _) in enumerate(tables)]
    plan = plan_sharding(specs, world_size, {str(i): table[2] for i, table in enumerate(tables)})
    for spec, placement in zip(specs, plan.placements, strict=True):
        blocks = map(placement.block, range(world_size))
        cells = sorted((row, column) for rows, columns in blocks for row in rows for column in columns)
        assert cells == [(row, column) for row in range(spec.rows) for column in range(spec.dim)]


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_planned_memory_is_what_the_ranks_hold(learner):
    specs = [TableSpec(scheme, 101, 7, dtype=torch.bfloat16) for scheme in SCHEMES]
    plan = plan_sharding(specs, 3, {scheme: scheme for scheme in SCHEMES}, learner=learner)

    def held():
        tables = torch.nn.ModuleList(DenseTable(s.name, s.rows, s.dim, dtype=s.dtype) for s in specs)
        TableOptimizer(shard(tables, plan), learner)
        return [sum(v.nbytes for v in vars(table.storage).values() if torch.is_tensor(v)) for table in tables]

    assert ranks(3).run(held) == plan.memory.T.tolist()


def test_auto_replicates_the_tiny_splits_the_huge_and_the_busy_and_balances_the_rest():
    medium = [TableSpec(f"medium{i}", 1_000_000, 64) for i in range(16)]
    specs = [TableSpec("tiny", 10, 64), TableSpec("huge", 10**8, 64), TableSpec("busy", 1_000_000, 64, 100), *medium]
    plan = plan_sharding(specs, 8, batch_size=65536)
    assert [p.scheme for p in plan.placements] == ["replicated", "row_wise", "row_wise", *["table_wise"] * 16]
    assert sorted(p.first for p in plan.placements[3:]) == sorted([*range(8)] * 2)


def test_tight_memory_splits_everything_and_too_little_is_told_with_the_shortfall():
    specs = [TableSpec("large", 2**24, 64), TableSpec("small", 2**20, 64, 0.1)]  # 4 GiB and 0.25 GiB
    assert plan_sharding(specs, 4, learner="sgd").placements[1].scheme == "table_wise"
    assert plan_sharding(specs, 4, learner="sgd", memory=1.1 * GIB).placements[1].scheme == "row_wise"
    with pytest.raises(
        PlanError, match=r"needs 1\.1 GiB, which is 64\.0 MiB more than its 1\.0 GiB.* large \(row_wise"
    ):
        plan_sharding(specs, 4, learner="sgd", memory=GIB)
    with pytest.raises(PlanError, match=r"1\.1 GiB more"):  # Adagrad doubles it
        plan_sharding(specs, 4, learner="adagrad", memory=GIB)


def test_the_command_plans_for_ranks_that_are_not_there(tmp_path, capsys):
    words = ["plan", "--model=DeepFM", f"--checkpoint_dir={tmp_path}", "--world_size=64"]
    assert main([*words, "--sharding.item_id=row_wise"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert ["row_wise" in line for line in lines if line.startswith("item_id")] == [True, True]
    assert lines[-1].startswith("63 ")
    assert main([*words, "--table_memory=1e-6"]) == 2
    assert "do not fit" in capsys.readouterr().err
    assert main([*words, "--sharding.itemid=row_wise"]) == 2
    assert "Did you mean item_id?" in capsys.readouterr().err


def test_sharding_is_one_choice_or_one_by_field():
    assert Config()["sharding"] == {"default": "auto"}
    config = Config(config_dict={"sharding": "row_wise"}, command_line=["--sharding.user_id=replicated"])
    assert config["sharding"] == {"default": "row_wise", "user_id": "replicated"}
    assert Config(config_dict=config.to_dict()) == config
    with pytest.raises(ConfigError, match=r"sharding.*row_wise"):
        Config(command_line=["--sharding=rows"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_rank_holds_much_more_than_its_share_while_building_saving_and_loading():
    whole_mib = 4_000_000 * (3 * 64 + 1) * 4 / 2**20  # of which the rows alone are 977
    for count in (2, 4):
        assert 0 < table_memory.measure(count) - whole_mib / count < 800

"""What is particular to the Triton kernels. The other files here run on them too."""

import copy
import itertools
import json
import os
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import tensor
from torch.testing import assert_close

from recframe_kernels import DenseTable, TableOptimizer, check_faults, masked_topk, memory, use_backend
from recframe_kernels.ops.backend import implementation
from recframe_kernels.ops.clock import Clock
from recframe_kernels.ops.layout import Bags, Contribution, Feature, Gradient, Storage
from recframe_kernels.ops.lookup import lookup
from recframe_kernels.ops.update import Rule, sum_duplicates, update
from recframe_kernels.optim.optimizer import LEARNERS
from recframe_kernels.tables.collections import pool

pytest.importorskip("triton")
from recframe_kernels.ops import cuda_launch, cuda_rows

CARDS = torch.cuda.device_count()
ARCHITECTURES = [80, 90]


@pytest.fixture
def device(monkeypatch):
    """Runs the test on the Triton kernels. The interpreter is made to refuse a misaligned access, as a card does."""
    spread = cuda_rows.spread

    def checked(firsts, columns, vector):
        assert not (firsts.handle.data % (vector * firsts.dtype.element_ty.primitive_bitwidth // 8)).any()
        return spread(firsts, columns, vector)

    if not CARDS:
        monkeypatch.setattr(cuda_rows, "spread", checked)
    torch.manual_seed(0)
    with use_backend("cuda"):
        yield torch.device("cuda", 0) if CARDS else torch.device("cpu")


def sgd_table(name, weight):
    """A table whose step subtracts the gradient."""
    table = Storage(name, weight, clock=Clock(weight.device, False))
    table.clock.prepare(lr=1, betas=(0, 0), eps=0, l2=0, decay=0)
    return table


def offsets_of(lengths):
    return tensor([0, *lengths]).cumsum(0)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py")]
    runs = {sm: subprocess.Popen([*command, str(sm)], env=environment, stdout=subprocess.PIPE) for sm in ARCHITECTURES}
    printed = {sm: run.communicate()[0] for sm, run in runs.items()}
    assert not any(run.returncode for run in runs.values())
    return {sm: json.loads(text) for sm, text in printed.items()}


@pytest.mark.parametrize("sm", ARCHITECTURES)
def test_every_kernel_compiles_and_fits_in_registers(compiled, sm):
    lookups = {"_pool", "_pool_chunks"}
    updates = {"_list_entries", "_permute", "_cut", "sum_long_segments", "update_rows", "collect_rows"}
    assert {kernel["name"] for kernel in compiled[sm]} == lookups | updates | {"_exclude", "_make_keys", "_decode"}
    # To fit one more program on a multiprocessor, ptxas may choose to spill a few words.
    assert [kernel for kernel in compiled[sm] if kernel["spilled"] > 32 or kernel["registers"] > 168] == []


@pytest.mark.parametrize("sm", ARCHITECTURES)
def test_aligned_rows_move_128_bits_at_a_time(compiled, sm):
    aligned = [kernel for kernel in compiled[sm] if kernel["dim"] in (64, 128, 1100)]
    assert len(aligned) > 10
    for kernel in aligned:
        assert {"ld.global.v4.b32", "st.global.v4.b32"} <= set(kernel["accesses"]), kernel["name"]


@pytest.mark.parametrize("sm", ARCHITECTURES)
def test_a_barrier_parts_every_read_of_an_update_from_its_writes(compiled, sm):
    updates = [kernel for kernel in compiled[sm] if kernel["name"] == "update_rows"]
    assert len(updates) == len(LEARNERS)
    for kernel in updates:
        assert [kind for kind, _ in itertools.groupby(kernel["order"])] == ["load", "barrier", "store"]


@pytest.mark.parametrize(("dim", "weighted"), [(3, True), (64, False)])
def test_bags_and_ids_that_cross_chunks_sum_as_embedding_bag_does(device, dim, weighted):
    lengths = [63, 0, 64, 1, 65, 300, 5, 127, 128, 0, 129, 2]  # two keys of six bags
    counts = tensor([1, 63, 64, 65, 0, 127, 128, 129, 307])  # of each id
    ids, offsets = torch.repeat_interleave(counts)[torch.randperm(884)], offsets_of(lengths)
    factors = torch.rand(884) if weighted else torch.ones(884)
    tables = [DenseTable(name, 9, dim, device=device) for name in "abc"]
    TableOptimizer(tables, "sgd")  # so that the tables keep their gradients sparse
    reads = [(tables[0], 0, False), (tables[1], 0, True), (tables[2], 1, True), (tables[0], 1, False)]
    bags = Bags(ids.to(device), offsets.to(device), factors.to(device) if weighted else None)
    read_tables, keys, means = zip(*reads, strict=True)
    out, upstream = pool(read_tables, bags, 6, keys, means), torch.rand(6, 4 * dim)
    out.backward(upstream.to(device))

    twins, parts = {table: table.weight.detach().cpu().double().requires_grad_() for table in tables}, []
    for table, key, mean in reads:
        sums = F.embedding_bag(ids, twins[table], offsets[:-1], mode="sum", per_sample_weights=factors.double())
        parts.append((sums / offsets.diff().clamp(min=1)[:, None] if mean else sums)[6 * key : 6 * key + 6])
    expected = torch.cat(parts, 1)
    expected.backward(upstream.double())
    assert_close(out.cpu(), expected.float())
    for table, (rows, sums) in zip(tables, sum_duplicates([table.gradient() for table in tables]), strict=True):
        touched = twins[table].grad.any(1).nonzero()[:, 0]
        assert rows.tolist() == touched.tolist() + [-1] * (len(rows) - len(touched))
        assert_close(sums.cpu(), F.pad(twins[table].grad[touched], (0, 0, 0, len(rows) - len(touched))).float())


def test_each_duplicate_of_a_hot_id_counts_once(device):
    count = 100_001 if CARDS else 10_001
    ids = torch.where(torch.rand(count) < 0.9, 7, torch.randint(50, (count,)))
    upstream, table = torch.randint(1, 9, (count, 4)).float(), sgd_table("a", torch.zeros(50, 4, device=device))
    update(
        Rule.SGD, [Gradient(table, [Contribution(Bags(ids.to(device)), Feature(0, count, 0, 4), upstream.to(device))])]
    )
    assert torch.equal(table.weight.cpu(), -torch.zeros(50, 4).index_add_(0, ids, upstream))


@pytest.mark.parametrize("learner", LEARNERS)
def test_unlike_tables_in_one_step_match_the_reference(device, learner):
    def train(tables):
        optimizer, generator = TableOptimizer(tables, learner, lr=0.05), torch.Generator().manual_seed(0)
        for step in range(3):
            ids = torch.randint(7, (12,), generator=generator).to(device)
            optimizer.zero_grad()
            loss = (pool(tables, Bags(ids), 3) - 2).square().sum() + tables[2](ids[:2]).sum()
            (loss + tables[3].rows().sum() if step == 1 else loss).backward()
            optimizer.scale_grads(0.5)
            optimizer.step()
        return [table.rows() for table in tables]

    tables = [DenseTable("a", rows, dim, device=device) for rows, dim in [(8, 8), (7, 2), (300, 8), (16, 8)]]
    with use_backend("reference"):
        expected = train(copy.deepcopy(tables))
    assert_close(train(tables), expected)


def test_programs_loop_over_more_work_than_the_grid_holds(device, monkeypatch):
    monkeypatch.setattr(implementation("update", device), "_MOST_PROGRAMS", 2)
    start, ids = torch.randn(100, 256, device=device), torch.randperm(100, device=device)
    features = [Feature(0, 91, 0, 256), *(Feature(i, 1, i * 256, 256) for i in range(91, 100))]
    table = sgd_table("a", start.clone())
    out = lookup([table] * 10, features, Bags(ids), torch.empty(100, 256, device=ids.device))
    update(Rule.SGD, [Gradient(table, [Contribution(Bags(ids), feature, out) for feature in features])])
    assert torch.equal(out, start[ids])
    assert not table.weight.any()


def test_views_that_start_off_the_alignment_are_read_and_written(device):
    table = sgd_table("a", torch.zeros(18, device=device)[2:].view(2, 8))
    bags, feature, upstream = Bags(tensor([1], device=device)), Feature(0, 1, 0, 8), torch.randn(9, device=device)[1:]
    update(Rule.SGD, [Gradient(table, [Contribution(bags, feature, upstream)])])
    assert torch.equal(lookup([table], [feature], bags, torch.empty_like(upstream)), -upstream)


def test_keys_wider_than_32_bits_keep_tables_and_ids_apart(device):
    tables = [sgd_table("a", memory.zeros((rows, 1), torch.float16, device)) for rows in (2**31 + 2, 3)]
    bags, upstream = Bags(tensor([2**31 + 1, 1, 1, 1], device=device)), tensor([1.0, 2, 4, 8], device=device)
    parts = [Contribution(bags, Feature(first, 2, first, 1), upstream) for first in (0, 2)]
    update(Rule.SGD, [Gradient(table, [part]) for table, part in zip(tables, parts, strict=True)])
    assert lookup(tables, [part.feature for part in parts], bags, torch.empty(4, device=bags.ids.device)).tolist() == [
        -1,
        -2,
        -12,
        -12,
    ]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_keeps_nan_and_infinity(device, dtype):
    table = sgd_table("a", torch.zeros(1, 2, dtype=dtype, device=device))
    dense = tensor([[0x7FFFFFFF, 0x7F800000]], dtype=torch.int32, device=device).view(torch.float32)
    update(Rule.SGD, [Gradient(table, [], dense, every_row=True)])
    assert_close(table.weight.cpu(), tensor([[torch.nan, -torch.inf]], dtype=dtype), equal_nan=True)


@pytest.mark.parametrize(
    ("ids", "offsets", "read", "steps", "error", "message"),
    [
        (
            [1, 4, 2],
            [0, 2, 3],
            [1, 1],
            [0, 1, 1, 0],
            IndexError,
            "Id 4 is outside table 'a', whose ids run from 0 to 3",
        ),
        ([-1, 3], None, [0, 1], [0, 0, 0, 1], IndexError, "Id -1 is outside"),
        ([2**32 + 1] + [2] * 70, [0, 70, 71], [69, 1], [0, 0, 70, 0], IndexError, "Id 4294967297 is outside"),
        ([1, 2, 3], [0, 1, 4], [1, 0], [0, 1, 0, 0], ValueError, "offsets"),
        ([1, 2, 3], [-1, 1, 3], [0, 2], [0, 0, 1, 1], ValueError, "offsets"),
        ([1] * 200, [0, 10**12, 200], [0, 0], [0, 0, 0, 0], ValueError, "offsets"),
    ],
)
def test_faults_are_masked_reported_once_and_skipped_by_the_update(device, ids, offsets, read, steps, error, message):
    around = torch.full((6, 1), 1000.0, device=device)
    table, feature, out = sgd_table("a", around[1:5].fill_(1)), Feature(0, 2, 0, 1), torch.empty(2, device=device)
    bags = Bags(tensor(ids, device=device), offsets and tensor(offsets, device=device))
    with pytest.raises(error, match=message):
        implementation("lookup", device).lookup([table], [feature], bags, out)
        check_faults()
    assert out.tolist() == read
    update(Rule.SGD, [Gradient(table, [Contribution(bags, feature, torch.ones(2, device=device))])])
    check_faults()
    assert around[:, 0].tolist() == [1000, *(1 - step for step in steps), 1000]


def test_offsets_without_the_final_end_are_refused_at_once(device):
    bags = Bags(tensor([0, 1], device=device), tensor([0, 1], device=device))
    with pytest.raises(ValueError, match="final end"):
        pool([DenseTable("a", 2, 4, device=device)], bags, 2)


@pytest.mark.parametrize(
    ("columns", "end", "error", "message"),
    [([3], 1, IndexError, "outside the 3 columns"), ([-1], 1, IndexError, "outside"), ([0], 2, ValueError, "offsets")],
)
def test_bad_exclusions_are_reported(device, columns, end, error, message):
    with pytest.raises(error, match=message):
        masked_topk(torch.zeros(1, 3, device=device), 1, (tensor(columns), tensor([0, end])))
        check_faults()


@pytest.mark.parametrize("k", [10, 100])
def test_wide_rows_with_ties_and_special_scores_match_the_reference(device, k):
    special = tensor([0.0, -0.0, -1e-40, -torch.inf, torch.inf, torch.nan, -torch.nan])
    scores = torch.stack(
        [torch.randn(40_981), special[torch.randint(4, (40_981,))], special[torch.randint(7, (40_981,))]]
    )
    exclude = scores.nan_to_num().topk(300).indices[:, ::2].flatten(), offsets_of([150, 150, 150])
    with use_backend("reference"):
        expected = masked_topk(scores, k, exclude)
    found = masked_topk(scores.to(device), k, exclude)
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True, check_device=False)


def test_only_descriptors_that_a_graph_reads_are_kept_for_good(monkeypatch):
    def descriptor(value, capturing=False):
        monkeypatch.setattr(cuda_launch, "_is_capturing", lambda _: capturing)
        return cuda_launch.descriptor(((value,),), torch.device("cpu"))

    eager, captured = (weakref.ref(descriptor(value)) for value in (-1, -2))
    assert descriptor(-2, capturing=True) is captured()
    with pytest.raises(RuntimeError, match="before capturing"):
        descriptor(-3, capturing=True)
    for value in range(2000):
        descriptor(value)
    assert eager() is None
    assert captured().tolist() == [[-2]]


class Training:
    """Steps on two tables, through buffers that stay in place."""

    def __init__(self, learner, device):
        self.tables = [DenseTable(name, 500, 16, seed=1, device=device) for name in "ab"]
        self.optimizer = TableOptimizer(self.tables, learner, lr=0.05)
        self.bags = Bags(torch.zeros(400, dtype=torch.int64, device=device), offsets_of([1, 99, 0, 300]).to(device))

    def on_device(self):
        self.optimizer.zero_grad()
        pooled = pool(self.tables, self.bags, 2, means=[True, False])
        (pooled - 1).square().sum().backward()
        self.optimizer.scale_grads(1 / self.optimizer.grad_norm())
        self.optimizer.apply_step()
        self.best = masked_topk(pooled, 3)[1]

    def step(self, seed, run=None):
        self.bags.ids.copy_((500 ** torch.rand(400, generator=torch.Generator().manual_seed(seed))).long() - 1)
        storages = [table.storage for table in self.tables]
        self.optimizer.param_groups[0]["lr"] *= 0.9
        self.optimizer.prepare_step(storages)
        (run or self.on_device)()
        self.optimizer.finish_step(storages)

    def result(self):
        return [part.cpu() for part in (self.best, *(table.rows().detach() for table in self.tables))]


@pytest.mark.gpu
@pytest.mark.skipif(not CARDS, reason="needs a card")
@pytest.mark.parametrize("learner", ["rowwise_adagrad", "adam"])
def test_a_replayed_graph_gives_the_bits_of_eager_steps_and_reports_faults(learner):
    eager, replayed, graph = Training(learner, "cuda"), Training(learner, "cuda"), torch.cuda.CUDAGraph()
    for seed in range(8):
        eager.step(seed)
    for seed in range(3):
        replayed.step(seed)
    with torch.cuda.graph(graph):
        replayed.on_device()
    for seed in range(3, 8):
        replayed.step(seed, graph.replay)
    assert_close(replayed.result(), eager.result(), rtol=0, atol=0)
    replayed.bags.ids[-1] = 500
    graph.replay()
    with pytest.raises(IndexError, match="Id 500 is outside table 'b'"):
        check_faults()


@pytest.mark.gpu
@pytest.mark.skipif(CARDS < 2, reason="needs two cards")
def test_a_second_card_gives_the_first_ones_result():
    runs = [Training("adam", torch.device("cuda", index)) for index in (0, 1)]
    for seed in range(3):
        for run in runs:
            run.step(seed)
    assert torch.cuda.current_device() == 0
    assert_close(runs[1].result(), runs[0].result())

import sys

import pytest
import torch
from torch.testing import assert_close

from recframe_kernels import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    JaggedTensor,
    KeyedJaggedTensor,
    TableOptimizer,
    check,
)

CONFIG = EmbeddingBagConfig(name="t", num_embeddings=100, embedding_dim=16)


def hot_batches(weighted=False):
    """Bags of ten, a quarter of them all one id, with one gradient throughout."""
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(100, (4096, 10), generator=generator)
    ids[:1024] = 7
    weights = torch.rand(40960, generator=generator) if weighted else None
    return [(JaggedTensor(ids.flatten(), weights, torch.full((4096,), 10)), torch.randn(4096, 16, generator=generator))]


@pytest.mark.parametrize("learner", ["sgd", "adam"])
def test_the_checker_passes_our_kernels_on_a_hot_id(learner):
    report = check(CONFIG, hot_batches() * 100, learner)
    assert (report.verdict, report.repeats) == ("rounding", True) and report.error <= 2 * report.pytorch_error


@pytest.mark.parametrize("learner", ["adagrad", "rmsprop", "adam", "adamw", "sparse_adam"])
def test_it_passes_batches_that_skip_rows(learner):
    batches = [JaggedTensor(torch.arange(12) * step % 100, lengths=torch.tensor([5, 0, 7])) for step in range(20)]
    assert str(check(CONFIG, batches, learner)).startswith("rounding: error ")


def test_it_fails_an_update_that_loses_duplicates_and_sees_runs_that_differ():
    def last_write_wins(rows, steps, pooling, learner, lr):
        for bags, gradient in steps:
            rows[bags.values()] -= lr * gradient.repeat_interleave(bags.lengths(), 0)
        return rows + 1e-6 * torch.randn_like(rows)

    report = check(CONFIG, hot_batches() * 100, subject=last_write_wins)
    assert (report.verdict, report.repeats) == ("fault", False) and report.error > 0.9


def test_its_verdicts_on_fbgemm():
    pytest.importorskip("fbgemm_gpu")
    for learner in ("sgd", "adagrad"):
        assert check(CONFIG, hot_batches() * 100, learner, subject="fbgemm").verdict == "rounding"
    mean = EmbeddingBagConfig(name="t", num_embeddings=100, embedding_dim=16, pooling="mean")
    assert [check(mean, hot_batches(True), subject=name).verdict for name in ("recframe", "fbgemm")] == [
        "rounding",
        "fault",
    ]


@pytest.mark.parametrize("learner", ["sgd", "adagrad", "rowwise_adagrad"])
def test_the_fbgemm_back_end_gives_our_kernels_answer(learner, caplog, monkeypatch):
    """With weighted means, shared tables, several reads, a whole-table read, accumulation, clipping and a schedule."""
    ops = pytest.importorskip("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    calls, forward = [], ops.SplitTableBatchedEmbeddingBagsCodegen.forward
    monkeypatch.setattr(
        ops.SplitTableBatchedEmbeddingBagsCodegen, "forward", lambda *args: calls.append(1) or forward(*args)
    )

    def train(backend):
        shapes = {"a": (8, "mean", ["x", "y"]), "b": (16, "sum", ["y"]), "odd": (3, "sum", ["x"])}
        configs = [
            EmbeddingBagConfig(
                name=name, num_embeddings=30, embedding_dim=dim, pooling=how, feature_names=keys, seed=dim
            )
            for name, (dim, how, keys) in shapes.items()
        ]
        tables, generator = EmbeddingBagCollection(configs), torch.Generator().manual_seed(0)
        optimizer = TableOptimizer(tables, learner, lr=0.1, backend=backend)
        for step in range(4):
            for size in (5, 2):
                lengths = torch.randint(4, (2 * size,), generator=generator)
                ids = torch.randint(30, (int(lengths.sum()),), generator=generator)
                tables(KeyedJaggedTensor(["x", "y"], ids, 1 + ids / 30, lengths)).values().sin().sum().backward()
            if step % 2:
                tables.embedding_bags["b"].rows().cos().sum().backward()
            optimizer.scale_grads(1 / optimizer.grad_norm())
            optimizer.param_groups[0]["lr"] *= 0.9
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        with pytest.raises(IndexError, match="Id 30 is outside table 'a'"):
            tables.embedding_bags["a"](torch.tensor([30]))
        return tables.state_dict(), optimizer.state_dict()["state"]

    assert_close(train("fbgemm"), train("recframe"))
    assert len(calls) == 4 * (2 * 2 + 1) and "FBGEMM cannot take odd" in caplog.text


def test_what_fbgemm_cannot_do_is_refused_and_a_missing_build_says_what_to_install(monkeypatch):
    for settings, message in (
        ({"learner": "adam"}, "no adam"),
        ({"learner": "sgd", "weight_decay": 1}, "weight_decay"),
    ):
        with pytest.raises(ValueError, match=message):
            TableOptimizer(CONFIG.build(), backend="fbgemm", **settings)
    monkeypatch.setitem(sys.modules, "fbgemm_gpu.split_table_batched_embeddings_ops_training", None)
    monkeypatch.setattr(torch, "__version__", "2.12.1")
    with pytest.raises(ImportError, match=r'pip install "fbgemm-gpu-cpu==1\.7\.\*"'):
        TableOptimizer(CONFIG.build(), "sgd", backend="fbgemm")

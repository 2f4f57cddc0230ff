import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from recframe.config.errors import ConfigError
from recframe.trainer import Trainer
from recframe.trainer.guards import DivergedError
from recframe.trainer.replay import ReplayedStep
from recframe.trainer.schedule import rate_factor
from recframe_kernels import DenseTable

SMALL_DLRM = {"bottom_mlp": [8], "top_mlp": [8], "embedding_size": 4, "dropout_prob": 0, "train_batch_size": 256}


def trained(run, steps, **options):
    trainer = Trainer(run.config.replace(max_steps=steps, **options), run.model)
    trainer.fit(run.train, saved=False, verbose=False)
    return trainer


@pytest.mark.parametrize("learner", ["Adam", "AdamW", "SGD", "Adagrad", "RMSprop"])
@pytest.mark.parametrize("extras", [{}, {"weight_decay": 0.1, "clip_grad_norm": 0.01, "lr_schedule": "linear"}])
def test_the_trainer_takes_the_steps_of_a_plain_pytorch_loop(prepare, monkeypatch, learner, extras):
    ours, plain = (prepare("DLRM", learner=learner, **SMALL_DLRM, **extras) for _ in range(2))
    start = {name: weight.clone() for name, weight in ours.model.state_dict().items()}
    trained(ours, 6)

    def dense_pool(tables, bags, size):
        rows = torch.cat([table.weight for table in tables])
        first_rows = torch.tensor([0, *(table.num_embeddings for table in tables[:-1])]).cumsum(0).to(rows.device)
        ids = bags.ids + first_rows.repeat_interleave(bags.offsets[::size].diff())
        pooled = nn.functional.embedding_bag(ids, rows, bags.offsets[:-1], mode="sum", per_sample_weights=bags.weights)
        return pooled.view(len(tables), size, -1).transpose(0, 1).flatten(1)

    monkeypatch.setattr("recframe.model.layers.fields.pool", dense_pool)
    optimizer = getattr(torch.optim, learner)(
        plain.model.parameters(), 0.001, weight_decay=extras.get("weight_decay", 0)
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0 if extras else 1, total_iters=6)
    for batch, _ in zip(plain.train, range(6), strict=False):
        optimizer.zero_grad()
        plain.model.calculate_loss(batch).backward()
        nn.utils.clip_grad_norm_(plain.model.parameters(), extras.get("clip_grad_norm", math.inf))
        optimizer.step()
        schedule.step()
    for name, expected in plain.model.state_dict().items():
        assert (ours.model.state_dict()[name] - expected).norm() <= 0.005 * (expected - start[name]).norm(), name


@pytest.mark.parametrize("model", ["DLRM", "BPR"])
def test_accumulated_batches_make_the_step_of_one_large_batch(prepare, model):
    settings = {"learner": "sgd", "learning_rate": 0.5} | ({"dropout_prob": 0} if model == "DLRM" else {})
    large = prepare(model, **settings, train_batch_size=30_000)
    small = prepare(model, **settings, train_batch_size=3000, accumulate_steps=10)
    assert trained(large, 2).progress.epoch == trained(small, 2).progress.epoch == 1  # the second step is a short one
    assert_close(small.model.state_dict(), large.model.state_dict())


def test_tables_can_have_their_own_learner_rate_and_precision(prepare):
    tables = {"default": {"dtype": "bfloat16"}, "user_id": {"dtype": "float16"}}
    run = prepare(
        "DLRM", table_learner="rowwise_adagrad", table_learning_rate=0.1, learning_rate=0, embedding_tables=tables
    )
    before = {name: weight.clone() for name, weight in run.model.state_dict().items()}
    assert trained(run, 2).optimizer.tables.learner == "rowwise_adagrad"
    for name, weight in run.model.state_dict().items():
        assert torch.equal(weight, before[name]) == ("tables" not in name)
    dtypes = {table.name: table.weight.dtype for table in run.model.modules() if isinstance(table, DenseTable)}
    assert (dtypes["user_id"], dtypes["item_id"]) == (torch.float16, torch.bfloat16)
    with pytest.raises(ConfigError, match="Did you mean user_id"):
        Trainer(run.config.replace(embedding_tables={"userid": {"dtype": "float16"}}), run.model)


@pytest.mark.parametrize("model", ["DLRM", "DeepFM", "SASRec", "LightGCN"])
def test_mixed_precision_stays_near_full_precision(prepare, model):
    settings = {"hidden_dropout_prob": 0, "attn_dropout_prob": 0} if model == "SASRec" else {}
    settings |= {"dropout_prob": 0} if model in ("DeepFM", "DLRM") else {}
    full, mixed = (trained(prepare(model, **settings), 4, enable_amp=amp).progress.epoch_loss for amp in (False, True))
    assert mixed == pytest.approx(full, rel=0.005)
    assert mixed != full or model == "LightGCN"  # which has no matrix product


def test_a_loss_scale_is_undone_and_a_step_that_overflows_advances_nothing(prepare):
    plain, scaled = (prepare("DLRM", **SMALL_DLRM) for _ in range(2))
    trainers = Trainer(plain.config, plain.model), Trainer(scaled.config.replace(enable_scaler=True), scaled.model)
    batch = next(iter(plain.train))
    hook = scaled.model.tokens.register_forward_hook(
        lambda _, __, out: out.register_hook(lambda g: g * math.inf) and None
    )
    trainers[1].train_step(batch)
    hook.remove()
    assert trainers[1].progress.step == 0
    for trainer in trainers * 2:
        trainer.train_step(batch)
    assert_close(scaled.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)


def test_a_nan_loss_stops_with_the_step_and_the_cause(prepare):
    with pytest.raises(DivergedError, match=r"at step \d: the weights of \S+, the largest, .* lower learning_rate"):
        trained(prepare("DLRM", learner="sgd", learning_rate=1e30, **SMALL_DLRM), 9)
    run = prepare("DLRM", use_gpu=False, **SMALL_DLRM)
    batch = next(iter(run.train))
    batch["price"][3] = math.nan
    with pytest.raises(DivergedError, match="at step 1: the column price"):
        Trainer(run.config, run.model).train_step(batch)
    assert all(weight.isfinite().all() for weight in run.model.parameters())


@pytest.mark.parametrize(
    ("decay", "middle"),
    [("constant", 1.0), ("linear", 0.8), ("cosine", 0.2 + 0.4 * (1 + 0.5**0.5)), ("quadratic", 0.65)],
)
def test_a_schedule_warms_up_holds_decays_and_stays(decay, middle):
    schedule = {"decay": decay, "warmup_steps": 4, "decay_start": 6, "decay_steps": None, "final_ratio": 0.2}
    end = 1.0 if decay == "constant" else 0.2
    factors = [rate_factor(schedule, step, total_steps=10) for step in (0, 3, 6, 7, 10, 99)]
    assert factors == pytest.approx([0.25, 1, 1, middle, end, end])


class RecordedCalls:
    """Stands in for CUDA graphs: a capture does no work, and a replay sees only the captured inputs."""

    captures = 0

    def run(self, work):
        return work()

    def capture(self, work):
        self.captures += 1
        return work


def test_replay_keeps_a_graph_per_shape_and_advances_the_clocks(prepare):
    eager, replayed = (prepare("BPR", use_gpu=False, train_batch_size=10_000) for _ in range(2))
    trained(eager, 20)
    graphs = RecordedCalls()
    step = ReplayedStep(replayed.config, replayed.model, graphs)
    for batch in (batch for _ in range(5) for batch in replayed.train):
        step([batch])
    assert graphs.captures == 2
    assert_close(replayed.model.state_dict(), eager.model.state_dict(), rtol=0, atol=0)


def test_replay_says_why_it_is_off(prepare, caplog):
    trained(prepare("BPR", step_replay=True, use_gpu=False), 1)
    assert "step_replay is off: it needs a GPU" in caplog.text


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("model", ["BPR", "DLRM", "DeepFM"])
@pytest.mark.parametrize("extras", [{}, {"clip_grad_norm": 0.1, "lr_schedule": "cosine", "accumulate_steps": 2}])
def test_replayed_steps_equal_eager_ones(prepare, model, extras):
    settings = extras | ({"dropout_prob": 0} if model in ("DeepFM", "DLRM") else {})
    eager, replayed = prepare(model, **settings), prepare(model, step_replay=True, **settings)
    trained(eager, 90)
    assert trained(replayed, 90)._step._captured
    assert_close(replayed.model.state_dict(), eager.model.state_dict())

import logging
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from recframe.config.errors import DataError
from recframe.data.interaction import cat_interactions

LABELLED = "user_id:token item_id:token label:float"


def pairs(batch, item="item_id"):
    return list(zip(batch["user_id"].tolist(), batch[item].tolist(), strict=True))


def columns(batches):
    return [{name: batch[name].tolist() for name in batch} for batch in batches]


@pytest.mark.parametrize("negatives", [1, 3])
def test_pairwise_batches_show_each_row_with_unseen_negatives(prepare, negatives):
    train = prepare(train_neg_sample_args={"sample_num": negatives}, train_batch_size=3000).train
    batches, rows = list(train), pairs(train.dataset.inter_feat)
    assert (len(batches), len(batches[0])) == (len(train), 3000)
    epoch = cat_interactions(batches)
    assert Counter(pairs(epoch)) == Counter(rows * negatives)
    assert not set(pairs(epoch, "neg_item_id")) & set(rows)
    assert epoch["neg_item_id"].min() == 1


def test_epochs_differ_but_depend_on_no_worker_or_starting_point(prepare):
    plain, threaded = prepare().train, prepare(worker=2).train
    first, second = columns(plain), columns(plain)
    assert first != second
    assert columns(threaded.batches(1)) == second
    assert columns(plain.batches(1, start=5)) == second[5:]


def test_a_rows_negative_does_not_depend_on_the_batch_size_or_the_order(prepare):
    loaders = prepare(train_batch_size=700).train, prepare(shuffle=False).train
    epochs = [cat_interactions(list(loader)) for loader in loaders]
    assert pairs(epochs[1]) == pairs(loaders[1].dataset.inter_feat)
    triples = [sorted(zip(pairs(epoch), epoch["neg_item_id"].tolist(), strict=True)) for epoch in epochs]
    assert triples[0] == triples[1]


@pytest.mark.parametrize(
    ("sampling", "repeatable", "weights"),
    [
        ({"distribution": "uniform"}, False, {"c": 1, "d": 1, "e": 1}),
        ({"distribution": "uniform"}, True, {"b": 1, "c": 1, "d": 1, "e": 1}),
        ({"distribution": "popularity", "alpha": 0.5}, False, {"c": 2, "d": 1}),
        ({"distribution": "popularity", "alpha": 30}, False, {"c": 1}),  # rejection gives up, and lists the items
    ],
)
def test_negatives_follow_their_distribution_over_training_counts(prepare, presplit, sampling, repeatable, weights):
    data = presplit(train="u a, u b, " + "v a, " * 9 + "v c, " * 4 + "w d", test="w e, " * 20)
    args = {"train_neg_sample_args": sampling | {"sample_num": 3000}, "train_batch_size": 3000, "shuffle": False}
    train = prepare(repeatable=repeatable, **args, **data).train
    drawn = Counter(train.dataset.id2token("item_id", next(iter(train))["neg_item_id"]))
    assert drawn.keys() == weights.keys()
    if len(weights) > 1:
        expected = [3000 * weight / sum(weights.values()) for weight in weights.values()]
        assert chisquare([drawn[item] for item in weights], expected).pvalue > 0.001


def test_a_user_who_has_every_item_is_skipped_and_counted(prepare, presplit, caplog):
    with caplog.at_level(logging.WARNING, "recframe"):
        train = prepare(**presplit(train="u a, u b, v a", test="v b")).train
    assert "Skipping 2 rows of 1 users" in caplog.text
    assert [pairs(batch, "neg_item_id") for batch in train] == [[(2, 2)]]
    with pytest.raises(DataError, match="every item"):
        prepare(**presplit(train="u a, u b", test="u b"))


def test_sampling_keeps_real_labels_and_brings_the_negatives_features(prepare):
    train = prepare("DeepFM", train_neg_sample_args={"sample_num": 2}, shuffle=False, train_batch_size=300).train
    batch, dataset = next(iter(train)).cpu(), train.dataset
    assert batch["label"].tolist() == dataset["label"][:100].tolist() + [0] * 200
    assert 0 < batch["label"].sum() < 100
    assert torch.equal(batch["genres"], dataset.item_feat["genres"][batch["item_id"]])
    assert torch.equal(batch["age"], dataset.user_feat["age"][dataset["user_id"][:100].repeat(3)])


def test_rows_labelled_zero_are_no_positives_of_a_pair(prepare, presplit):
    train = prepare(**presplit(LABELLED, train="u a 1, u b 0, v c 1", test="v a 1")).train
    assert sorted(pairs(next(iter(train)))) == [(1, 1), (2, 3)]


def test_dynamic_negatives_are_the_candidates_that_score_highest(prepare):
    plain = prepare(train_neg_sample_args={"sample_num": 6}, train_batch_size=600)
    run = prepare(train_neg_sample_args={"sample_num": 2, "dynamic": True, "candidate_num": 3}, train_batch_size=200)
    run.train.model, candidates = run.model, next(iter(plain.train))
    candidates["item_id"] = candidates["neg_item_id"]
    best = run.model.predict(candidates).view(2, 3, 100).argmax(1, keepdim=True)
    assert torch.equal(
        next(iter(run.train))["neg_item_id"], candidates["item_id"].view(2, 3, 100).gather(1, best).flatten()
    )
    assert run.model.training


@settings(max_examples=12)
@given(lengths=st.lists(st.integers(2, 12), min_size=1, max_size=6), width=st.integers(1, 5), size=st.integers(1, 20))
def test_windows_make_each_event_a_target_once_after_its_own_history(prepare, presplit, lengths, width, size):
    events = [f"u{user} i{user}_{n}" for n in range(12) for user, length in enumerate(lengths) if n < length]
    data = presplit(train=", ".join(events), test="u0 later")
    train = prepare("SASRec", MAX_ITEM_LIST_LENGTH=width, train_batch_size=size, **data).train
    batches, targets = list(train), []
    assert len(batches) == len(train) and all(len(batch) for batch in batches)
    epoch = cat_interactions(batches)
    inputs, outputs = (train.dataset.id2token("item_id", epoch[name]) for name in ("item_id_list", "item_id"))
    for before, after, length in zip(inputs, outputs, epoch["item_length"].tolist(), strict=True):
        user, first = before[0].split("_")
        run = [f"{user}_{int(first) + n}" for n in range(length + 1)]
        assert (list(before[:length]), list(after)) == (run[:-1], run[1:] + ["[PAD]"] * (width - length))
        targets += run[1:]
    assert sorted(targets) == sorted(f"i{user}_{n}" for user, length in enumerate(lengths) for n in range(1, length))

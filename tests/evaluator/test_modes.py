"""What is ranked, and what is masked, in each evaluation mode."""

import pytest
import torch
from torch import tensor

from recframe.config.enums import EvaluatorType, InputType
from recframe.config.errors import DataError, RecframeError
from recframe.evaluator import AbstractMetric, Evaluator, TopkMetric, register_metric
from recframe.model.abstract_recommender import GeneralRecommender, SequentialRecommender
from recframe.trainer import Trainer

LABELLED = "user_id:token item_id:token label:float"


class Fixed:
    """Gives every user the scores of the config key `scores`."""

    input_type = InputType.POINTWISE

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        values = [config["scores"].get(token, 99.0) for token in dataset.field2id_token["item_id"]]
        self.register_buffer("scores", tensor([float(value) for value in values]))

    def predict(self, interaction):
        return self.scores[interaction["item_id"]]

    def full_sort_predict(self, interaction):
        return self.scores.expand(len(interaction), -1)


class FixedGeneral(Fixed, GeneralRecommender):
    pass


class FixedSequential(Fixed, SequentialRecommender):
    pass


@register_metric
class Lists(AbstractMetric):
    metric_type, metric_need = EvaluatorType.RANKING, ["rec.items"]

    def calculate_metric(self, dataobject):
        return {"lists": dataobject.get("rec.items").tolist()}


@pytest.fixture
def evaluate(prepare):
    def run(model=FixedGeneral, part="test", **settings):
        built = prepare(model, **({"train_neg_sample_args": None} | settings))
        return Evaluator(built.config).run(built.model, getattr(built, part))

    return run


@pytest.mark.parametrize("model", [FixedGeneral, FixedSequential])
@pytest.mark.parametrize(("repeatable", "hit"), [(False, 1), (True, 0)])
def test_the_history_is_masked_unless_items_are_repeatable(evaluate, presplit, model, repeatable, hit):
    settings = {"scores": {"a": 3, "b": 2, "c": 1}, "metrics": ["Hit"], "topk": 1, "repeatable": repeatable}
    assert evaluate(model, **settings, **presplit(train="u a, u b", test="u c")) == {"hit@1": hit}


@pytest.mark.parametrize("model", [FixedGeneral, FixedSequential])
def test_short_lists_hold_no_masked_item_and_a_repeated_target_is_not_masked(evaluate, presplit, model):
    data = presplit(train="u a, u b, v d, v a", valid="u c", test="u a")
    settings = {
        "scores": {"a": 4, "b": 3, "c": 2, "d": 1},
        "metrics": ["Hit", "Lists"],
        "topk": 3,
        "repeatable": False,
    } | data
    assert evaluate(model, "valid", **settings)["lists"] == [[4, 3, 0]]  # c and d
    assert evaluate(model, "test", **settings)["lists"] == [[1, 3, 0]]  # a and d


@pytest.mark.parametrize("mode", ["full", "uni2", "pop2", "labeled"])
def test_ties_do_not_favour_the_target_and_nan_is_an_error(evaluate, presplit, mode):
    data = presplit(LABELLED, train="v a 1, v b 1, v c 1, u d 1, w e 1", test="u a 1, u e 0")
    settings = {"metrics": ["Hit", "GAUC"], "topk": 1, "eval_args": {"mode": mode}} | data
    assert evaluate(scores={}, **settings) == {"hit@1": 0, "gauc": 0.5}
    with pytest.raises(RecframeError, match="NaN"):
        evaluate(scores={"a": "nan"}, **settings)


def test_labelled_rows_give_auc_and_rank_within_each_user(evaluate, presplit):
    data = presplit(LABELLED, train="u e 1", test="u a 0, v c 1, u b 1, v d 0, w a 0")
    settings = {"scores": {"a": 0.9, "b": 0.8, "c": 0.3, "d": 0.1}, "eval_args": {"mode": "labeled"}, "topk": 2}
    result = evaluate(metrics=["AUC", "NDCG"], **settings, **data)
    assert result == {"auc": round(2 / 6, 4), "ndcg@2": round((0.63093 + 1) / 2, 4)}
    with pytest.raises(DataError, match=r"label|threshold"):
        evaluate(metrics=["AUC"], **settings)


@pytest.mark.parametrize("mode", ["uni100", "pop20"])
def test_sampled_candidates_are_distinct_unseen_and_the_same_for_every_model(prepare, mode):
    protocol = {"split": {"LS": "valid_and_test"}, "order": "TO", "mode": mode}

    def candidates(run):
        return {
            user: batch.negatives[tensor([row])].values.tolist()
            for batch in run.test
            for row, user in enumerate(batch.interaction["user_id"].tolist())
        }

    run = prepare(eval_args=protocol)
    drawn = candidates(run)
    assert drawn == candidates(run) == candidates(prepare("SASRec", eval_args=protocol, eval_batch_size=77))
    everything = run.train.source.inter_matrix("csr")
    for user, items in drawn.items():
        assert len(set(items) - {0}) == int(mode[3:])
        assert everything[user, items].nnz == 0
    assert Evaluator(run.config).run(run.model, run.test) == Evaluator(run.config).run(run.model, run.test)


def test_asking_for_more_negatives_than_there_are_is_full_ranking(prepare):
    runs = [prepare(eval_args={"mode": mode}, metrics=["NDCG", "GAUC", "GiniIndex"]) for mode in ("full", "uni1000")]
    assert Evaluator(runs[0].config).run(runs[0].model, runs[0].test) == Evaluator(runs[1].config).run(
        runs[1].model, runs[1].test
    )


@pytest.mark.parametrize(
    ("model", "mode", "metrics"),
    [
        ("BPR", "full", ["NDCG", "GAUC", "ItemCoverage"]),
        ("EASE", "uni5", ["NDCG", "AUC"]),
        ("SASRec", "full", ["MRR", "ShannonEntropy"]),
        ("DeepFM", "labeled", ["AUC", "LogLoss", "GAUC", "NDCG"]),
        ("DLRM", "pop5", ["AUC", "Recall"]),
    ],
)
def test_worker_and_eval_batch_size_change_no_result(prepare, model, mode, metrics):
    results = []
    for worker, size in [(0, 4096), (2, 37), (1, 10**9)]:
        run = prepare(
            model, worker=worker, eval_batch_size=size, eval_args={"mode": mode}, metrics=metrics, max_steps=4
        )
        results.append(Trainer(run.config, run.model).fit(run.train, run.valid, saved=False))
    assert results[0] == results[1] == results[2]


def test_a_users_own_metrics_get_the_structs_that_they_ask_for(evaluate, presplit):
    @register_metric
    class Misses(TopkMetric):
        smaller = True

        def metric_info(self, pos_index, pos_len):
            return (~pos_index).cumsum(1)

    @register_metric
    class Structs(AbstractMetric):
        metric_type = EvaluatorType.RANKING
        metric_need = ["rec.score", "data.num_users", "data.count_users"]

        def calculate_metric(self, dataobject):
            return dataobject | {"rec.score": dataobject.get("rec.score").tolist(), "rec.topk": None}

    data = presplit(train="u a, v b, v c", test="u c")
    result = evaluate(scores={"a": 3, "b": 2, "c": 1}, metrics=["misses", "Structs"], topk=2, **data)
    assert (result["misses@2"], result["data.num_users"], result["data.count_users"]) == (1, 3, {1: 1, 2: 2})
    assert result["rec.score"] == [[-torch.inf, -torch.inf, 2, 1]]

import shutil

import pytest
import torch

from recframe.config.bundled import DEMO
from recframe.config.errors import DataError
from recframe.data import Interaction
from recframe.quick_start import load_data_and_model, load_recommender, run_recframe
from recframe.utils.case_study import full_sort_scores, full_sort_topk


@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {}) for name in ("BPR", "EASE", "LightGCN", "SASRec")]
    + [("DeepFM", {"unused_col": {"inter": ["device"]}})],
)
def test_a_checkpoint_recommends_unseen_items_with_the_data_gone(quiet, tmp_path, name, settings):
    data = shutil.copytree(DEMO, tmp_path / "demo")
    settings = quiet | settings | {"max_steps": 3, "data_path": str(tmp_path), "use_gpu": False}
    checkpoint = run_recframe(name, config_dict=settings)["checkpoint"]
    _, model, dataset, *_ = load_data_and_model(checkpoint)
    shutil.rmtree(data)
    table = load_recommender(checkpoint).recommend(users=["17", 5], k=4)
    assert list(table.columns) == ["user_id", "item_id", "score", "rank"]
    assert (list(table.user_id), list(table["rank"])) == (["17"] * 4 + ["5"] * 4, [1, 2, 3, 4] * 2)

    user, items = dataset.token2id("user_id", "17"), torch.arange(dataset.item_num)
    rows = dataset.inter_feat[dataset["user_id"] == user]
    history = rows["item_id"][dataset.column("timestamp")[dataset["user_id"] == user].argsort(stable=True)]
    window = torch.nn.functional.pad(history[-50:], (0, max(0, 50 - len(history))))
    query = Interaction({"user_id": [user], "item_id_list": window[None], "item_length": [min(50, len(history))]})
    pairs = query.repeat(len(items))
    pairs["item_id"] = items
    scores = model.eval().predict(dataset.join(pairs)).detach().index_fill(0, history, -torch.inf)[1:]
    assert list(table.item_id[:4]) == list(dataset.id2token("item_id", scores.topk(4).indices + 1))
    assert list(table.score[:4]) == pytest.approx(scores.topk(4).values.tolist(), abs=1e-5)


def test_what_cannot_be_recommended_is_named(quiet):
    with pytest.raises(DataError, match="no token 'nobody'"):
        load_recommender(run_recframe("Pop", config_dict=quiet)["checkpoint"]).recommend(["nobody"])
    with pytest.raises(DataError, match="also reads device"):
        load_recommender(run_recframe("DLRM", config_dict=quiet | {"max_steps": 1})["checkpoint"]).recommend(["17"])


def test_case_study_masks_as_the_test_does(prepare):
    run = prepare(use_gpu=False)
    scores = full_sort_scores([3, 8], run.model, run.test)
    seen = (run.train.dataset.inter_matrix("csr") + run.valid.dataset.inter_matrix("csr"))[[3, 8]].toarray() > 0
    seen[:, 0] = True
    expected = run.model.full_sort_predict(Interaction({"user_id": [3, 8]})).masked_fill(torch.tensor(seen), -torch.inf)
    torch.testing.assert_close(scores, expected)
    assert torch.equal(full_sort_topk([3, 8], run.model, run.test, k=5)[1], expected.topk(5).indices)

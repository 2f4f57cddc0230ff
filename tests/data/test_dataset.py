import copy
import json

import pytest
import torch

from recframe.config.enums import FeatureSource, FeatureType
from recframe.config.errors import DataError
from recframe.data.catalog import Catalog
from recframe.data.fields import Fields

HEADER = "user_id:token|item_id:token|rating:float"
FILES = {
    "train.inter": [HEADER, "u|b|1", "v|a|2", "u|a|3", "u|b|4"],
    "test.inter": [HEADER, "w|c|5"],
    "item": ["item_id:token|tags:token_seq", "a|x y", "b|y", "c|z"],
}
GRAPH = {
    "inter": [HEADER, "u|a|1", "u|b|1", "v|c|1", "v|d|1"],
    "kg": ["head_id:token|relation_id:token|tail_id:token", "X|r|C", "A|s|X", "C|r|Y", "A|r|C"],
    "link": ["item_id:token|entity_id:token", "c|C", "a|A", "d|nowhere", "unknown|Y"],
}


@pytest.fixture
def train(load):
    return load(FILES, benchmark_filename=["train", "test"]).build()[0]


def test_counts_and_matrices_cover_the_parts_own_rows(train):
    assert (train.user_num, train.item_num, train.inter_num, train.sparsity) == (4, 4, 4, 0.75)
    assert train.item_counts().tolist() == [0, 2, 2, 0] and train.user_counter == {1: 3, 2: 1}
    assert train.avg_actions_of_users == train.avg_actions_of_items == 2
    assert train.inter_matrix("csr", "rating").toarray().tolist() == [[0] * 4, [0, 5, 3, 0], [0, 0, 2, 0], [0] * 4]
    ids, values, lengths = train.history_item_matrix("rating", max_history_len=2)
    assert ids.tolist() == [[0, 0], [2, 1], [2, 0], [0, 0]] and lengths.tolist() == [0, 2, 1, 0]
    assert values.tolist() == [[0, 0], [3, 4], [2, 0], [0, 0]]
    assert train.history_user_matrix()[0].tolist() == [[0, 0], [1, 1], [2, 1], [0, 0]]


def test_rows_come_with_their_features_in_recboles_dtypes(train):
    batch = copy.deepcopy(train)[1:3]
    assert train.id2token("tags", batch["tags"]).tolist() == [["x", "y"], ["x", "y"]]
    assert [batch[field].dtype for field in batch] == [torch.int64, torch.int64, torch.float32, torch.int64]
    assert train.fields([FeatureType.TOKEN_SEQ], [FeatureSource.ITEM]) == train.seq_fields == ["tags"]
    assert train.user_feat is None and train.get_user_feature()["user_id"].tolist() == [0, 1, 2, 3]
    assert [len(feat) for feat in train.field2feats("item_id")] == [4, 4]


def test_tokens_and_ids_convert_both_ways(train):
    assert train.token2id("item_id", "a") == 2 and train.id2token("item_id", 2) == "a"
    assert train.token2id("item_id", [["c", "b"]]).tolist() == [[3, 1]]
    assert train.field2token_id["user_id"] == {"[PAD]": 0, "u": 1, "v": 2, "w": 3}
    with pytest.raises(DataError, match="no token 'q'"):
        train.token2id("item_id", ["a", "q"])
    with pytest.raises(DataError, match="from 0 to 3, not -1"):
        train.id2token("item_id", [1, -1])


def test_a_description_restores_fields_tokens_and_tables(train):
    meta, tensors = train.describe()
    restored = Fields(Catalog(json.loads(json.dumps(meta)), tensors))
    assert restored.field2type == train.field2type and restored.num_seen("tags") == 3
    assert restored.id2token("tags", restored.item_feat["tags"][3]).tolist() == ["z", "[PAD]"]


def test_linked_entities_take_their_items_ids(load, cells, caplog):
    dataset = load(GRAPH, "knowledge")
    assert cells(dataset, "item_id") == ["a", "c"] and dataset.item2entity == {"c": "C", "a": "A"}
    assert list(dataset.field2id_token["entity_id"]) == ["[PAD]", "A", "C", "X", "Y"]
    assert list(dataset.field2id_token["relation_id"]) == ["[PAD]", "r", "s", "[UI-Relation]"]
    assert "dropped 2 of 4 rows, leaving 2: the item has no link" in caplog.text
    edges = dataset.kg_graph("csr", "relation_id").todok()
    assert dict(edges.items()) == {(3, 2): 1, (1, 3): 2, (2, 4): 1, (1, 2): 1}
    joined = dict(dataset.build()[0].ckg_graph("coo", "relation_id").todok().items())
    assert joined == {(1, 4): 3, (4, 1): 3, (2, 5): 3, (5, 2): 3} | {(h + 3, t + 3): r for (h, t), r in edges.items()}


def test_the_graph_is_filtered_and_reversed(load, cells):
    dataset = load(GRAPH, "knowledge", entity_kg_num_interval="[2,inf)", kg_reverse_r=True)
    triples = zip(*(cells(dataset, field, "kg") for field in ("head_id", "relation_id", "tail_id")), strict=True)
    assert list(map(" ".join, triples)) == ["X r C", "A s X", "A r C", "C r_r X", "X s_r A", "C r_r A"]
    assert cells(load(GRAPH, "knowledge", relation_kg_num_interval="[2,inf)"), "relation_id", "kg") == ["r"] * 3


def test_items_that_share_an_entity_keep_their_rows(load):
    dataset = load(GRAPH | {"link": ["item_id:token|entity_id:token", "a|A", "b|A"]}, "knowledge")
    assert len(dataset) == 2 and list(dataset.field2id_token["head_id"][:3]) == ["[PAD]", "a", "A"]


def test_entity_vectors_follow_the_merged_ids(load):
    files = GRAPH | {"ent": ["ent_id:token|ent_emb:float_seq", "Y|4", "C|2", "Z|5"]}
    options = {
        "additional_feat_suffix": ["ent"],
        "alias_of_entity_id": ["ent_id"],
        "preload_weight": {"ent_id": "ent_emb"},
    }
    assert load(files, "knowledge", **options).get_preload_weight("ent_id").ravel().tolist() == [0, 0, 2, 0, 4, 5]

import pytest
import torch

from recframe.config.enums import FeatureType

IDS = "user_id:token|item_id:token"


@pytest.fixture
def split(load):
    """Training and test parts with one more column, whose cells are given."""

    def split(column, train, test, **settings):
        files = {
            f"{name}.inter": [f"{IDS}|{column}", *[("u", "a", cell) for cell in part]]
            for name, part in (("train", train), ("test", test))
        }
        return load(files, benchmark_filename=["train", "test"], **settings).build()[::2]

    return split


def test_missing_numbers_take_the_training_mean(split, cells):
    train, test = split("x:float", [1, "", 3, "nan"], [100, "NA"])
    assert cells(train, "x") == [1, 2, 3, 2] and cells(test, "x") == [100, 2]


def test_scaling_uses_the_training_range(split, cells):
    train, test = split("x:float", [1700000002, 1700000006, ""], [1700000000, 1700000010], normalize_field=["x"])
    assert cells(train, "x") == [0, 1, 0.5] and cells(test, "x") == [-0.5, 2]
    assert train.describe()[0]["transforms"]["x"]["scale"] == {"min": 1700000002, "max": 1700000006}
    train, test = split("x:float_seq", ["0 4", ""], ["2 8"], normalize_all=True)
    assert cells(train, "x") == [[0, 1], []] and cells(test, "x") == [[0.5, 2]]


def test_a_constant_column_scales_to_one_but_a_label_stays(split, cells):
    assert [cells(part, "x") for part in split("x:float", [3, 3], [4], normalize_all=True)] == [[1, 1], [1]]
    assert [cells(part, "label") for part in split("label:float", [0, 0], [1], normalize_all=True)] == [[0, 0], [1]]


def test_a_threshold_replaces_its_field_and_invents_no_label(split, cells):
    train, test = split("x:float", [0.7, 0.6, ""], [0.8], threshold={"x": 0.7})
    assert cells(train, "label") == [1, 0] and cells(test, "label") == [1] and "x" not in train.fields()
    assert cells(split("label:float", [5, 1], [1], threshold={"label": 3})[0], "label") == [1, 0]


def test_equal_buckets_span_the_training_range(split, cells):
    train, test = split("x:float", [0, 2, 4.1, 8], [-5, 3, 50], discretization={"x": {"method": "ED", "bucket": 4}})
    assert cells(train, "x") == ["1", "1", "3", "4"] and cells(test, "x") == ["1", "2", "4"]
    assert train.field2type["x"] is FeatureType.TOKEN and (train.num_seen("x"), train.num("x")) == (4, 5)
    assert test["x"].tolist() == [1, 4, 3]


def test_logarithmic_buckets_keep_small_values(split, cells):
    train, test = split("x:float_seq", ["-1 0.5 2", "3 100"], ["101 1000"], discretization={"x": {"method": "LD"}})
    assert cells(train, "x") == [["-1", "0.5", "2"], ["2", "22"]] and cells(test, "x") == [["22", "48"]]
    assert train.feature_fields(FeatureType.TOKEN_SEQ) == ["x"]


def test_tokens_of_training_rows_come_first(load, cells):
    rows = [("u", "a", 3, "held"), ("u", "b", 2, "second"), ("u", "c", 1, "first"), ("v", "c", 1, "")]
    dataset = load([f"{IDS}|timestamp:float|x:token", *rows], eval_args={"split": {"LS": "test_only"}, "order": "TO"})
    assert list(dataset.field2id_token["x"]) == ["[PAD]", "first", "second", "held"]
    assert (dataset.num_seen("x"), dataset.num_seen("item_id")) == (3, 4)


def test_only_items_with_training_rows_feed_the_item_tables_statistics(load, cells):
    files = {
        "train.inter": [IDS, "u|a", "u|a", "u|b", "u|c"],
        "test.inter": [IDS, "u|d"],
        "item": ["item_id:token|price:float|tags:token_seq", "d|50|new old", "c||", "b|4|old", "a|2|old"],
    }
    train = load(files, benchmark_filename=["train", "test"], normalize_all=True).build()[0]
    assert cells(train, "price", "item")[1:] == [0, 1, 0.5, 24]
    assert train.item_feat["tags"].tolist() == [[0, 0], [1, 0], [1, 0], [0, 0], [2, 1]] and train.num_seen("tags") == 2


def test_float_features_are_all_but_label_time_and_rating_unless_named(load):
    files = [f"{IDS}|label:float|timestamp:float|rating:float|x:float|v:float_seq", "u|a|1|1|1|1|1"]
    floats = (FeatureType.FLOAT, FeatureType.FLOAT_SEQ)
    assert [load(files, "context").feature_fields(kind) for kind in floats] == [["x"], ["v"]]
    named = load(files, "context", numerical_features=["rating"])
    assert [named.feature_fields(kind) for kind in floats] == [["rating"], []]


def test_preloaded_vectors_are_laid_out_by_id(load):
    files = {"inter": [IDS, "u|a", "u|b", "u|c"], "emb": ["iid:token|vector:float_seq", "c|1 2", "a|3"]}
    dataset = load(files, additional_feat_suffix=["emb"], alias_of_item_id=["iid"], preload_weight={"iid": "vector"})
    assert dataset.get_preload_weight("iid").tolist() == [[0, 0], [3, 0], [0, 0], [1, 2]]
    assert torch.equal(dataset.emb_feat["iid"], torch.tensor([3, 1]))

"""Text from command lines, dicts and files becomes the value that its key's type asks for."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from recframe.config import Config
from recframe.config.errors import ConfigError
from recframe.config.intervals import parse_intervals

SPELLINGS = [
    ("checkpoint_dir", "2024-1", "2024-1"),
    ("checkpoint_dir", "2024-01-01", "2024-01-01"),
    ("checkpoint_dir", "os.getpid()", "os.getpid()"),
    ("checkpoint_dir", "runs/lr=1e-3", "runs/lr=1e-3"),
    ("checkpoint_dir", "~/runs", str(Path.home() / "runs")),
    ("dataset", "007", "007"),
    ("wandb_project", "1e3", "1e3"),
    ("wandb_project", "no", "no"),
    ("wandb_project", "'None'", "None"),
    ("learning_rate", "1e-3", 0.001),
    ("learning_rate", "1", 1.0),
    ("max_steps", "1e5", 100_000),
    ("max_steps", "100_000", 100_000),
    ("seed", "010", 10),
    ("max_steps", "None", None),
    ("max_steps", "~", None),
    ("TIME_FIELD", "null", None),
    ("shuffle", "False", False),
    ("shuffle", "no", False),
    ("topk", "[5,10]", [5, 10]),
    ("topk", "20, 10", [10, 20]),
    ("topk", "(10,20)", [10, 20]),
    ("topk", "10", [10]),
    ("metrics", "['Recall','MRR']", ["Recall", "MRR"]),
    ("metrics", "MRR", ["MRR"]),
    ("gpu_id", "0", "0"),
    ("gpu_id", "[0, 1]", "0,1"),
    ("gpu_id", "''", ""),
    ("learner", "AdamW", "adamw"),
    ("state", "debug", "DEBUG"),
    ("field_separator", '"\\t"', "\t"),
    ("field_separator", "'\\t'", "\t"),
    ("field_separator", "\\t", "\t"),
    ("field_separator", '","', ","),
    ("user_inter_num_interval", "[5,inf)", "[5,inf)"),
    ("user_inter_num_interval", '"[5,inf)"', "[5,inf)"),
    ("user_inter_num_interval", "[5,100]", "[5,100]"),
    ("user_inter_num_interval", "(0,2];[5,9]", "(0,2];[5,9]"),
    ("val_interval", "{rating: [3,inf), year: (0,5]}", {"rating": "[3,inf)", "year": "(0,5]"}),
    ("val_interval", "{zip: [007, 1.50, no, None]}", {"zip": ["007", "1.50", "no", "None"]}),
    ("threshold", "{'rating':4}", {"rating": 4.0}),
    ("threshold", "{rating:4}", {"rating": 4.0}),
    ("val_interval", "{rating:[3,inf)}", {"rating": "[3,inf)"}),
    ("load_col", "{inter:[a,b],item:[c]}", {"inter": ["a", "b"], "item": ["c"]}),
    ("wandb_project", '"a:[1,2) b:{c}"', "a:[1,2) b:{c}"),
    ("load_col", "{'inter':['a','b'],'item':'*'}", {"inter": ["a", "b"], "item": "*"}),
    ("train_neg_sample_args", "{'distribution': 'none', 'sample_num': 'none'}", None),
    ("clip_grad_norm", "5", {"max_norm": 5.0, "norm_type": 2.0}),
    ("clip_grad_norm", "{'max_norm': 5, 'norm_type': inf}", {"max_norm": 5.0, "norm_type": math.inf}),
]


@pytest.mark.parametrize(("key", "text", "expected"), SPELLINGS)
def test_text_is_read_by_its_keys_type_in_every_source(models, write, key, text, expected):
    for source in (
        {"command_line": [f"--{key}={text}"]},
        {"command_line": [f"--{key}", text]},
        {"config_dict": {key: text}},
        {"config_file_list": [write(f"{key}: {text}  # it's a comment\n")]},
    ):
        assert repr(Config(models.Clicks, **source)[key]) == repr(expected), source


def test_nothing_is_executed(models, write, tmp_path):
    code = f"open('{tmp_path}/ran', 'w')"
    assert Config(models.NoSchema, command_line=[f"--note={code}"])["note"] == code
    with pytest.raises(ConfigError, match="epochs"):
        Config(models.Pairs, config_dict={"epochs": code})
    with pytest.raises(ConfigError, match="line 1"):
        Config(models.Pairs, config_file_list=[write(f"epochs: !!python/object/apply:open ['{tmp_path}/ran', w]")])
    assert not (tmp_path / "ran").exists()


def test_keys_with_no_schema_get_the_value_that_their_text_looks_like(models, write):
    file = write("a: 1e-2\nb: [1e-2, None, x]\nc: '12'\nd: 2024-1\ne: {f: true}\ng: none\n")
    config = Config(models.NoSchema, config_file_list=[file], command_line=["--h=[1,2]", "--i=[draft"])
    assert [config[key] for key in "abcdeghi"] == [
        *(0.01, [0.01, None, "x"], "12", "2024-1", {"f": True}, "none", [1, 2], "[draft")
    ]


def test_a_models_keys_are_read_by_its_schema(models):
    config = Config(models.Pairs, command_line=["--widths=16", "--activation=none"])
    assert (config["widths"], config["activation"], config.model_settings.widths) == ([16], "none", [16])


def test_paths_tuples_and_numpy_values_become_plain(models, tmp_path):
    values = {"checkpoint_dir": tmp_path, "topk": (10, np.int64(5)), "learning_rate": np.float32(0.5)}
    config = Config(models.Pairs, config_dict=values)
    assert repr([config[key] for key in values]) == repr([str(tmp_path), [5, 10], 0.5])


CLEAN = "epochs: 3\neval_args:\n  mode: uni10\nwandb_project: café\n"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \t\n\n"),
        CLEAN.replace(": ", ":\t"),
        "---\n" + CLEAN.rstrip(),
        "epochs: 3\neval_args.mode: uni10\nwandb_project: café\n",
        "<<: {epochs: 1, eval_args: {mode: uni10}}\nepochs: 3\nwandb_project: café\n",
        '{"epochs": 3, "eval_args": {"mode": "uni10"}, "wandb_project": "caf\\u00e9"}',
    ],
)
def test_files_as_people_save_them_read_like_the_clean_file(models, write, saved):
    expected = {"epochs": 3, "eval_args": {"mode": "uni10"}, "wandb_project": "café"}
    assert Config(models.Pairs, config_file_list=write(saved)) == Config(models.Pairs, config_dict=expected)


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n"])
def test_an_empty_file_sets_nothing(models, write, content):
    assert Config(models.Pairs, config_file_list=[write(content)]) == Config(models.Pairs)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epochs: 1\nseed: 2\nepochs: 3\n", "line 3: epochs is given twice"),
        ("eval_args:\n  mode: full\n  mode: uni5\n", "line 3: mode is given twice"),
        ("eval_args:\n\tmode: full\n", "line 2: .* Indent with spaces"),
        ("load_col:\n  inter: *\n", "line 2: .* quotes"),
        ("epochs:3\n", "space after the colon"),
        ("seed: 1\nepochs:3\nworker: 1\n", "line 2: .* space after the colon"),
        ("topk: &a [*a]\n", "recursive"),
        ("wandb_project: café".encode("latin-1"), "Save it as UTF-8"),
        ("epochs: 3".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(models, write, content, message):
    with pytest.raises(ConfigError, match=f"settings.yaml.*{message}"):
        Config(models.Pairs, config_file_list=[write(content)])


def test_a_missing_file_is_named(models, tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: No such file"):
        Config(models.Pairs, config_file_list=[tmp_path / "absent.yaml"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--topk=[5,", "10]"], "Put quotes around"),
        (["--topk=[5,10"], "topk (in the command line): cannot read [5,10"),
        (["--shuffle", "--seed=1"], "--shuffle needs a value"),
        (["--seed=1", "--seed=2"], "--seed is given twice"),
    ],
)
def test_a_bad_command_line_is_explained(models, words, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Config(models.Pairs, command_line=words)


names = st.text(st.characters(min_codepoint=32, max_codepoint=0x17F, exclude_categories=["Cc"]), min_size=1)


@given(project=names, tokens=st.lists(names), rate=st.floats(0, 1e30), flow=st.booleans())
def test_what_a_yaml_library_writes_is_read_back(models, tmp_path_factory, project, tokens, rate, flow):
    values = {"wandb_project": "x" + project, "val_interval": {"tag": tokens}, "learning_rate": rate}
    file = tmp_path_factory.getbasetemp() / "dumped.yaml"
    file.write_text(yaml.safe_dump(values, default_flow_style=flow))
    config = Config(models.Pairs, config_file_list=[file])
    assert {key: config[key] for key in values} == values


def test_intervals_hold_their_ends_as_written():
    intervals = parse_intervals("[4, inf); (-1,1e0]")
    values = np.array([-1, 0, 1, 2, 4, 1e300, np.nan])
    assert intervals.contains(values).tolist() == [False, True, True, False, True, True, False]
    assert intervals.lowest == -1


def test_intervals_tell_nanoseconds_apart():
    time = 1_700_000_000_000_000_001
    assert parse_intervals(f"[{time},inf)").contains(np.array([time - 1, time])).tolist() == [False, True]


@pytest.mark.parametrize("text", ["5", "[5,inf", "[a,b]", "[3,1]", "(1,1)", "[nan,1]", ""])
def test_a_malformed_or_empty_interval_is_an_error(text):
    with pytest.raises(ConfigError, match="interval"):
        parse_intervals(text)

"""Size, test AUC and step time of DLRM with each kind of table, after one epoch on generated clicks."""

import tempfile
import time
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import median_gap
from benchmarks.workloads import CLICK_ROWS, DLRM_KAGGLE, SEED
from recframe.config import Config
from recframe.data import create_dataset, data_preparation
from recframe.evaluator import Evaluator
from recframe.trainer import Trainer
from recframe.utils import init_seed
from recframe_kernels.memory import size_in_words
from recframe_kernels.tables.base import outer_tables

ENTRIES = [
    {"kind": "dense"},
    {"kind": "int8"},
    {"kind": "int4"},
    {"kind": "tensor_train"},
    {"kind": "tensor_train", "cache": 1000},
    {"kind": "dynamic"},
    {"kind": "dynamic", "min_rows": 10_000, "capacity": 10_000, "eviction": "lfu", "admit_after": 2},
    {"kind": "qr"},
    {"kind": "mixed_dim"},
]


def main(folder: Path) -> None:
    inputs.write_clicks(folder / "clicks" / "clicks.inter", CLICK_ROWS)
    settings = {**DLRM_KAGGLE.settings, "learner": "adam", "learning_rate": 0.001, "train_batch_size": 512}
    settings |= {"data_path": str(folder), "checkpoint_dir": str(folder), "log_tensorboard": False}
    trained = {}
    for entry in ENTRIES:
        config = Config("DLRM", "clicks", config_dict=settings | {"embedding_tables": {"default": entry}})
        train, _, test = data_preparation(config, create_dataset(config))
        init_seed(SEED)
        model, step = config.model_class(config, train.dataset).to(config["device"]), ""
        if entry["kind"].startswith("int"):
            model.load_state_dict(trained["dense"].state_dict())
        else:
            trainer, trained[entry["kind"]] = Trainer(config, model), model
            stamps = [time.perf_counter() for batch in train if trainer.train_step(batch).item()]
            step = f"{median_gap(stamps) * 1000:.1f} ms"
        size = size_in_words(sum(table.nbytes for table in outer_tables(model)))
        name = ", ".join(f"{key}: {value}" for key, value in entry.items())
        print(f"| `{{{name}}}` | {size} | {Evaluator(config).run(model, test)['auc']:.4f} | {step} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

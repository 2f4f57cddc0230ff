"""recframe as `python run_recframe.py` runs it, with nothing imported beforehand."""

import json
from pathlib import Path

from benchmarks.measure import Bench, Measurement
from benchmarks.workloads import SEED, Run
from recframe.cli import run


def whole_run(work: Run, bench: Bench) -> Measurement:
    settings = {"model": work.model, "dataset": work.dataset, "data_path": bench.scratch, "seed": SEED, **work.settings}
    if run([*(f"--{key}={value}" for key, value in settings.items()), "--use_gpu=False", "--result_file=result.json"]):
        raise RuntimeError("The run failed.")
    measurement = bench.result(0, "timed from outside")
    measurement.quality = {work.metric: json.loads(Path("result.json").read_text())["test_result"][work.metric]}
    return measurement

"""Jobs as users start them, and what becomes of them when something breaks."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from recframe.config import Config
from recframe.config.config import local_launch
from recframe.config.errors import ConfigError
from recframe.config.zoo import get_model
from recframe.distributed import JobError, rank
from recframe.distributed.launch import Ranks
from recframe.quick_start import run_recframe
from recframe.testing import ranks
from recframe.trainer.checkpoint import Checkpoint
from recframe_kernels import ShardedTensor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SCRIPT = str(Path(__file__).parents[2] / "run_recframe.py")
WORDS = ["--use_gpu=False", "--log_tensorboard=False", "--sharding=row_wise", "--learning_rate=0.01"]


@pytest.fixture
def settings(quiet, tmp_path):
    own = {"checkpoint_dir": str(tmp_path), "dataset_save_path": f"{quiet['checkpoint_dir']}/cache"}
    return quiet | own | {"use_gpu": False, "sharding": "row_wise", "learning_rate": 0.01, "state": "WARNING"}


def children(pid):
    return [int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def failing_at(call, on_rank, fail):
    class BPR(get_model("BPR")):
        calls = 0

        def calculate_loss(self, interaction):
            self.calls += 1
            if (self.calls, rank()) == (call, on_rank):
                fail()
            return super().calculate_loss(interaction)

    return BPR


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def assert_resumes_as_if_nothing_happened(folder, settings, at_least):
    (run,) = folder.glob("BPR-*")
    assert Checkpoint(run, "last").index["progress"]["step"] >= at_least
    resumed = ranks(3).run(run_recframe, resume=run)[0]
    assert resumed["test_result"] == pytest.approx(run_recframe("BPR", config_dict=settings)["test_result"], abs=1e-3)


def test_an_exception_on_one_rank_ends_the_job_and_is_the_error_raised(settings):
    before = children(os.getpid())
    with pytest.raises(ZeroDivisionError) as raised:
        run_recframe(failing_at(3, 1, lambda: 1 / 0), config_dict=settings, nproc=2)
    assert re.match(r"On rank 1:.*calculate_loss", raised.value.__notes__[0], re.DOTALL)
    assert children(os.getpid()) == before


def test_a_rank_killed_in_a_step_loses_no_checkpoint(settings, tmp_path):
    settings |= {"max_steps": 12, "eval_every_steps": 4}
    with pytest.raises(JobError, match="Rank 1 was killed by SIGKILL"):
        run_recframe(failing_at(7, 1, die), config_dict=settings, nproc=2)
    assert_resumes_as_if_nothing_happened(tmp_path, settings, at_least=4)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_killed_during_a_save_loses_no_checkpoint(settings, tmp_path, victim):
    settings |= {"max_steps": 12, "eval_every_steps": 4}

    def on_rank():
        gather = ShardedTensor.gather

        def gather_or_die(tensor, *args, **kwargs):
            is_halfway = list(tmp_path.glob("*/last")) and list(tmp_path.glob("*/.step-*.draft/model.safetensors"))
            return die() if is_halfway and rank() == victim else gather(tensor, *args, **kwargs)

        ShardedTensor.gather = gather_or_die
        run_recframe("BPR", config_dict=settings)

    with (
        pytest.raises(JobError, match=f"Rank {victim} was killed"),
        Ranks(local_launch(2)) as job,
    ):
        job.run(on_rank)
    assert_resumes_as_if_nothing_happened(tmp_path, settings, at_least=4)


def test_a_stalled_collective_times_out_and_names_the_step(settings):
    ranks(2).run(run_recframe, "BPR", config_dict=settings, max_steps=4)  # so that no kernel is compiled below
    with pytest.raises(JobError, match=r"Rank 0 waited longer than collective_timeout .* after step 3, in epoch 1"):
        run_recframe(failing_at(4, 1, lambda: time.sleep(1000)), config_dict=settings, nproc=2, collective_timeout=8)


def start_endless(folder, *words):
    command = [sys.executable, SCRIPT, *WORDS, "--nproc=2", "--stopping_step=1000", "--epochs=10000", *words]
    process = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, start_new_session=True)
    wait_until(lambda: list(folder.glob("saved/*/last")))
    return process, children(process.pid)


def listening_addresses(pid):
    sockets = {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.is_socket()}
    tables = (path.read_text().splitlines()[1:] for path in Path("/proc/net").glob("tcp*"))
    entries = [line.split() for table in tables for line in table]
    return {entry[1].split(":")[0] for entry in entries if entry[3] == "0A" and f"socket:[{entry[9]}]" in sockets}


def test_two_jobs_share_a_machine_on_loopback_and_end_without_orphans(tmp_path):
    """One gets Ctrl-C, and the other's launcher is killed."""
    folders = [tmp_path / name for name in "ab"]
    (first, first_ranks), (second, second_ranks) = (start_endless(f) for f in folders if not f.mkdir())
    try:
        processes = [first.pid, second.pid, *first_ranks, *second_ranks]
        assert len(processes) == 6 and set().union(*map(listening_addresses, processes)) == {"0100007F"}
        os.killpg(first.pid, signal.SIGINT)
        second.kill()
        log = first.communicate(timeout=60)[1]
        wait_until(lambda: not any(map(is_alive, processes)), seconds=20)
    finally:
        for process in (first, second):
            process.kill()
            process.communicate()
    step, run = re.search(r"Interrupted after step (\d+)\. Go on with --resume=(\S+) --nproc=2", log).groups()
    assert first.returncode == 130 and Checkpoint(run, "last").index["progress"]["step"] == int(step)
    assert log.count("epoch 1 ") == 1 and "Traceback" not in log


def torchrun_node(number, port):
    place = ["--nnodes=2", f"--node_rank={number}", "--master_addr=127.0.0.1", f"--master_port={port}"]
    return ["-m", "torch.distributed.run", *place, "--nproc_per_node=1", SCRIPT]


def recbole_node(number, port):
    return [SCRIPT, "--world_size=3", f"--nproc={1 + number}", f"--group_offset={number}", f"--port={port}"]


@pytest.mark.parametrize("node", [torchrun_node, recbole_node])
def test_two_nodes_with_their_own_folders_train_save_and_resume(settings, tmp_path, node):
    folders = [tmp_path / name for name in "ab"]

    def run_on_both(*words):
        port = free_port()
        nodes = [
            subprocess.Popen([sys.executable, *node(i, port), *WORDS, "--result_file=result.json", *words], cwd=folder)
            for i, folder in enumerate(folders)
        ]
        try:
            assert [each.wait(timeout=180) for each in nodes] == [0, 0]
        finally:
            for each in nodes:
                each.terminate()
        return json.loads((folders[0] / "result.json").read_text())

    for folder in folders:
        folder.mkdir()
    run = Path(run_on_both("--epochs=1")["checkpoint"]).parent
    resumed = run_on_both(f"--resume={run.relative_to(folders[0])}", "--epochs=2")  # a path that node 1 lacks
    expected = run_recframe("BPR", config_dict=settings, epochs=2)
    assert resumed["test_result"] == pytest.approx(expected["test_result"], abs=1e-3)
    assert [path.name for path in (folders[1] / "saved").iterdir()] == ["cache"]


def test_a_script_needs_no_main_guard_and_its_metrics_and_mistakes_come_through(tmp_path):
    (tmp_path / "script.py").write_text(
        """
from recframe.config.errors import ConfigError
from recframe.evaluator import TopkMetric, register_metric
from recframe.quick_start import run_recframe

@register_metric
class Always(TopkMetric):
    def metric_info(self, pos_index, pos_len):
        return pos_index * 0 + 0.5

print(run_recframe("Pop", nproc=2, use_gpu=False, metrics=["Always"], log_tensorboard=False)["test_result"])
try:
    run_recframe("Pop", nproc=2, use_gpu=False, learning_rte=1)
except ConfigError as error:
    print(error)
"""
    )
    shown = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    result, mistake = shown.stdout.splitlines()
    assert result == "{'always@10': 0.5}" and "Did you mean learning_rate?" in mistake


@pytest.mark.parametrize(("gpu_id", "expected"), [("0", [0, 1, 2, 3]), ("2", [2, 3]), ("3,1", [3, 1])])
def test_each_process_gets_a_gpu_of_its_own(monkeypatch, gpu_id, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("WORLD_SIZE", "8")
    for local_rank, index in enumerate(expected):
        monkeypatch.setenv("LOCAL_RANK", str(local_rank))
        assert Config(config_dict={"gpu_id": gpu_id})["device"] == torch.device("cuda", index)
    monkeypatch.setenv("LOCAL_RANK", str(len(expected)))
    with pytest.raises(ConfigError, match="a GPU of its own"):
        Config(config_dict={"gpu_id": gpu_id})

"""Joining the process group, and telling what became of it."""

import atexit
import ipaddress
import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from recframe.config.errors import ConfigError, RecframeError
from recframe.distributed.ranks import rank, world_size


class JobError(RecframeError):
    """A rank has died or stalled, or cannot be reached."""


def join(timeout: float = 600) -> bool:
    """Join the job that `torchrun` describes in the environment, if there is one. Returns whether there is a job.

    A collective that waits for more than `timeout` seconds fails.
    """
    if dist.is_available() and dist.is_initialized():
        if world_size() > 1 and "cpu:" not in dist.get_backend_config():
            raise ConfigError(
                'The process group must carry CPU tensors too: give it the back end "cpu:gloo,cuda:nccl".'
            )
    elif {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys() and int(os.environ["WORLD_SIZE"]) > 1:
        is_alone = os.environ.get("LOCAL_WORLD_SIZE") == os.environ["WORLD_SIZE"]
        start_group(None, timeout, is_alone or is_loopback(os.environ["MASTER_ADDR"]))
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return world_size() > 1


def start_group(store: dist.Store | None, timeout: float, on_loopback: bool) -> None:
    """gloo for CPU tensors, and NCCL for those on a GPU. The environment gives this process's rank."""
    if on_loopback:
        loopback = next(name for _, name in socket.if_nameindex() if re.fullmatch(r"lo\d*", name))
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", loopback)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    place = {name.lower(): int(os.environ[name]) for name in ("RANK", "WORLD_SIZE")}
    with _patient_threads():
        dist.init_process_group(backend, timeout=timedelta(seconds=timeout), store=store, **place)  # type: ignore[arg-type]


@contextmanager
def _patient_threads() -> Iterator[None]:
    """Threads started inside never preempt another when they wake.

    gloo's socket thread would otherwise displace the thread that holds its lock, and then spin for that lock: with
    every core busy, an all-reduce of 2 MB took six times as long.
    """
    if not hasattr(os, "SCHED_BATCH") or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@contextmanager
def naming_stalls(doing: Callable[[], str]) -> Iterator[None]:
    """Turn the error of a failed collective into one that says what the job was doing."""
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, dist.DistError) or "gloo" in str(error).lower()):
            raise
        timed_out = re.search(r"timed? ?out", str(error), re.IGNORECASE)
        what = "waited longer than collective_timeout for" if timed_out else "lost contact with"
        own = os.environ.get("RANK", rank())
        raise JobError(f"Rank {own} {what} the other ranks {doing()}. The cause given: {error}") from error

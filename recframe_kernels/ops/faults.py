"""Bad input that a GPU kernel has masked, raised later so that no step waits for the stream.

A kernel writes here only when it meets a fault, straight into pinned host memory. Looking for one is therefore a plain
read on the host, and works under a CUDA graph too.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from recframe_kernels.ops.layout import Storage, bad_id

BAD_ID, BAD_OFFSETS, BAD_COLUMN = range(3)

# Neither is ever emptied, since kernels and graphs hold the addresses.
_flags: dict[torch.device, np.ndarray] = {}  # nonzero for each kind of fault met; BAD_COLUMN holds the width
_bad_ids: dict[tuple[torch.device, str, int], np.ndarray] = {}  # by table name and rows: an id outside it, or 0


def check_faults() -> None:
    """Wait for the GPU, and raise the error for any bad id, offset or column that its kernels have masked."""
    for device in _flags:
        _wait(device)
        raise_known(device)


def raise_known(device: torch.device) -> None:
    """Raise the error for a fault that has already arrived. This waits for nothing unless there is one."""
    if device not in _flags or not np.count_nonzero(_flags[device]):
        return
    _wait(device)
    records = {key[1:]: record for key, record in _bad_ids.items() if key[0] == device and record[0]}
    error = _error(_flags[device], records)
    for record in (_flags[device], *records.values()):
        record[:] = 0
    raise error


@cache
def flags(device: torch.device) -> Tensor:
    """Where kernels on `device` flag a fault."""
    record = _record(3, device)
    _flags[device] = record.numpy()
    return record


@cache
def bad_id_address(device: torch.device, name: str, rows: int) -> int:
    """Where kernels on `device` leave an id that is outside a table."""
    record = _record(1, device)
    _bad_ids[device, name, rows] = record.numpy()
    return record.data_ptr()


def _error(raised: np.ndarray, records: dict[tuple[str, int], np.ndarray]) -> Exception:
    if raised[BAD_OFFSETS]:
        return ValueError("The offsets must never fall, and must stay within the ids or columns that they divide.")
    if raised[BAD_COLUMN]:
        return IndexError(f"An excluded column is outside the {raised[BAD_COLUMN]} columns of the scores.")
    (name, rows), record = next(iter(records.items()))
    return bad_id(Storage(name, torch.empty(rows, 0)), int(record[0]))


def _record(size: int, device: torch.device) -> Tensor:
    return torch.zeros(size, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda")


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)

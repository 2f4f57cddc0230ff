"""Nested state as JSON and safetensors, so that loading it runs no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

_CHUNK_BYTES = 1 << 28  # a larger tensor is stored as row ranges, a file each


def save_state(folder: Path, name: str, state: Any) -> None:
    """Write `name`.json, which mirrors the state, and the tensors that it refers to."""
    small: dict[str, Tensor] = {}
    chunks = 0

    def encode(value: Any, path: str) -> Any:
        nonlocal chunks
        if isinstance(value, Tensor) and value.layout == torch.strided:
            if value.nbytes <= _CHUNK_BYTES:
                small[key := path if path not in small else f"{path}#{len(small)}"] = _own_copy(value)
                return {"tensor": key}
            files = []
            for rows in value.split(max(1, _CHUNK_BYTES // value[0].nbytes)):
                files.append(f"{name}.{(chunks := chunks + 1)}.safetensors")
                save_file({"rows": rows.detach().cpu().contiguous()}, folder / files[-1])
            return {"chunks": files}
        if isinstance(value, Tensor):
            coo = value.to_sparse_coo().coalesce()
            return {"sparse": encode([coo.indices(), coo.values(), list(coo.shape)], path)}
        if isinstance(value, np.ndarray):
            return {"array": encode(torch.from_numpy(np.array(value)), path)}
        if hasattr(value, "tocsr"):
            csr = value.tocsr()
            return {"csr": encode([csr.data, csr.indices, csr.indptr, list(csr.shape), value.format], path)}
        if isinstance(value, Mapping):
            return {"dict": [[key, encode(entry, f"{path}/{key}".lstrip("/"))] for key, entry in value.items()]}
        if isinstance(value, list | tuple):
            entries = [encode(entry, f"{path}/{i}") for i, entry in enumerate(value)]
            return {"tuple": entries} if isinstance(value, tuple) else entries
        if value is None or isinstance(value, str | int | float | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        raise TypeError(f"A checkpoint holds tensors, arrays and plain values, but {path} is a {type(value).__name__}.")

    (folder / f"{name}.json").write_text(json.dumps(encode(state, "")), "utf-8")
    save_file(small, folder / f"{name}.safetensors")


def load_state(folder: Path, name: str) -> Any:
    small = load_file(folder / f"{name}.safetensors")

    def decode(node: Any) -> Any:
        match node:
            case list():
                return [decode(entry) for entry in node]
            case {"tensor": key}:
                return small[key]
            case {"chunks": files}:
                return torch.cat([load_file(folder / Path(file).name)["rows"] for file in files])
            case {"sparse": parts}:
                return torch.sparse_coo_tensor(*decode(parts), check_invariants=True)
            case {"array": tensor}:
                return decode(tensor).numpy()
            case {"csr": parts}:
                from scipy.sparse import csr_matrix

                *arrays, shape, form = decode(parts)
                return csr_matrix(tuple(arrays), shape).asformat(form)
            case {"dict": pairs}:
                return {key: decode(entry) for key, entry in pairs}
            case {"tuple": entries}:
                return tuple(decode(entries))
        return node

    return decode(json.loads((folder / f"{name}.json").read_text("utf-8")))


def _own_copy(tensor: Tensor) -> Tensor:
    """safetensors refuses tensors that share memory, as tied weights do."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)

"""The global random generators, which dropout and users' models draw from."""

import random
from typing import Any

import numpy as np
import torch


def init_seed(seed: int, reproducibility: bool = True) -> None:
    """Seed Python, numpy and torch. `reproducibility` also keeps cuDNN to deterministic algorithms, chosen untimed."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = not reproducibility, reproducibility


def reseed(seed: int, device: torch.device) -> None:
    """The same for one device, quickly enough to do at every step."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def get_random_state(device: torch.device) -> dict[str, Any]:
    version, words, gaussian = random.getstate()
    return {
        "python": (version, torch.tensor(words), gaussian),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    version, words, gaussian = state["python"]
    random.setstate((version, tuple(words.tolist()), gaussian))
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].clone())
    if device.type == "cuda" and state["cuda"] is not None:
        torch.cuda.set_rng_state(state["cuda"].clone(), device)

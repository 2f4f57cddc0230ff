"""Values that follow from the settings and from the machine."""

from pathlib import Path
from typing import Any

from recframe.config.bundled import DEMO
from recframe.config.errors import ConfigError


def derive(values: dict[str, Any]) -> dict[str, Any]:
    modes = values["eval_args"]["mode"]
    return {
        "device": _device(values["use_gpu"], values["gpu_id"]),
        "data_path": str(_data_folder(values["data_path"], values["dataset"])),
        "local_rank": 0,
        "single_spec": True,
        "valid_neg_sample_args": _sampled_candidates(modes["valid"]),
        "test_neg_sample_args": _sampled_candidates(modes["test"]),
    }


def _device(use_gpu: bool, gpu_id: str) -> Any:
    import torch

    if not (use_gpu and gpu_id and torch.cuda.is_available()):
        return torch.device("cpu")
    index, visible = int(gpu_id.split(",")[0]), torch.cuda.device_count()
    if index >= visible:
        raise ConfigError(
            f"gpu_id is {index}, but the last visible GPU is {visible - 1}. "
            "It counts from 0 among the GPUs that CUDA_VISIBLE_DEVICES leaves visible."
        )
    return torch.device("cuda", index)


def _data_folder(data_path: str, dataset: str) -> Path:
    folder = Path(data_path, dataset)
    return DEMO if dataset == DEMO.name and not folder.is_dir() else folder


def _sampled_candidates(mode: str) -> dict[str, Any] | None:
    distribution = {"uni": "uniform", "pop": "popularity"}.get(mode[:3])
    return {"distribution": distribution, "sample_num": int(mode[3:])} if distribution else None

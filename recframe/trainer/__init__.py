"""The one training loop, with its steps, checkpoints and reports."""

from recframe.trainer.trainer import Trainer, get_trainer

__all__ = ["Trainer", "get_trainer"]

"""Jobs of several processes: starting them, talking between them, and computing over a batch that they share."""

from recframe.distributed.batch import all_rows, batch_mean, batch_sum
from recframe.distributed.job import JobError, join
from recframe.distributed.ranks import rank, world_size

__all__ = ["JobError", "all_rows", "batch_mean", "batch_sum", "join", "rank", "world_size"]

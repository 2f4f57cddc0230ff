"""How many processes share a run, and how they share its tables."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from recframe.config.schema.types import Name
from recframe.config.settings import Settings

Scheme = Literal["auto", "replicated", "table_wise", "row_wise", "column_wise"]


class Launch(Settings):
    """These belong to one start of a run, so checkpoints leave them out."""

    nproc: int = Field(ge=1, description="Processes to start on this machine, each with a GPU if there are any.")
    world_size: int = Field(description="Processes on all machines together. -1 means `nproc`.")
    group_offset: int = Field(ge=0, description="The rank of this machine's first process.")
    ip: Name = Field(description="With several machines, the address of the one with rank 0.")
    port: int = Field(gt=0, lt=65536, description="With several machines, a free port on that one.")
    collective_timeout: float = Field(
        gt=0, description="Seconds that a rank waits for the others before the job fails."
    )

    @property
    def ranks(self) -> int:
        return self.nproc if self.world_size == -1 else self.world_size

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.group_offset + self.nproc > self.ranks:
            raise ValueError(f"world_size must be at least group_offset + nproc, {self.group_offset + self.nproc}")
        return self


class Sharding(Settings):
    sharding: dict[str, Scheme] = Field(
        description="Where tables lie among several processes: one choice for all, or choices by field name beside "
        "a `default`."
    )
    table_memory: float | None = Field(
        gt=0, description="GiB that a process has for tables and their optimizer state. None: 80% of its share."
    )
    exchange_dtype: Literal["float32", "bfloat16", "float16"] = Field(
        description="The precision in which rows travel between processes. Under `float16`, gradients go as bfloat16."
    )

    @field_validator("sharding", mode="before")
    @classmethod
    def _has_default(cls, value: Any) -> Any:
        return {"default": "auto"} | value if isinstance(value, dict) else {"default": value}

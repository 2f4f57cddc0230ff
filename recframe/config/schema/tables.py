"""How tables store their rows."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_serializer, model_validator

from recframe.config.settings import Settings

OPTIONS = {
    "dense": (),
    "tensor_train": ("ranks", "cores", "cache"),
    "dynamic": ("capacity", "eviction", "admit_after", "cache"),
    "qr": ("collisions", "combine"),
    "mixed_dim": ("dim", "alpha"),
    "int8": (),
    "int4": (),
}
QUANTIZED = ("int8", "int4")
_OF_ANY_KIND, _PICKS = ("kind", "dtype"), ("min_rows", "largest")


class Table(Settings):
    kind: Literal["dense", "tensor_train", "dynamic", "qr", "mixed_dim", "int8", "int4"] = Field(
        description="How the table stores its rows. `int8` and `int4` come from `recframe quantize`."
    )
    dtype: Literal["float32", "bfloat16", "float16"] = Field(description="The precision of its weights.")
    min_rows: PositiveInt | None = Field(
        None, description="Only tables with this many rows get the kind; others stay dense."
    )
    largest: PositiveInt | None = Field(None, description="Only the tables of so many largest fields get the kind.")
    ranks: PositiveInt | list[PositiveInt] | None = Field(
        None, description="`tensor_train`: the rank between all cores, or between each two. None: 16."
    )
    cores: int | None = Field(None, ge=2, le=4, description="`tensor_train`: the number of cores. None: 3.")
    cache: PositiveInt | None = Field(
        None,
        description="`tensor_train`: the most read ids that also get a row of their own. "
        "`dynamic`: the rows on the device, with all others on the host.",
    )
    capacity: PositiveInt | None = Field(
        None, description="`dynamic`: the most ids with a row. None: all of the field's."
    )
    eviction: Literal["lru", "lfu", "step", "none"] | None = Field(
        None, description="`dynamic`: who makes room in a full table. None: `lru`."
    )
    admit_after: PositiveInt | None = Field(
        None, description="`dynamic`: the reads that an id needs to get a row. None: 1."
    )
    collisions: int | None = Field(None, ge=2, description="`qr`: the ids that share a quotient's row. None: 4.")
    combine: Literal["mult", "add", "concat"] | None = Field(
        None, description="`qr`: how the two rows join. None: `mult`."
    )
    dim: PositiveInt | None = Field(
        None, description="`mixed_dim`: the narrow dimension. None: by the rows and `alpha`."
    )
    alpha: float | None = Field(
        None, ge=0, description="`mixed_dim`: how fast the dimension falls with the rows. None: 0.3."
    )

    @model_validator(mode="after")
    def _options_fit_the_kind(self) -> Self:
        for name in self.model_dump().keys() - {*_OF_ANY_KIND, *_PICKS, *OPTIONS[self.kind]}:
            kinds = " or ".join(kind for kind, options in OPTIONS.items() if name in options)
            raise ValueError(f"{name} is for the kind {kinds}, not {self.kind}")
        if isinstance(self.ranks, list) and not (
            1 <= len(self.ranks) <= 3 and self.cores in (None, len(self.ranks) + 1)
        ):
            raise ValueError("a tensor train has 2 to 4 cores, and a list of ranks has one fewer")
        return self

    @model_serializer(mode="wrap")
    def _only_what_is_set(self, serialize: Any) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if value is not None}


class Tables(Settings):
    embedding_tables: dict[str, Table] = Field(
        description="The tables' storage: a `default` entry, and entries by field name that override parts of it."
    )
    embedding_backend: Literal["recframe", "fbgemm"] = Field(description="Whose kernels train dense rows.")

    @field_validator("embedding_tables", mode="before")
    @classmethod
    def _inherit_default(cls, tables: Any) -> Any:
        """An entry of another kind takes only the default's precision."""
        if not (isinstance(tables, dict) and all(isinstance(entry, dict) for entry in tables.values())):
            raise ValueError("write an entry per table, such as {default: {dtype: bfloat16}}")
        default = tables.get("default", {})
        same = {key: value for key, value in default.items() if key not in _PICKS}
        other = {key: value for key, value in default.items() if key in _OF_ANY_KIND}
        return {
            name: (same if entry.get("kind", default.get("kind")) == default.get("kind") else other) | entry
            for name, entry in tables.items()
        }

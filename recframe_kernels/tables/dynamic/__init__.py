"""Tables that take any 64-bit key: a map from keys to slots in front of a dense table."""

from recframe_kernels.tables.dynamic.table import Dump, Dynamic, DynamicTable

__all__ = ["Dump", "Dynamic", "DynamicTable"]

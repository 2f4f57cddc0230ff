"""Embedding tables with deterministic sparse optimizers, on numba and Triton kernels."""

from recframe_kernels.jagged import JaggedTensor, KeyedJaggedTensor, KeyedTensor
from recframe_kernels.ops.backend import backend_for, use_backend
from recframe_kernels.ops.faults import check_faults
from recframe_kernels.ops.topk import masked_topk
from recframe_kernels.optim.optimizer import TableOptimizer
from recframe_kernels.sharding.api import shard, specs_of, uneven_reads
from recframe_kernels.sharding.planner import Plan, PlanError, TableSpec, plan_sharding
from recframe_kernels.sharding.tensor import ShardedTensor
from recframe_kernels.tables.collections import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
)
from recframe_kernels.tables.dense import DenseTable
from recframe_kernels.tables.init import Normal, Uniform
from recframe_kernels.tables.products import row_products

__all__ = [
    "DenseTable",
    "EmbeddingBagCollection",
    "EmbeddingBagConfig",
    "EmbeddingCollection",
    "EmbeddingConfig",
    "JaggedTensor",
    "KeyedJaggedTensor",
    "KeyedTensor",
    "Normal",
    "Plan",
    "PlanError",
    "ShardedTensor",
    "TableOptimizer",
    "TableSpec",
    "Uniform",
    "backend_for",
    "check_faults",
    "masked_topk",
    "plan_sharding",
    "row_products",
    "shard",
    "specs_of",
    "uneven_reads",
    "use_backend",
]

"""FBGEMM's table-batched embeddings, with no bounds check."""

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode, EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import IntNBitTableBatchedEmbeddingBagsCodegen
from fbgemm_gpu.split_table_batched_embeddings_ops_training import ComputeDevice, SplitTableBatchedEmbeddingBagsCodegen

from benchmarks import generate, quality
from benchmarks.measure import Bench, Measurement
from benchmarks.workloads import Tables


def table_step(work: Tables, bench: Bench) -> Measurement:
    bench.set_imports_aside()
    row, ids, gradient = map(torch.from_numpy, generate.table_inputs(work))
    tables = SplitTableBatchedEmbeddingBagsCodegen(
        [(work.rows, work.dim, EmbeddingLocation.HOST, ComputeDevice.CPU)] * work.count,
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=work.learning_rate,
        eps=work.eps,
        bounds_check_mode=BoundsCheckMode.NONE,
    )
    for weight in tables.split_embedding_weights():
        weight.copy_(row)
    batches, gradient = ids.flatten(1), gradient.flatten(1)
    offsets = torch.arange(0, batches.shape[1] + 1, work.ids_per_bag)
    measurement = bench.time_steps(lambda batch: tables(batch, offsets).backward(gradient), batches, work.passes)
    measurement.quality = quality.output_rms(tables(batches[-1], offsets).detach().numpy())
    return measurement


def quantized_lookup(work: Tables, bench: Bench) -> Measurement:
    bench.set_imports_aside()
    row, ids, _ = map(torch.from_numpy, generate.table_inputs(work))
    spec = "", work.rows, work.dim, SparseType(f"int{work.bits}"), EmbeddingLocation.HOST
    tables = IntNBitTableBatchedEmbeddingBagsCodegen([spec] * work.count, device="cpu", output_dtype=SparseType.FP32)
    tables.initialize_weights()
    packed = torch.ops.fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(row[None], work.bits)
    for codes, factors in tables.split_embedding_weights():
        codes.copy_(packed[:, :-4])
        factors.copy_(packed[:, -4:])
    batches = ids.flatten(1).int()
    offsets = torch.arange(0, batches.shape[1] + 1, work.ids_per_bag, dtype=torch.int32)
    measurement = bench.time_steps(lambda batch: tables(batch, offsets), batches, work.passes)
    measurement.quality = quality.output_rms(tables(batches[-1], offsets).numpy())
    return measurement

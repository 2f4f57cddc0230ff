import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from recframe.testing import ranks
from recframe_kernels import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    KeyedJaggedTensor,
    Quantized,
    shard,
    use_backend,
)
from recframe_kernels.ops.quantized import quantize

UNPACK = {8: torch.ops.quantized.embedding_bag_byte_unpack, 4: torch.ops.quantized.embedding_bag_4bit_unpack}


def weights(rows, dim):
    weight = torch.randn(rows, dim, generator=torch.Generator().manual_seed(dim))
    weight[1] = 0.25
    return weight


def quantized(weight, bits, pooling="sum"):
    shape = {"num_embeddings": len(weight), "embedding_dim": weight.shape[1]}
    tables = EmbeddingBagCollection([EmbeddingBagConfig(name="t", kind=Quantized(bits), pooling=pooling, **shape)])
    tables.load_state_dict({"embedding_bags.t.weight": weight})
    return tables


def test_the_bytes_are_fbgemms():
    pytest.importorskip("fbgemm_gpu")
    weight = weights(200, 24)
    assert torch.equal(quantize(weight, 8), torch.ops.fbgemm.FloatToFused8BitRowwiseQuantized(weight))
    assert torch.equal(quantize(weight, 4), torch.ops.fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(weight, 4))


@settings(max_examples=40)
@given(
    st.sampled_from([8, 4]),
    st.integers(3, 200),
    st.sampled_from(["sum", "mean"]),
    st.booleans(),
    st.lists(st.integers(0, 5), max_size=9),
)
def test_pooling_matches_torchs_own_unpacking(bits, dim, pooling, weighted, lengths):
    weight, lengths = weights(20, dim), torch.tensor(lengths).long()
    tables, ids = quantized(weight, bits, pooling), torch.arange(int(lengths.sum())) * 7 % 20
    batch = KeyedJaggedTensor(["t"], ids, (ids / 10 - 1) if weighted else None, lengths)
    rows = UNPACK[bits](tables.embedding_bags["t"].codes)[:, :dim]
    steps = (weight.amax(1) - weight.amin(1))[:, None] / (2**bits - 1)
    assert ((rows - weight).abs() <= steps / 2 + 2e-3 * (bits == 4) + 1e-6).all()
    expected = F.embedding_bag(
        ids,
        rows,
        batch.offsets(),
        None,
        mode="sum",
        per_sample_weights=batch.weights_or_none(),
        include_last_offset=True,
    )
    for backend in ("cpu", "reference"):
        with use_backend(backend):
            assert_close(
                tables(batch)["t"], expected / lengths.clamp(min=1)[:, None] if pooling == "mean" else expected
            )
            assert_close(tables.embedding_bags["t"].rows(), rows)


def test_bad_ids_and_rows_are_named_and_narrow_tables_stay_dense():
    with pytest.raises(IndexError, match="Id 20 is outside table 't'"):
        quantized(weights(20, 8), 8).embedding_bags["t"](torch.tensor([20]))
    with pytest.raises(ValueError, match=r"not finite in torch\.float16"):
        quantized(weights(20, 8) * 1e6, 4)
    assert Quantized(8).build("t", 100, 2).is_dense


def test_every_rank_reads_all_of_it():
    def on_rank():
        table = shard(quantized(weights(20, 8), 8), "row_wise").embedding_bags["t"]
        return table.rows(0, 5 * torch.distributed.get_rank())

    assert_close(ranks(2).run(on_rank), [torch.empty(0, 8), weights(20, 8)[:5]], rtol=0, atol=0.02)

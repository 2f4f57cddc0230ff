import pytest
import torch
from torch import tensor

from recframe_kernels import JaggedTensor, KeyedJaggedTensor


def lists(jagged):
    return [part.tolist() for part in jagged.to_dense()]


@pytest.fixture
def batch():
    return KeyedJaggedTensor(
        ["a", "b"], tensor([1, 2, 3, 4]), tensor([0.1, 0.2, 0.3, 0.4]), lengths=tensor([2, 0, 1, 1])
    )


def test_lists_are_laid_out_key_by_key(batch):
    assert (lists(batch["a"]), lists(batch["b"])) == ([[1, 2], []], [[3], [4]])
    assert batch["b"].weights().tolist() == pytest.approx([0.3, 0.4])
    assert (batch.stride(), batch.offsets().tolist(), batch.offset_per_key()) == (2, [0, 2, 2, 3, 4], [0, 2, 4])


def test_permuting_and_joining_keep_each_keys_lists(batch):
    swapped = batch.permute([1, 0]).to("cpu")
    assert (swapped.keys(), swapped.values().tolist()) == (["b", "a"], [3, 4, 1, 2])
    assert KeyedJaggedTensor.from_jt_dict(batch.to_dict()).lengths().tolist() == [2, 0, 1, 1]


def test_padding_is_on_the_right_and_cuts_long_lists():
    jagged = JaggedTensor(tensor([1, 2, 3, 4]), offsets=tensor([0, 3, 3, 4], dtype=torch.int32))
    assert jagged.to_padded_dense().tolist() == [[1, 2, 3], [0, 0, 0], [4, 0, 0]]
    assert jagged.to_padded_dense(2, padding_value=-1).tolist() == [[1, 2], [-1, -1], [4, -1]]


@pytest.mark.parametrize(
    ("keys", "bounds", "message"),
    [
        (["a"], {"offsets": tensor([0, 2])}, "final end"),
        (["a"], {"lengths": tensor([2, 3])}, "add up to 5, but there are 4"),
        (["a"], {"lengths": tensor([5, -1])}, "negative"),
        (["a"], {"offsets": tensor([1, 4])}, "start at 0"),
        (["a"], {"lengths": tensor([1, 3]), "offsets": tensor([0, 2, 4])}, "different lists"),
        (["a"], {}, "Give `lengths` or `offsets`"),
        (["a"], {"lengths": tensor([4]), "weights": torch.ones(3)}, "as many weights"),
        (["a", "b"], {"lengths": tensor([2, 1, 1])}, "3 lists cannot be shared"),
        (["a", "a"], {"lengths": tensor([2, 2])}, "distinct"),
    ],
)
def test_bounds_that_do_not_fit_the_values_are_refused(keys, bounds, message):
    with pytest.raises(ValueError, match=message):
        KeyedJaggedTensor(keys, tensor([1, 2, 3, 4]), **bounds)

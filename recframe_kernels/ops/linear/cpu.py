from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from recframe_kernels.ops.linear import reference

_LEAST_WORK = 1 << 22  # multiplications, below which oneDNN's set-up costs more than it saves


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    if x.numel() * len(weight) < _LEAST_WORK or not torch.backends.mkldnn.is_available():
        return reference.linear(x, weight, bias, relu)
    return _Linear.apply(x, weight, bias, relu)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """x @ weight.T. oneDNN copies an `x` that is not contiguous, but reads a transposed `weight` as it lies."""
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if relu else "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        out = _product(x, weight, bias, relu)
        ctx.save_for_backward(x, weight, out if relu else None)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, activated = ctx.saved_tensors
        if activated is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, activated, 0)
        x_gradient = _product(gradient, weight.T) if ctx.needs_input_grad[0] else None
        # As a 1 x 1 convolution over an image of one column, the weight's gradient needs neither factor transposed.
        images = (part.reshape(1, -1, 1, part.shape[-1]).permute(0, 3, 1, 2) for part in (gradient, x))
        wanted = [False, True, ctx.needs_input_grad[2]]
        _, weight_gradient, bias_gradient = torch.ops.aten.convolution_backward(
            *images, weight[:, :, None, None], [len(weight)], [1, 1], [0, 0], [1, 1], False, [0, 0], 1, wanted
        )
        return x_gradient, weight_gradient.view(weight.shape), bias_gradient if wanted[2] else None, None

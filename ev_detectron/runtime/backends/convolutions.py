"""Faster float32 convolutions on a CPU. They match `F.conv2d` up to rounding."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from . import winograd

Size = int | str | Sequence[int]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """`F.conv2d`, by the fastest algorithm for the operands' shapes."""
    if groups == 1 and input.dim() == 4 and input.numel() and in_cpu_float32(input, weight):
        step, margin, gap = map(_same_both_ways, (stride, padding, dilation))
        if weight.shape[2:] == (3, 3) and step == 1 and margin and margin == gap:
            return _Conv3x3.apply(input, weight, bias, margin)
        # oneDNN's gradient of the weights takes three times as long as a matrix product's.
        if weight.shape[2:] == (1, 1) and step and margin == 0 and has_gradient(weight):
            pixels = input.permute(0, 2, 3, 1)[:, ::step, ::step]
            return _AsMap.apply(
                F.linear(pixels.flatten(0, 2), weight.flatten(1), bias), pixels.shape
            )
    return F.conv2d(input, weight, bias, stride, padding, dilation, groups)  # type: ignore[arg-type]


def in_cpu_float32(*operands: Tensor) -> bool:
    """Whether an operation on these tensors runs on the CPU, in float32."""
    plain = all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in operands)
    return plain and not torch.is_autocast_enabled("cpu")


def has_gradient(*operands: Tensor) -> bool:
    """Whether autograd records an operation on these tensors."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in operands)


def _same_both_ways(size: Size) -> int | None:
    if isinstance(size, int):
        return size
    return size[0] if not isinstance(size, str) and size[0] == size[-1] else None


class _AsMap(torch.autograd.Function):
    """From (pixels, channels) to a map. A change in place to a view would copy its gradient."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor, shape: torch.Size) -> Tensor:
        return pixels.view(*shape[:3], -1).permute(0, 3, 1, 2).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.permute(0, 2, 3, 1).flatten(0, 2), None


class _Conv3x3(torch.autograd.Function):
    """With a stride of 1, and the padding that keeps the size."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.dilation = dilation
        if dilation == 1 and winograd.is_faster(x, weight):
            # Autograd allows no change in place to a view, and a ReLU may follow.
            return winograd.convolve(x, weight, bias).detach()
        return F.conv2d(x, weight, bias, 1, dilation, dilation)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), gap = ctx.saved_tensors, ctx.dilation
        grad_x, grad_weight, grad_bias = None, None, None
        # Our kernels write in place, so a gradient of these gradients needs PyTorch's.
        is_recorded = torch.is_grad_enabled()
        by_winograd = gap == 1 and not is_recorded and winograd.is_faster(x, weight)
        if ctx.needs_input_grad[0] and by_winograd:
            grad_x = winograd.convolve(gradient, weight.transpose(0, 1).flip(2, 3))
        elif ctx.needs_input_grad[0]:
            grad_x = F.conv_transpose2d(gradient, weight, padding=gap, dilation=gap)
        if ctx.needs_input_grad[1] and is_recorded:
            grad_weight = conv2d_weight(x, weight.shape, gradient, 1, gap, gap)
        elif ctx.needs_input_grad[1]:
            grad_weight = (
                winograd.weight_gradient(x, gradient) if by_winograd else _by_tap(x, gradient, gap)
            )
        if ctx.needs_input_grad[2]:
            grad_bias = gradient.sum(dim=(0, 2, 3))
        return grad_x, grad_weight, grad_bias, None


def _by_tap(x: Tensor, gradient: Tensor, dilation: int) -> Tensor:
    """The gradient of the weights: for each tap, a product over the pixels where it is inside."""
    x, gradient = x.permute(0, 2, 3, 1), gradient.permute(0, 2, 3, 1)
    spans = [slice(-dilation), slice(None), slice(dilation, None)]
    taps = x.new_empty(9, gradient.shape[3], x.shape[3])
    for tap, (row, column) in zip(taps, product(range(3), repeat=2), strict=True):
        read = x[:, spans[row], spans[column]].flatten(0, 2)
        torch.mm(gradient[:, spans[2 - row], spans[2 - column]].flatten(0, 2).T, read, out=tap)
    return taps.permute(1, 2, 0).contiguous().unflatten(2, (3, 3))

"""Routes PyTorch's operators to our CPU kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.layers import Conv2d
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .convolutions import conv2d, has_gradient, in_cpu_float32
from .fused_resnet import is_plain_norm, norm_affine
from .roi_align import roi_align


def with_cpu_kernels(
    function: Callable[..., Any], modules: Sequence[nn.Module], *inputs: Any
) -> Any:
    """`function(*inputs)`, with our convolutions and ROIAlign. `modules` are those it uses."""
    with _CpuKernels(modules):
        return function(*inputs)


class _CpuKernels(TorchFunctionMode):
    """Replaces operators in this thread only, without changing the model."""

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        super().__init__()
        convs = (conv for module in modules for conv in module.modules() if type(conv) is Conv2d)
        # Nothing else sees the result of these, so their norm and ReLU may overwrite it.
        self._chained = {
            conv.weight for conv in convs if is_plain_norm(conv.norm) and conv.activation is F.relu
        }
        self._fresh: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.conv2d:
            result = conv2d(*args, **kwargs)
            chained = len(args) > 1 and args[1] in self._chained and not torch.is_grad_enabled()
            self._fresh = result if chained and in_cpu_float32(result) else None
            return result
        if func is F.batch_norm and args[0] is self._fresh:
            return _normalized_in_place(*args, **kwargs)
        if func is F.relu and args[0] is self._fresh:
            self._fresh = None
            return F.relu_(*args)
        if func is torch.ops.torchvision.roi_align and len(args[1]):
            func = (
                roi_align if args[0].dtype == torch.float32 and not has_gradient(args[0]) else func
            )
        return func(*args, **kwargs)


def _normalized_in_place(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float, **_: Any
) -> Tensor:
    scale, shift = norm_affine(mean, variance, weight, bias, eps)
    return torch.addcmul(shift[:, None, None], x, scale[:, None, None], out=x)

"""Routes PyTorch's operators to our CPU kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .convolutions import conv2d, has_gradient
from .roi_align import roi_align


def with_cpu_kernels(function: Callable[..., Any], *inputs: Any) -> Any:
    """`function(*inputs)`, with our convolutions and ROIAlign."""
    with _CpuKernels():
        return function(*inputs)


class _CpuKernels(TorchFunctionMode):
    """Replaces operators in this thread only, without changing the model."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.conv2d:
            func = conv2d
        elif func is torch.ops.torchvision.roi_align and len(args[1]):
            is_plain = args[0].dtype == torch.float32 and not has_gradient(args[0])
            func = roi_align if is_plain else func
        return func(*args, **(kwargs or {}))

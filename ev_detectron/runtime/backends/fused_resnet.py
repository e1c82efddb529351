"""Detectron2's ResNet blocks for inference, with each norm folded into its convolution.

The folding is done at each call. So it is never stale, and gradients pass through it.
"""

from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d, NaiveSyncBatchNorm
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, BottleneckBlock
from detectron2.projects.deeplab.resnet import DeepLabStem
from torch import Tensor, nn
from torch.nn import functional as F

from .convolutions import conv2d, has_gradient, in_cpu_float32

_BATCH_NORMS = (NaiveSyncBatchNorm, nn.BatchNorm2d, nn.SyncBatchNorm)
_BLOCKS = (BasicBlock, BottleneckBlock)
_STEMS = (BasicStem, DeepLabStem)


def run_fused(part: Any, x: Tensor) -> Tensor:
    """What a ResNet's stem or stage computes from an (N, C, H, W) map, in eval mode."""
    if not all(map(_can_fuse, part.modules())):
        return part(x)
    if torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))
    x = x.contiguous(memory_format=torch.channels_last)
    if not isinstance(part, nn.Sequential):
        for conv in _main_path(part):
            x = _convolve(conv, x).relu_()
        return F.max_pool2d(x, kernel_size=3, stride=2, padding=1)
    for index, block in enumerate(part):
        # The stage's input is a value that others read.
        x = _block(block, x, overwrite=index > 0)
    return x


def _can_fuse(module: nn.Module) -> bool:
    """Whether its `forward` is the stock one. A subclass or a hook may change that."""
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return False
    if type(module) is Conv2d:
        return module.activation is None and module.norm is not None
    return type(module) in (*_STEMS, *_BLOCKS, nn.Sequential) or is_plain_norm(module)


def is_plain_norm(module: Any) -> bool:
    """Whether it only scales and shifts each channel, in eval mode."""
    batch_norm = type(module) in _BATCH_NORMS and module.affine and module.track_running_stats
    return batch_norm or type(module) is FrozenBatchNorm2d


def _main_path(block: nn.Module) -> list[Conv2d]:
    return [conv for name, conv in block.named_children() if name != "shortcut"]


def _block(block: Any, x: Tensor, *, overwrite: bool) -> Tensor:
    *inner, last = _main_path(block)
    y = x
    for conv in inner:
        y = _convolve(conv, y).relu_()
    if block.shortcut is not None:
        x, overwrite = _convolve(block.shortcut, x), True
    if overwrite and last.kernel_size == (1, 1) and _may_overwrite(x, y, *last.parameters()):
        # Fresh memory for the widest map of each block would cost as much as its product.
        scale, shift = _affine(last)
        pixels = x.permute(0, 2, 3, 1).view(-1, len(scale))
        pixels.addmm_(y.permute(0, 2, 3, 1).flatten(0, 2), last.weight.flatten(1).T * scale)
        pixels.add_(shift).relu_()
        return x
    return _convolve(last, y).add_(x).relu_()


def _convolve(conv: Conv2d, x: Tensor) -> Tensor:
    scale, shift = _affine(conv)
    geometry = conv.stride, conv.padding, conv.dilation, conv.groups
    # The scale goes on the weights or on the map, whichever is smaller.
    if x.shape[2:].numel() < conv.weight[0].numel() and _may_overwrite(
        x, conv.weight, scale, shift
    ):
        y = conv2d(x, conv.weight, None, *geometry)
        return torch.addcmul(shift[:, None, None], y, scale[:, None, None], out=y)
    return conv2d(x, conv.weight * scale[:, None, None, None], shift, *geometry)


def _may_overwrite(*operands: Tensor) -> bool:
    """Whether an operation on these may write in place: CPU float32, with no gradient."""
    return in_cpu_float32(*operands) and not has_gradient(*operands)


def _affine(conv: Conv2d) -> tuple[Tensor, Tensor]:
    """What its bias and norm do to each channel: a scale, and then a shift."""
    norm = conv.norm
    mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
    return norm_affine(mean, norm.running_var, norm.weight, norm.bias, norm.eps)


def norm_affine(
    mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """A batch norm in eval mode, as a scale and a shift for each channel."""
    scale = weight * (variance + eps).rsqrt()
    return scale, bias - mean * scale

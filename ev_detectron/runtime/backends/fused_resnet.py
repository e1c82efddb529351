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

from .convolutions import conv2d, in_cpu_float32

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
    for block in part:
        x = _block(block, x)
    return x


def _can_fuse(module: nn.Module) -> bool:
    """Whether its `forward` is the stock one. A subclass or a hook may change that."""
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return False
    if type(module) is Conv2d:
        return module.activation is None and module.norm is not None
    return type(module) in (*_STEMS, *_BLOCKS, nn.Sequential) or _is_plain_norm(module)


def _is_plain_norm(module: Any) -> bool:
    """Whether it only scales and shifts each channel, in eval mode."""
    batch_norm = type(module) in _BATCH_NORMS and module.affine and module.track_running_stats
    return batch_norm or type(module) is FrozenBatchNorm2d


def _main_path(block: nn.Module) -> list[Conv2d]:
    return [conv for name, conv in block.named_children() if name != "shortcut"]


def _block(block: Any, x: Tensor) -> Tensor:
    *inner, last = _main_path(block)
    y = x
    for conv in inner:
        y = _convolve(conv, y).relu_()
    shortcut = x if block.shortcut is None else _convolve(block.shortcut, x)
    return _convolve(last, y).add_(shortcut).relu_()


def _convolve(conv: Conv2d, x: Tensor) -> Tensor:
    norm, geometry = conv.norm, (conv.stride, conv.padding, conv.dilation, conv.groups)
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
    shift = norm.bias - mean * scale
    # The scale goes on the weights or on the map, whichever is smaller.
    if x.shape[2:].numel() < conv.weight[0].numel() and in_cpu_float32(x, conv.weight):
        y = conv2d(x, conv.weight, None, *geometry)
        return torch.addcmul(shift[:, None, None], y, scale[:, None, None])
    return conv2d(x, conv.weight * scale[:, None, None, None], shift, *geometry)

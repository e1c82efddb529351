"""The kinds of network from an image to a domain. Each is an encoder and a decoder.

An encoder takes the pixels at the output's size and then the backbone's maps. It returns a list of
maps, of which the first has the output's size.
"""

import math
from collections.abc import Sequence

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from .unet import conv_block, norm_and_activation, resized

_BLIND_GUESS_SIDE = 16


class TrunkEncoder(nn.Module):
    """Sums a backbone's maps at the finest one's size, and mixes in the whole image's mean."""

    def __init__(self, shapes: Sequence[ShapeSpec], channels: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout2d(dropout)
        self.project = nn.ModuleList(nn.Conv2d(shape.channels, channels, 1) for shape in shapes)
        self.activate = norm_and_activation(channels)
        self.context = nn.Conv2d(channels, channels, 1)
        self.blocks = nn.ModuleList(conv_block(channels, channels) for _ in range(2))

    def forward(self, pixels: Tensor, *features: Tensor) -> list[Tensor]:
        """The (N, 3, H, W) pixels, and one (N, channels, h, w) map of all `features`."""
        size = max(feature.shape[2:] for feature in features)
        pairs = zip(self.project, features, strict=True)
        maps = torch.stack([resized(project(self.dropout(x)), size) for project, x in pairs]).sum(
            dim=0
        )
        # Cached features are channels-last, in which GroupNorm is ten times slower on a CPU.
        maps = self.activate(maps.contiguous())
        maps = maps + self.context(maps.mean(dim=(2, 3), keepdim=True))
        for block in self.blocks:
            maps = maps + block(maps)
        return [pixels, maps]


class TrunkDecoder(nn.Module):
    """Doubles the resolution step by step, with the pixels at each step to place the edges."""

    def __init__(self, channels: int, out_channels: int, enlargement: float) -> None:
        super().__init__()
        steps = max(1, math.ceil(math.log2(enlargement)))
        widths = [max(channels >> step, 16) for step in range(1, steps + 1)]
        self.narrow = nn.ModuleList(
            nn.Conv2d(wide, narrow - 3, 1)
            for wide, narrow in zip([channels, *widths], widths, strict=False)
        )
        self.blocks = nn.ModuleList(conv_block(width, width) for width in widths)
        self.predictor = nn.Conv2d(widths[-1], out_channels, 1)

    def forward(self, encoded: Sequence[Tensor]) -> Tensor:
        """(N, out_channels, H, W) logits, from `TrunkEncoder`'s result."""
        pixels, maps = encoded
        for step, (narrow, block) in enumerate(zip(self.narrow, self.blocks, strict=True), 1):
            guide = F.avg_pool2d(pixels, 2 ** (len(self.blocks) - step), ceil_mode=True)
            maps = block(torch.cat([resized(narrow(maps), guide.shape[2:]), guide], dim=1))
        return self.predictor(maps)


class PixelsOnly(nn.Module):
    """The encoder of `BlindGuess`, which needs only the batch's shape."""

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The (N, 3, H, W) pixels, as a list."""
        return [pixels]


class BlindGuess(nn.Module):
    """The paper's baseline that does not look: one learned map for all images."""

    def __init__(self, out_channels: int) -> None:
        super().__init__()
        side = _BLIND_GUESS_SIDE
        self.guess = nn.Parameter(0.1 * torch.randn(1, out_channels, side, side))

    def forward(self, encoded: Sequence[Tensor]) -> Tensor:
        """The learned map as (N, out_channels, H, W) logits."""
        return resized(self.guess, encoded[0].shape[2:]).expand(len(encoded[0]), -1, -1, -1)

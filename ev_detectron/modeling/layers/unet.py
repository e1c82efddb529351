"""The UNet of Zamir et al., in two halves so that several decoders can share an encoder."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def norm_and_activation(channels: int) -> nn.Sequential:
    """GroupNorm and GELU. With no running statistics, they are the same in either mode."""
    # A group of one channel would have nothing to normalise in a 1x1 map.
    groups = math.gcd(8, channels // 2) if channels % 2 == 0 else 1
    return nn.Sequential(nn.GroupNorm(groups, channels), nn.GELU())


def conv_block(in_channels: int, out_channels: int, convs: int = 1) -> nn.Sequential:
    """`convs` 3x3 convolutions, each with its norm and activation."""
    layers: list[nn.Module] = []
    for channels in [in_channels] + [out_channels] * (convs - 1):
        layers.append(nn.Conv2d(channels, out_channels, 3, padding=1, bias=False))
        layers += norm_and_activation(out_channels)
    return nn.Sequential(*layers)


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    """(N, C, *size): `maps`, resized bilinearly if they have another size."""
    return maps if maps.shape[2:] == tuple(size) else F.interpolate(maps, size, mode="bilinear")


class UNetEncoder(nn.ModuleList):
    """The contracting half: a block for each of `widths`."""

    def __init__(self, in_channels: int, widths: Sequence[int], convs: int) -> None:
        super().__init__(conv_block(*pair, convs) for pair in pairwise([in_channels, *widths]))

    def forward(self, maps: Tensor) -> list[Tensor]:
        """A map for each width, each half the size of the one before."""
        levels: list[Tensor] = []
        for block in self:
            maps = block(F.max_pool2d(maps, 2, ceil_mode=True) if levels else maps)
            levels.append(maps)
        return levels


class UNetDecoder(nn.Module):
    """The expanding half, with skip connections."""

    def __init__(self, widths: Sequence[int], out_channels: int, convs: int) -> None:
        super().__init__()
        pairs = list(pairwise(widths[::-1]))
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for coarse, fine in pairs)
        self.blocks = nn.ModuleList(conv_block(2 * fine, fine, convs) for _, fine in pairs)
        self.predictor = nn.Conv2d(widths[0], out_channels, 1)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """(N, out_channels, H, W) logits, from `UNetEncoder`'s maps."""
        maps = levels[-1]
        for narrow, block, skip in zip(self.narrow, self.blocks, levels[-2::-1], strict=True):
            maps = block(torch.cat([resized(narrow(maps), skip.shape[2:]), skip], dim=1))
        return self.predictor(maps)

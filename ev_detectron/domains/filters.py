"""Image filters whose reach is an angle, so that a domain means the same at any resolution."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .maps import Maps

# The width of the Gaussian before a derivative, in focal lengths: 1.5 of NYUv2's 256 columns.
LIGHT_SMOOTHING = 0.0072


def smooth(maps: Maps, width: float = LIGHT_SMOOTHING) -> Maps:
    """A Gaussian mean of the valid cells. `width` is its sigma, in focal lengths."""
    _, channels, height, columns = maps.values.shape
    weights = maps.valid.to(maps.values.dtype)
    both = torch.cat([maps.values * weights, weights], dim=1)
    across, down = (maps.camera[:, :2] * width).to(both.dtype).unbind(1)
    # In half precision, the differences between neighbouring depths would be noise.
    with torch.autocast(both.device.type, enabled=False):
        both = _gaussians(down, height) @ both @ _gaussians(across, columns)
    total, weight = both.split(channels, dim=1)
    return maps.showing(total / weight.clamp(min=1e-6))


def _gaussians(sigmas: Tensor, cells: int) -> Tensor:
    """(N, 1, cells, cells). A convolution's kernel size would need a read of the device."""
    places, sigmas = torch.arange(cells, device=sigmas.device), sigmas[:, None, None, None]
    offsets = (places[:, None] - places).abs()
    return torch.exp(-0.5 * (offsets / sigmas) ** 2) * (offsets <= (3 * sigmas).ceil())


def differences(values: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences across and down, for each cell."""
    padded = F.pad(values, (1, 1, 1, 1), mode="replicate")
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    return across / 2, down / 2


def slopes(maps: Maps) -> tuple[Tensor, Tensor, Tensor]:
    """Derivatives across and down, for each focal length, and where they are valid."""
    across, down = differences(maps.values)
    fx, fy = maps.camera[:, :2, None, None, None].unbind(1)
    near_a_hole = F.max_pool2d((~maps.valid).float(), 3, stride=1, padding=1) > 0
    return across * fx, down * fy, ~near_a_hole


def length(*parts: Tensor) -> Tensor:
    """The norm over the channels of all `parts`. Its gradient is finite at 0."""
    return (sum(part.square().sum(1, keepdim=True) for part in parts) + 1e-12) ** 0.5 - 1e-6


def corner_strength(maps: Maps) -> tuple[Tensor, Tensor]:
    """How much the values change in the direction of least change, and where that is valid."""
    across, down, valid = slopes(smooth(maps))
    products = [across * across, down * down, across * down]
    moments = torch.cat([one.sum(1, keepdim=True) for one in products], dim=1)
    xx, yy, xy = smooth(maps.showing(moments, valid), 2 * LIGHT_SMOOTHING).values.split(1, dim=1)
    # Harris and Stephens' structure tensor: half the harmonic mean of its eigenvalues.
    return (xx * yy - xy * xy).clamp(min=0) / (xx + yy + 1e-3), valid

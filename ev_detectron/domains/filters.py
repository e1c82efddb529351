"""Image filters whose reach is an angle, so that a domain means the same at any resolution."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from .maps import Maps

# The width of the Gaussian before a derivative, in focal lengths: 1.5 of NYUv2's 256 columns.
LIGHT_SMOOTHING = 0.0072


def smooth(maps: Maps, width: float = LIGHT_SMOOTHING) -> Maps:
    """A Gaussian mean of the valid cells. `width` is its sigma, in focal lengths."""
    count, channels, height, columns = maps.values.shape
    weights = maps.valid.to(maps.values.dtype)
    both = torch.cat([maps.values * weights, weights], dim=1)
    sigmas = maps.camera[:, :2] * width
    # One read of the device, for a kernel that is long enough for every image.
    reach = math.ceil(3 * float(sigmas.max()))
    offsets = torch.arange(-reach, reach + 1, device=both.device)
    kernels = torch.exp(-0.5 * (offsets / sigmas[:, :, None]) ** 2)
    # Past its own reach an image's kernel is 0, whatever else the batch holds.
    kernels = kernels * (offsets.abs() <= (3 * sigmas[:, :, None]).ceil())
    across, down = kernels.to(both.dtype).repeat_interleave(channels + 1, dim=0).unbind(1)
    both = both.reshape(1, -1, height, columns)
    # In half precision, the differences between neighbouring depths would be noise.
    with torch.autocast(both.device.type, enabled=False):
        both = F.conv2d(both, across[:, None, None], padding=(0, reach), groups=len(across))
        both = F.conv2d(both, down[:, None, :, None], padding=(reach, 0), groups=len(down))
    total, weight = both.reshape(count, -1, height, columns).split(channels, dim=1)
    return maps.showing(total / weight.clamp(min=1e-6))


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

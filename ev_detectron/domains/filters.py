"""Image filters whose size is an angle of view, so that they act alike at any resolution."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .maps import Maps

# The sigma of the Gaussian before a derivative, in focal lengths: 1.5 of NYUv2's 256 columns.
LIGHT_SMOOTHING = 0.0072


def smooth(maps: Maps, width: float = LIGHT_SMOOTHING) -> Maps:
    """Blur with a Gaussian over the valid pixels. `width` is its sigma, in focal lengths."""
    _, channels, height, columns = maps.values.shape
    weights = maps.valid.to(maps.values.dtype)
    stacked = torch.cat([maps.values * weights, weights], dim=1)
    sigma_x, sigma_y = (maps.camera[:, :2] * width).to(stacked.dtype).unbind(1)
    # In half precision, the differences between neighbouring depths would be noise.
    with torch.autocast(stacked.device.type, enabled=False):
        stacked = _gaussians(sigma_y, height) @ stacked @ _gaussians(sigma_x, columns)
    total, weight = stacked.split(channels, dim=1)
    return maps.showing(total / weight.clamp(min=1e-6))


def _gaussians(sigmas: Tensor, size: int) -> Tensor:
    """(N, 1, size, size) blur matrices. Sizing a convolution kernel would synchronise a GPU."""
    positions, sigmas = torch.arange(size, device=sigmas.device), sigmas[:, None, None, None]
    offsets = (positions[:, None] - positions).abs()
    return torch.exp(-0.5 * (offsets / sigmas) ** 2) * (offsets <= (3 * sigmas).ceil())


def differences(values: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences of (N, C, H, W) values along x and y, each of that shape."""
    padded = F.pad(values, (1, 1, 1, 1), mode="replicate")
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    dy = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    return dx / 2, dy / 2


def slopes(maps: Maps) -> tuple[Tensor, Tensor, Tensor]:
    """Return (N, C, H, W) x and y derivatives per focal length, and their (N, 1, H, W) mask."""
    dx, dy = differences(maps.values)
    fx, fy = maps.camera[:, :2, None, None, None].unbind(1)
    near_a_hole = F.max_pool2d((~maps.valid).float(), 3, stride=1, padding=1) > 0
    return dx * fx, dy * fy, ~near_a_hole


def length(*parts: Tensor) -> Tensor:
    """The (N, 1, H, W) norm over the channels of all `parts`. Its gradient is finite at 0."""
    return (sum(part.square().sum(1, keepdim=True) for part in parts) + 1e-12) ** 0.5 - 1e-6


def corner_strength(maps: Maps) -> tuple[Tensor, Tensor]:
    """Return the (N, 1, H, W) Harris corner response, and its mask of valid pixels."""
    dx, dy, valid = slopes(smooth(maps))
    products = [dx * dx, dy * dy, dx * dy]
    moments = torch.cat([product.sum(1, keepdim=True) for product in products], dim=1)
    xx, yy, xy = smooth(maps.showing(moments, valid), 2 * LIGHT_SMOOTHING).values.split(1, dim=1)
    # Harris and Stephens' structure tensor: half the harmonic mean of its eigenvalues.
    return (xx * yy - xy * xy).clamp(min=0) / (xx + yy + 1e-3), valid

"""Scenes whose geometry is known exactly."""

import torch
from torch.nn import functional as F

from ev_detectron import Maps

CAMERA = torch.tensor([[50.0, 55.0, 22.0, 14.0]])
INSIDE = (..., slice(4, -4), slice(4, -4))


def plane(normal, size=(30, 40), camera=CAMERA):
    """The depth of a plane through (0, 0, 3), and its unit normal as (1, 3, 1, 1)."""
    normal = F.normalize(torch.tensor(normal), dim=0)
    fx, fy, cx, cy = camera[0]
    x = (torch.arange(size[1]) + 0.5 - cx) / fx
    y = (torch.arange(size[0])[:, None] + 0.5 - cy) / fy
    depth = 3 * normal[2] / (normal[0] * x + normal[1] * y + normal[2])
    return Maps.of(depth[None, None], camera=camera), normal.view(1, 3, 1, 1)


def rough_depth(seed, count=2, size=(12, 16)):
    generator = torch.Generator().manual_seed(seed)
    return 2 + 0.2 * torch.rand(count, 1, *size, generator=generator)

"""The "grid" that evidence heads read: a feature map pooled to a fixed size."""

from collections.abc import Iterator, Mapping

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.structures import ImageList
from torch import Tensor
from torch.nn import functional as F

from ..heads.base import feature_shape


def choose_grid(cfg: CfgNode, maps: Mapping[str, ShapeSpec], default: str) -> tuple[str, ShapeSpec]:
    """The name of the map that the config pools, and the grid's shape."""
    name, size = cfg.EVIDENCE.GRID.IN_FEATURE or default, cfg.EVIDENCE.GRID.SIZE
    channels = feature_shape(maps, name, key="EVIDENCE.GRID.IN_FEATURE").channels
    return name, ShapeSpec(channels, size, size)


def unpadded(images: ImageList, feature: Tensor) -> Iterator[Tensor]:
    """Each image's (C, H, W) part of an (N, C, H, W) map, without the batch's padding."""
    stride = images.tensor.shape[-1] / feature.shape[-1]
    for image_map, (height, width) in zip(feature, images.image_sizes, strict=True):
        yield image_map[:, : -int(-height // stride), : -int(-width // stride)]


def pool_grid(images: ImageList, feature: Tensor, *, size: int) -> Tensor:
    """(N, C, size, size): each image's part of an (N, C, H, W) map, average-pooled."""
    maps = unpadded(images, feature)
    return torch.stack([F.adaptive_avg_pool2d(image_map.float(), size) for image_map in maps])

"""From a photo to DINOv2's patches."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...runtime import Stage
from ..layers.dinov2 import DINOv2
from ..refiners.image import rgb_photo

DINOV2_WEIGHTS = "hf://facebook/dinov2-small/model.safetensors"
PIXEL_MEAN, PIXEL_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
# The early blocks see colour and edges, and the last tells what a thing is.
_BLOCKS = (3, 6, 12)
TOP_CHANNELS = 384
CHANNELS = len(_BLOCKS) * TOP_CHANNELS
PATCH_SIDE, PIXELS_PER_PATCH = 14, 7


class PatchView(NamedTuple):
    """A photo, or a crop of one, as the layers on its patches read it.

    Attributes:
        pixels: (3, 7 * h, 7 * w), normalised.
        patches: (CHANNELS, h, w). Those of the last block come last.
    """

    pixels: Tensor
    patches: Tensor


class PatchReader(nn.Module):
    """Frozen DINOv2-small, which reads a photo of any size as about `count` patches."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self.dinov2 = DINOv2(size="small", outputs={"patches": _BLOCKS}, pooling={"patches": 1})
        self.requires_grad_(False)

    def forward(self, photo: Tensor, count: float = 0) -> PatchView:
        """For a (3, H, W) RGB photo. `count` replaces the usual number of patches."""
        pixels = self._pixels(photo, count or self.count)
        return _view(pixels, self._patches(pixels))

    def stages(self, input_format: str) -> list[Stage]:
        """From the "inputs" of one image to its "patches" and its "patch_view"."""

        def pixels(inputs: list[dict[str, Any]]) -> Tensor:
            (record,) = inputs
            return self._pixels(rgb_photo(record, input_format), self.count)

        return [
            Stage(["inputs"], "patch_pixels", pixels),
            Stage(["patch_pixels"], "patches", self._patches, [self.dinov2], heavy=True),
            Stage(["patch_pixels", "patches"], "patch_view", _view),
        ]

    def _pixels(self, photo: Tensor, count: float) -> Tensor:
        ratio = photo.shape[2] / photo.shape[1]
        size = [
            PATCH_SIDE * min(max(round(math.sqrt(count * stretch)), 2), round(count / 2))
            for stretch in (1 / ratio, ratio)
        ]
        # Bytes resize several times faster than floats.
        small = F.interpolate(photo[None], size, mode="bicubic", antialias=True)
        pixels = small.to(self.dinov2.vit.pos_embed)
        mean, std = pixels.new_tensor([PIXEL_MEAN, PIXEL_STD]).view(2, 3, 1, 1)
        return (pixels - mean) / std

    def _patches(self, pixels: Tensor) -> Tensor:
        return self.dinov2(pixels)["patches"]


def _view(pixels: Tensor, patches: Tensor) -> PatchView:
    return PatchView(F.avg_pool2d(pixels, PATCH_SIDE // PIXELS_PER_PATCH)[0], patches[0])


def unit_patches(patches: Tensor) -> Tensor:
    """(h * w, TOP_CHANNELS): what each of (C, h, w) patches shows, as a unit vector."""
    return F.normalize(patches[-TOP_CHANNELS:].flatten(1).T.float(), dim=1)


def box_coverage(boxes: Tensor, size: Iterable[int]) -> Tensor:
    """(N, h, w): the fraction of each patch that is in a box, whose corners run from 0 to 1."""
    down, across = (
        (
            (n * boxes[:, axis + 2, None]).minimum(starts + 1)
            - (n * boxes[:, axis, None]).maximum(starts)
        ).clamp(min=0)
        for axis, n in zip((1, 0), size, strict=True)
        for starts in [torch.arange(n, device=boxes.device)]
    )
    return down[:, :, None] * across[:, None]


def box_features(patches: Tensor, boxes: Tensor) -> Tensor:
    """(N, TOP_CHANNELS): what each box shows, as a unit vector."""
    weights = box_coverage(boxes, patches.shape[1:]).flatten(1)
    return F.normalize(weights @ patches[-TOP_CHANNELS:].flatten(1).T.float(), dim=1)

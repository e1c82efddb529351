"""The interface of a mask refiner, and their registry."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ...registry import NamedRegistry

# Entries are `MaskRefiner`s, built as `refiner(cfg.EVIDENCE.REFINER)`.
REFINER_REGISTRY = NamedRegistry("mask refiner")
# The sides of the boxes that stand for a click, as fractions of the image.
_SIDES_AROUND_A_CLICK = (0.06, 0.2, 0.6)


class Segment(NamedTuple):
    """A refiner's answer to one box or click.

    Attributes:
        logits: (h, w) on the CPU, above 0 on the object. They may have any resolution.
        extent: the part of the image that `logits` cover, as corners from 0 to 1.
        predicted_iou: the refiner's own estimate of the mask's IoU with the object.
    """

    logits: Tensor
    extent: tuple[float, float, float, float]
    predicted_iou: float


class Clicks(NamedTuple):
    """What a person has shown of one object. All coordinates run from 0 to 1.

    Attributes:
        inside, outside: the x and y of points on it, and of points off it.
        box: its corners, if they are known.
        start: (h, w) booleans over the whole image: an earlier mask, which the points correct.
    """

    inside: Sequence[Sequence[float]] = ()
    outside: Sequence[Sequence[float]] = ()
    box: Sequence[float] | None = None
    start: Tensor | None = None


class MaskRefiner(nn.Module):
    """A segmenter that encodes an image once, and then gives a mask for any box or click in it."""

    def __init__(self, options: CfgNode) -> None:
        """`options` is `EVIDENCE.REFINER`."""
        super().__init__()

    def encode(self, photo: Tensor) -> list[Tensor]:
        """The features of a (3, H, W) RGB image, whose bytes are on the CPU."""
        raise NotImplementedError

    def close_up(self, photo: Tensor, box: Sequence[float]) -> Segment | None:
        """A sharper segment for a small box, from a crop of the photo. None if it would not be."""
        return None

    def segment(self, features: list[Tensor], boxes: Tensor) -> list[Segment]:
        """A segment for each of (N, 4) boxes, which are corners from 0 to 1, on the CPU."""
        raise NotImplementedError

    def segment_clicks(self, features: list[Tensor], clicks: Clicks) -> list[Segment]:
        """Up to three segments that `clicks` may mean. By default, those of boxes around them."""
        if clicks.box:
            return self.segment(features, torch.tensor([clicks.box]))
        points, margins = torch.tensor(clicks.inside), torch.tensor(_SIDES_AROUND_A_CLICK) / 2
        corners = points.amin(dim=0) - margins[:, None], points.amax(dim=0) + margins[:, None]
        return self.segment(features, torch.cat(corners, dim=1).clamp(0, 1))

    def encode_crop(self, crop: Tensor) -> list[Tensor] | None:
        """As `encode` for a small part of a photo, at much less cost. None if it cannot."""
        return None


class Crop(NamedTuple):
    """A part of a photo that a refiner has encoded. Coordinates are those of the whole photo.

    Attributes:
        extent: (2, 2), its first and last corner, from 0 to 1.
    """

    refiner: MaskRefiner
    features: list[Tensor]
    extent: Tensor

    @classmethod
    def around(
        cls, refiner: MaskRefiner, photo: Tensor, centre: Sequence[float], side: float
    ) -> "Crop | None":
        """A square of `side` pixels, moved and cut to fit. None if the refiner takes no crops."""
        size = torch.tensor(photo.shape[:0:-1], dtype=torch.float64)
        sides = size.clamp(max=math.ceil(side))
        origin = (size.new_tensor(centre) * size - sides / 2).round().clamp(min=0)
        corners = torch.stack([origin, origin + sides]) - (origin + sides - size).clamp(min=0)
        left, top, right, bottom = corners.flatten().int().tolist()
        features = refiner.encode_crop(photo[:, top:bottom, left:right])
        return None if features is None else cls(refiner, features, corners / size)

    def segment(self, box: Sequence[float]) -> Segment:
        """See `MaskRefiner.segment`."""
        (segment,) = self.refiner.segment(self.features, self._within(box).view(1, 4))
        return self._in_photo(segment)

    def segment_click(self, point: Sequence[float]) -> list[Segment]:
        """See `MaskRefiner.segment_clicks`."""
        segments = self.refiner.segment_clicks(self.features, Clicks(self._within(point).tolist()))
        return list(map(self._in_photo, segments))

    def _within(self, coordinates: Sequence[float]) -> Tensor:
        start, end = self.extent
        return (start.new_tensor(coordinates).view(-1, 2) - start) / (end - start)

    def _in_photo(self, segment: Segment) -> Segment:
        start, end = self.extent
        covered = start.new_tensor(segment.extent).view(2, 2) * (end - start) + start
        return segment._replace(extent=tuple(covered.flatten().tolist()))

"""The interface of a mask refiner, and their registry."""

from collections.abc import Sequence
from typing import NamedTuple

from detectron2.config import CfgNode
from torch import Tensor, nn

from ...registry import NamedRegistry

# Entries are `MaskRefiner`s, built as `refiner(cfg.EVIDENCE.REFINER)`.
REFINER_REGISTRY = NamedRegistry("mask refiner")


class Segment(NamedTuple):
    """A refiner's answer to one box.

    Attributes:
        logits: (h, w) on the CPU, above 0 on the object. They may have any resolution.
        extent: the part of the image that `logits` cover, as corners from 0 to 1.
        predicted_iou: the refiner's own estimate of the mask's IoU with the object.
    """

    logits: Tensor
    extent: tuple[float, float, float, float]
    predicted_iou: float


class MaskRefiner(nn.Module):
    """A segmenter that encodes an image once, and then gives a mask for any box in it."""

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

"""From a refiner's logits to clean masks that share no pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import pycocotools.mask as mask_util

from .base import Segment

# A mask may reach this far past each side of its box: a fraction of the box, and of the image.
_MARGIN_OF_BOX, _MARGIN_OF_IMAGE = 0.12, 0.006
# A part or hole is a speck or pinhole if it is under this fraction of the mask's area.
_SPECK, _PINHOLE = 0.01, 0.005
# A mask lies on a larger one, as a tie on a person, if that one covers this fraction of it.
NESTED = 0.3


@dataclass(frozen=True, eq=False)
class Mask:
    """One object's pixels, kept as a rectangle of the image that holds all of them.

    Attributes:
        image_size: the height and width of the image.
        top, left: where the rectangle starts.
        pixels: (h, w) booleans.
        logits: (h, w), how sure the segmenter is of each pixel.
    """

    image_size: tuple[int, int]
    top: int
    left: int
    pixels: np.ndarray
    logits: np.ndarray

    @classmethod
    def from_segment(cls, segment: Segment, box: Sequence[float], size: tuple[int, int]) -> "Mask":
        """The clean mask within the `reach` of a box. It is never empty."""
        (height, width), (x0, y0, x1, y1) = size, reach(box)
        left, top = min(int(x0 * width), width - 1), min(int(y0 * height), height - 1)
        extent = max(math.ceil(x1 * width) - left, 1), max(math.ceil(y1 * height) - top, 1)
        coarse, (start_x, start_y, end_x, end_y) = segment.logits.float().numpy(), segment.extent
        step_x = coarse.shape[1] / ((end_x - start_x) * width)
        step_y = coarse.shape[0] / ((end_y - start_y) * height)
        to_coarse = [
            [step_x, 0, (left + 0.5 - start_x * width) * step_x - 0.5],
            [0, step_y, (top + 0.5 - start_y * height) * step_y - 0.5],
        ]
        logits = cv2.warpAffine(
            coarse,
            np.array(to_coarse),
            extent,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        # Where the segmenter sees no object, its likeliest pixels stand for the detection.
        pixels = logits > (0 if (peak := logits.max()) > 0 else peak - 1)
        return cls(size, top, left, cleaned(pixels), logits.astype(np.float16))

    @classmethod
    def from_pixels(cls, whole: np.ndarray) -> "Mask":
        """The mask that (H, W) booleans show. It may be empty."""
        left, top, width, height = cv2.boundingRect(np.ascontiguousarray(whole).view(np.uint8))
        pixels = whole[top : top + height, left : left + width].copy()
        return cls((len(whole), whole.shape[1]), top, left, pixels, pixels.astype(np.float16))

    def whole(self) -> np.ndarray:
        """(H, W) booleans."""
        whole = np.zeros(self.image_size, bool)
        whole[self.place] = self.pixels
        return whole

    def contains(self, point: Sequence[float]) -> bool:
        """Whether it has the pixel at this x and y, which run from 0 to below 1."""
        row = int(point[1] * self.image_size[0]) - self.top
        column = int(point[0] * self.image_size[1]) - self.left
        height, width = self.pixels.shape
        return 0 <= row < height and 0 <= column < width and bool(self.pixels[row, column])

    @property
    def place(self) -> tuple[slice, slice]:
        """The rectangle's rows and columns in the image."""
        height, width = self.pixels.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    @cached_property
    def rle(self) -> dict[str, Any]:
        """The mask as pycocotools takes it."""
        whole = np.zeros(self.image_size, np.uint8, order="F")
        whole[self.place] = self.pixels
        return mask_util.encode(whole)

    @property
    def box(self) -> list[float]:
        """The corners of the mask's tight box, in pixels."""
        left, top, width, height = mask_util.toBbox(self.rle).tolist()
        return [left, top, left + width, top + height]


def reach(box: Sequence[float]) -> list[float]:
    """The corners within which a box's mask must lie. All run from 0 to 1."""
    across, down = (_MARGIN_OF_BOX * (box[i + 2] - box[i]) + _MARGIN_OF_IMAGE for i in (0, 1))
    corners = box[0] - across, box[1] - down, box[2] + across, box[3] + down
    return [min(max(corner, 0.0), 1.0) for corner in corners]


def overlaps(
    masks: Sequence[Mask], others: Sequence[Mask] | None = None, *, of_row: bool = False
) -> np.ndarray:
    """IoUs or, with `of_row`, the fraction of the row's mask that the column's covers.

    Args:
        others: those of the columns. By default they are `masks` again.
    """
    rows, columns = (
        [m.rle for m in group] for group in (masks, masks if others is None else others)
    )
    found = mask_util.iou(rows, columns, [of_row] * len(columns))
    return np.reshape(found, (len(rows), len(columns)))


def separated(masks: Sequence[Mask]) -> list[np.ndarray]:
    """Each mask's `pixels`, without those that go to another. A mask may be left with none.

    A pixel goes to the object that lies on top, and among equals to the one with the higher logit.
    """
    if not masks:
        return []
    areas = mask_util.area([mask.rle for mask in masks])
    layers = ((overlaps(masks, of_row=True) > NESTED) & (areas[:, None] < areas)).sum(axis=1)
    owners = np.full(masks[0].image_size, -1, np.int32)
    strongest = np.full(owners.shape, -np.inf, np.float32)
    for row, (mask, layer) in enumerate(zip(masks, layers.tolist(), strict=True)):
        claim = mask.logits.astype(np.float32).clip(-50, 50) + 1000 * layer
        won = mask.pixels & (claim > strongest[mask.place])
        np.copyto(owners[mask.place], row, where=won)
        np.copyto(strongest[mask.place], claim, where=won)
    # What a neighbour takes can leave specks, and removing those can leave pinholes in it.
    for row, mask in enumerate(masks):
        owned = owners[mask.place] == row
        owners[mask.place][owned & ~_without_specks(owned)] = -1
    for row, mask in enumerate(masks):
        around = owners[mask.place]
        around[_without_pinholes(around == row) & (around < 0)] = row
    return [owners[mask.place] == row for row, mask in enumerate(masks)]


def cleaned(pixels: np.ndarray) -> np.ndarray:
    """(h, w) booleans without specks and pinholes."""
    return _without_pinholes(_without_specks(pixels))


def _without_specks(pixels: np.ndarray) -> np.ndarray:
    _, parts, stats, _ = cv2.connectedComponentsWithStats(pixels.view(np.uint8), connectivity=8)
    if len(areas := stats[1:, cv2.CC_STAT_AREA]) < 2:
        return pixels
    return np.append(False, areas >= min(_SPECK * areas.sum(), areas.max()))[parts.astype(np.intp)]


def _without_pinholes(pixels: np.ndarray) -> np.ndarray:
    # The frame joins all that is outside into part 1. Part 0 is the mask.
    outside = np.pad(~pixels, 1, constant_values=True).view(np.uint8)
    count, parts, stats, _ = cv2.connectedComponentsWithStats(outside, connectivity=4)
    if count < 3:
        return pixels
    filled = stats[:, cv2.CC_STAT_AREA] < _PINHOLE * np.count_nonzero(pixels)
    filled[:2] = True, False
    return filled[parts[1:-1, 1:-1].astype(np.intp)]

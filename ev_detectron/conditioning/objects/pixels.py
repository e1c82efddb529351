"""Points, boxes and parts of (H, W) boolean masks."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import pycocotools.mask as mask_util

from ...modeling.refiners.masks import Mask


def decoded(rle: dict[str, Any]) -> np.ndarray:
    """An RLE as (H, W) booleans."""
    return np.ascontiguousarray(mask_util.decode(rle)).view(bool)


def depths(pixels: np.ndarray) -> np.ndarray:
    """(H, W): each pixel's distance from the outside of a mask, and from the image's edge."""
    return cv2.distanceTransform(np.pad(pixels, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]


def centrality(mask: Mask, point: Sequence[float]) -> float:
    """A point's depth in a mask, as a fraction of the innermost pixel's."""
    if not mask.contains(point):
        return 0.0
    (row, column), depth = pixel_at(point, mask.image_size), depths(mask.pixels)
    return float(depth[row - mask.top, column - mask.left] / depth.max())


def innermost(pixels: np.ndarray) -> list[int]:
    """The x and y of the pixel that lies deepest in a mask that has some."""
    mask = Mask.from_pixels(pixels)
    row, column = np.unravel_index(depths(mask.pixels).argmax(), mask.pixels.shape)
    return [mask.left + int(column), mask.top + int(row)]


def pixel_at(point: Sequence[float], size: Sequence[int]) -> tuple[int, int]:
    """The row and column of an x and y that run from 0 to below 1."""
    return int(point[1] * size[0]), int(point[0] * size[1])


def part_at(pixels: np.ndarray, pixel: tuple[int, int]) -> np.ndarray:
    """The connected part of (H, W) booleans that holds this pixel. It is empty if none does."""
    parts = cv2.connectedComponents(np.ascontiguousarray(pixels).view(np.uint8))[1]
    return pixels & (parts == parts[pixel])


def box_mask(box: Sequence[float], size: tuple[int, int]) -> Mask:
    """The pixels in a box whose corners run from 0 to 1. There is at least one."""
    sides = np.array(size[::-1])
    start, end = (np.reshape(box, (2, 2)) * sides).round().astype(int)
    start = start.clip(0, sides - 1)
    pixels = np.ones((end.clip(start + 1, sides) - start)[::-1], bool)
    return Mask(size, int(start[1]), int(start[0]), pixels, pixels.astype(np.float16))

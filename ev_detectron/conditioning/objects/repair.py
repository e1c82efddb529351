"""Making a mask agree with every point that is given on it or off it."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from ...evidence.objects import Point
from ...modeling.refiners.base import Clicks
from ...modeling.refiners.image import RefinerImage
from ...modeling.refiners.masks import Mask, cleaned, reach
from .candidates import unboxed_mask
from .pixels import box_mask, depths, part_at, pixel_at

# The radius of the last resort, a disc around the point, as a fraction of the mask's side.
_DISC, _LEAST_RADIUS = 0.08, 2


def violations(mask: Mask, inside: Sequence[Point], outside: Sequence[Point]) -> int:
    """How many of the points are on the wrong side."""
    return sum(not mask.contains(p) for p in inside) + sum(map(mask.contains, outside))


def repaired(
    image: RefinerImage,
    mask: Mask,
    inside: Sequence[Point],
    outside: Sequence[Point],
    box: Sequence[float] | None = None,
) -> Mask:
    """`mask`, changed only in the parts that lie at the points which it gets wrong."""
    if not violations(mask, inside, outside):
        return mask
    pixels, allowed = mask.whole(), np.ones(mask.image_size, bool)
    if box:
        allowed = box_mask(reach(box), mask.image_size).whole()
    clicks = Clicks(
        inside or _kept_point(pixels, outside), outside, box, torch.from_numpy(pixels.copy())
    )
    segments = image.refiner.segment_clicks(image.features, clicks)
    answer = unboxed_mask(max(segments, key=lambda s: s.predicted_iou), image.size).whole()
    spots = {pixel_at(point, image.size): (point, False) for point in outside}
    spots |= {pixel_at(point, image.size): (point, True) for point in inside}
    for pixel, (point, is_on) in spots.items():
        if pixels[pixel] == is_on:
            continue
        opposite = [other for other, (_, side) in spots.items() if side != is_on]
        free = (pixels != is_on) & allowed if is_on else pixels.copy()
        part = part_at(free & (answer == is_on), pixel)
        if not _can_change(part, pixel, opposite, pixels, is_on):
            # The refiner has passed over this point, so ask it for the smallest thing there.
            alone = image.refiner.segment_clicks(image.features, Clicks([point]))
            parts = (part_at(free & unboxed_mask(s, image.size).whole(), pixel) for s in alone)
            usable = [part for part in parts if _can_change(part, pixel, opposite, pixels, is_on)]
            part = min(usable, key=np.count_nonzero) if usable else _disc(pixels, pixel, opposite)
        pixels[part] = is_on
    tidy = Mask.from_pixels(cleaned(pixels))
    return Mask.from_pixels(pixels) if violations(tidy, inside, outside) else tidy


def _kept_point(pixels: np.ndarray, outside: Sequence[Point]) -> list[Point]:
    """A point deep in a mask and far from `outside`, as a refiner needs one on the object."""
    elsewhere = np.ones_like(pixels)
    for point in outside:
        elsewhere[pixel_at(point, pixels.shape)] = False
    distances = cv2.distanceTransform(elsewhere.view(np.uint8), cv2.DIST_L2, 3)
    row, column = np.unravel_index((depths(pixels) * distances).argmax(), pixels.shape)
    return [((column + 0.5) / pixels.shape[1], (row + 0.5) / pixels.shape[0])]


def _can_change(
    part: np.ndarray,
    pixel: tuple[int, int],
    opposite: Sequence[tuple[int, int]],
    pixels: np.ndarray,
    is_on: bool,
) -> bool:
    leaves_something = is_on or (pixels & ~part).any()
    return bool(part[pixel] and leaves_something and not any(part[other] for other in opposite))


def _disc(
    pixels: np.ndarray, pixel: tuple[int, int], opposite: Sequence[tuple[int, int]]
) -> np.ndarray:
    gap = min((np.hypot(*np.subtract(pixel, other)) for other in opposite), default=np.inf)
    radius = min(max(_DISC * np.sqrt(np.count_nonzero(pixels)), _LEAST_RADIUS), gap / 2)
    disc = np.zeros(pixels.shape, np.uint8)
    return cv2.circle(disc, pixel[::-1], int(radius), [1], thickness=-1).view(bool)

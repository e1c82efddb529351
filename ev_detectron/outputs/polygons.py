"""Masks as polygons, for the tools that take no RLE."""

from typing import Any

import cv2
import numpy as np
import pycocotools.mask as mask_util

# An outline may stray so far from its mask: in pixels, and as a share of its own length.
_TOLERANCE, _TOLERANCE_SHARE = 0.75, 0.0005


def with_polygons(annotations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The annotations with COCO polygons in place of RLE. Empty masks are dropped."""
    converted = []
    for annotation in annotations:
        if not isinstance(mask := annotation.get("segmentation"), dict):
            converted.append(annotation)
        elif rings := outlines(mask):
            converted.append({**annotation, "segmentation": [r.ravel().tolist() for r in rings]})
    return converted


def outlines(rle: dict[str, Any]) -> list[np.ndarray]:
    """The (points, 2) corners of each part of a mask. A slit of no width leads to each hole."""
    return [joined(part) for part in rings_by_part(rle)]


def rings_by_part(rle: dict[str, Any]) -> list[list[np.ndarray]]:
    """For each part of a mask, the (points, 2) corners of its outline, and then of its holes."""
    left, top, width, height = mask_util.toBbox(rle).astype(int)
    if not width:
        return []
    mask = mask_util.decode(rle)[top : top + height, left : left + width]
    # OpenCV follows the centres of pixels. At twice the size, those tell which edge is meant.
    doubled = np.ascontiguousarray(mask.repeat(2, axis=0).repeat(2, axis=1))
    contours, (tree,) = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [_simplified((contour + 1) // 2) + np.array([left, top]) for contour in contours]
    parts = {index: [ring] for index, ring in enumerate(rings) if tree[index, 3] < 0}
    for ring, parent in zip(rings, tree[:, 3], strict=True):
        if parent >= 0:
            parts[parent].append(ring)
    return list(parts.values())


def single_polygon(polygons: list[list[float]]) -> np.ndarray:
    """The (points, 2) corners of one path round all of an object's COCO polygons."""
    return joined([np.reshape(polygon, (-1, 2)) for polygon in polygons])


def joined(rings: list[np.ndarray]) -> np.ndarray:
    """One path, which goes out from the first ring to each of the others, and back the same way."""
    first, *others = rings
    detours: dict[int, list[np.ndarray]] = {}
    for ring in others:
        gaps = np.square(first[:, None] - ring).sum(axis=2)
        start, end = np.unravel_index(gaps.argmin(), gaps.shape)
        detours.setdefault(int(start), []).extend([ring[end:], ring[: end + 1], first[start, None]])
    return np.concatenate(
        [p for i, corner in enumerate(first) for p in (corner[None], *detours.get(i, []))]
    )


def _simplified(contour: np.ndarray) -> np.ndarray:
    length, area = cv2.arcLength(contour, closed=True), cv2.contourArea(contour)
    # A thin part has no pixel to spare.
    tolerance = min(max(_TOLERANCE, _TOLERANCE_SHARE * length), 0.4 * area / length)
    return cv2.approxPolyDP(contour, tolerance, closed=True)[:, 0]

"""An object's box, mask and area, from whichever of them a COCO file gives."""

import json
import math
import re
import reprlib
from typing import Any

import numpy as np
import pycocotools.mask as mask_util

from ....errors import InputError
from .values import Entry, as_number

Polygon = list[float]
Rle = dict[str, Any]
# pycocotools walks a polygon's outline pixel by pixel, so a wild one would exhaust the memory.
_MAX_NORM = 1e7
# labelme takes a box from the pixels that it draws, so it differs a little from the corners.
_CORNER_TOLERANCE = 2


def read_geometry(annotation: Entry, height: int, width: int) -> tuple[Entry, bool]:
    """Read an object of an image of this size.

    Returns:
        Its "bbox", "area" and any "segmentation", with a box of zeros if it has none of them, and
        whether all its polygons could be used.
    """
    box, area = _box(annotation.get("bbox")), as_number(annotation.get("area"))
    shape = _parsed(annotation.get("segmentation"), "segmentation")
    if isinstance(shape, list) and len(shape) == 1 and isinstance(shape[0], dict):
        shape = shape[0]
    mask: Rle | list[Polygon] | None
    is_whole = True
    if shape and isinstance(shape, dict):
        mask = _rle(shape, height, width)
        box = box or (mask_util.toBbox(mask).tolist() if mask else None)
    else:
        parts = _polygons(shape)
        if box and len(parts) == 1 and _is_rectangle(parts[0], box, area):
            left, top, right, bottom = parts[0]
            parts = [[left, top, right, top, right, bottom, left, bottom]]
        mask = [part for part in parts if len(part) >= 6 and len(part) % 2 == 0]
        is_whole = len(mask) == len(parts)
        box = box or _box_around([v for part in parts if len(part) % 2 == 0 for v in part])
    if not box:
        return {"bbox": [0, 0, 0, 0], "area": 0}, is_whole
    if not mask:
        box = _rotated(box, annotation.get("attributes"))
    if not area or area < 0:
        area = float(mask_util.area(as_rle(mask, height, width))) if mask else box[2] * box[3]
    return {"bbox": box, "area": area, **({"segmentation": mask} if mask else {})}, is_whole


def as_rle(mask: np.ndarray | list | Rle, height: int, width: int) -> Rle:
    """Any of Detectron2's forms of a mask, as compressed RLE."""
    if isinstance(mask, np.ndarray):
        return mask_util.encode(np.asfortranarray(mask, dtype=np.uint8))
    if isinstance(mask, list):
        return mask_util.merge(mask_util.frPyObjects([list(p) for p in mask], height, width))
    return mask_util.frPyObjects(mask, height, width) if isinstance(mask["counts"], list) else mask


def _parsed(value: Any, key: str) -> Any:
    """A list that has been through a spreadsheet is text."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value if value.lstrip().startswith(("[", "{")) else f"[{value}]")
    except ValueError:
        raise _unreadable(key, value) from None


def _unreadable(key: str, value: Any) -> InputError:
    return InputError(f"its {key} cannot be read: {reprlib.repr(value)}.")


def _coordinates(values: Any, key: str) -> list[float]:
    try:
        try:
            norm = math.hypot(*values)
        except TypeError:
            values = [float(value) for value in values]
            norm = math.hypot(*values)
    except (OverflowError, TypeError, ValueError):
        raise _unreadable(key, values) from None
    if not isinstance(values, list) or not norm < _MAX_NORM:
        raise _unreadable(key, values)
    return values


def _box(value: Any) -> list[float] | None:
    """None for a box that is missing or has no area."""
    value = _parsed(value, "bbox")
    if not value or (isinstance(value, list) and all(as_number(side) is None for side in value)):
        return None
    if not isinstance(value, list) or len(value) != 4:
        raise InputError(f"its bbox must be [x, y, width, height], not {reprlib.repr(value)}.")
    x, y, width, height = box = _coordinates(value, "bbox")
    if width < 0 or height < 0:
        # It was dragged up or to the left.
        return _box_around([x, y, x + width, y + height])
    return box if width and height else None


def _box_around(points: Polygon) -> list[float] | None:
    if not points:
        return None
    left, top = min(points[::2]), min(points[1::2])
    width, height = max(points[::2]) - left, max(points[1::2]) - top
    return [left, top, width, height] if width and height else None


def _rotated(box: list[float], attributes: Any) -> list[float]:
    """CVAT gives a rotated box as it was before it was turned about its centre."""
    if not isinstance(attributes, dict) or "occluded" not in attributes:
        return box
    if not (degrees := as_number(attributes.get("rotation"))):
        return box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    x, y, width, height = box
    across, down = width * cos + height * sin, width * sin + height * cos
    return [x + (width - across) / 2, y + (height - down) / 2, across, down]


def _polygons(shape: Any) -> list[Polygon]:
    """Each as x, y, x, y and so on. Some may have too few numbers, or an odd count."""
    if not shape:
        return []
    if not isinstance(shape, list):
        raise _unreadable("segmentation", shape)
    is_flat = not any(part is None or isinstance(part, list) for part in shape)
    polygons = []
    for part in filter(None, [shape] if is_flat or _is_pairs(shape) else shape):
        values = [value for point in part for value in point] if _is_pairs(part) else part
        polygons.append(_coordinates(values, "segmentation"))
    return polygons


def _is_pairs(points: Any) -> bool:
    return isinstance(points, list) and all(
        isinstance(point, list) and len(point) == 2 and not isinstance(point[0], list)
        for point in points
    )


def _is_rectangle(points: Polygon, box: list[float], area: float | None) -> bool:
    """labelme writes a rectangle as two corners. So it does a line, whose area is far smaller."""
    if len(points) != 4 or not area or not (around := _box_around(points)):
        return False
    fits = all(abs(a - b) <= _CORNER_TOLERANCE for a, b in zip(around, box, strict=True))
    return fits and area >= 0.99 * box[2] * box[3]


def _rle(shape: Entry, height: int, width: int) -> Rle | None:
    """None for a mask without a pixel."""
    size = [round(side) for side in _coordinates(shape.get("size") or [height, width], "mask size")]
    if size != [height, width]:
        raise InputError(
            f"its mask has the size {size}, but the image's height and width are {[height, width]}."
        )
    if not (counts := shape.get("counts")):
        if "counts" not in shape:
            raise _unreadable("segmentation", shape)
        return None
    if isinstance(counts, list):
        counts = [int(as_number(count) or 0) for count in counts]
        is_valid = min(counts) >= 0 and sum(counts) == height * width
    else:
        # The characters of COCO's compressed counts. The last must end a number.
        is_valid = isinstance(counts, str) and bool(re.fullmatch("[0-o]*[0-O]", counts))
    if not is_valid:
        raise InputError(f"its mask's counts are not those of {width}x{height} pixels.")
    rle = as_rle({"size": size, "counts": counts}, height, width)
    return rle if mask_util.area(rle) else None

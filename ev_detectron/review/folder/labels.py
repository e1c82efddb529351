"""The labels of a stored result that a person sees, and can select."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import pycocotools.mask as mask_util

from ...conditioning.objects.pixels import decoded, innermost
from ...evidence import ClassNames
from ...labelling.store import digest
from ...outputs.coco_results import encode_mask
from ...outputs.instances import sampled_mask

# A region of a label map is listed from this fraction of the image, or as its class's largest.
_LEAST_REGION, _MOST_REGIONS = 2e-4, 50


class Label(NamedTuple):
    """An object, or a connected region of a label map.

    Attributes:
        key: stays the same while other labels change.
        bbox: x, y, width and height in pixels.
        row: its place among the image's `objects`, if a person has pointed at it.
    """

    key: str
    name: str
    score: float
    bbox: list[float]
    rle: dict[str, Any] | None
    row: int | None = None

    @property
    def point(self) -> list[int]:
        """A pixel that lies well inside."""
        if self.rle and mask_util.area(self.rle):
            return innermost(decoded(self.rle))
        left, top, width, height = self.bbox
        return [int(left + width / 2), int(top + height / 2)]


def object_key(row: int) -> str:
    """The key of the label that an entry of `objects` gives."""
    return f"object {row}"


def labels_of(result: dict[str, Any], classes: ClassNames, min_score: float) -> list[Label]:
    """A person's objects, and then the model's labels. Only a detector's are cut at `min_score`."""
    names = dict(zip(classes.category_ids, classes.names, strict=True))
    placed = result["review"].get("placed", [])
    if "sem_seg_file_name" in result["image"]:
        by_name = {names[found["category_id"]]: found for found in result["annotations"]}
        return [label for name in by_name for label in _regions(name, by_name[name], placed)]
    labels = []
    for row, found in enumerate(result["annotations"]):
        name, score, bbox = names[found["category_id"]], found["score"], found["bbox"]
        label = Label(digest([name, bbox])[:16], name, score, bbox, found.get("segmentation"))
        if placed and found.get("checked"):
            label = label._replace(key=object_key(row), row=row)
        if score >= min_score:
            labels.append(label)
    return labels


def _regions(name: str, annotation: dict[str, Any], placed: list[dict[str, Any]]) -> list[Label]:
    rest, labels = decoded(annotation["segmentation"]), []

    def label(key: str, pixels: np.ndarray, score: float, row: int | None = None) -> Label:
        rle = encode_mask(pixels)
        return Label(key, name, score, mask_util.toBbox(rle).tolist(), rle, row)

    whole = rest.copy()
    for row, found in enumerate(placed):
        if found["class"] == name:
            pixels = sampled_mask(found["segmentation"], *rest.shape)
            labels.append(label(object_key(row), pixels & whole, 1.0, row))
            # Resizing leaves a rim, which is no region of its own.
            rim = 3 + 2 * (max(rest.shape) // 300)
            rest &= cv2.dilate(pixels.view(np.uint8), np.ones((rim, rim), np.uint8)) == 0
    _, parts, stats, _ = cv2.connectedComponentsWithStats(rest.view(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    for part in np.argsort(-areas, kind="stable")[:_MOST_REGIONS]:
        if areas[part] >= _LEAST_REGION * rest.size or not labels:
            key = digest([name, stats[part + 1, :4].tolist()])[:16]
            labels.append(label(key, parts == part + 1, annotation["score"]))
    return labels

"""The masks that a click or a box may mean."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ...evidence.objects import ObjectClaim
from ...modeling.refiners.base import Clicks, Crop, Segment
from ...modeling.refiners.image import RefinerImage
from ...modeling.refiners.masks import Mask
from .proposals import Proposals, anchor, box_ious

# Where a candidate comes from. A click gives up to three masks, in the photo and in a crop of it.
SOURCES = (
    *(f"click {n}" for n in range(3)),
    *(f"zoomed click {n}" for n in range(3)),
    *("proposal", "peer's box", "box", "box and clicks", "zoomed box"),
)
# Of the model's boxes for a class, so many at a click are tried, and so many from elsewhere.
_NEAR, _PEERS, _DISTINCT_IOU = 3, 2, 0.7
# The side of the crop around a click, as a fraction of the photo's longer side, and around a box,
# as a multiple of the box's.
_CLICK_CROP, _BOX_CROP = 1 / 6, 2.2


class Candidate(NamedTuple):
    """A mask, the refiner's estimate of its IoU with an object, and one of `SOURCES`."""

    mask: Mask
    predicted_iou: float
    source: str


def prompted(image: RefinerImage, claim: ObjectClaim) -> list[Candidate]:
    """The refiner's answers to an entry's box, or else to its first point."""
    refiner, features = image.refiner, image.features
    if not claim.box:
        segments = refiner.segment_clicks(features, Clicks(claim.points[:1]))
        return _of_click(segments, "click", image.size)
    segment = refiner.segment_clicks(features, Clicks(claim.points[:1], box=claim.box))[0]
    mask = Mask.from_segment(segment, claim.box, image.size)
    return [
        Candidate(*image.segment([claim.box])[0], "box"),
        Candidate(mask, segment.predicted_iou, "box and clicks"),
    ]


def zoomed(image: RefinerImage, claim: ObjectClaim) -> list[Candidate]:
    """The same from a crop of the photo, which shows a small object more sharply."""
    height, width = image.photo.shape[1:]
    if box := claim.box:
        side = _BOX_CROP * max((box[2] - box[0]) * width, (box[3] - box[1]) * height, 8)
        centre = anchor(claim._replace(points=()))
    else:
        side, centre = _CLICK_CROP * max(height, width), claim.points[0]
    if not (crop := Crop.around(image.refiner, image.photo, centre, side)):
        return []
    if not box:
        return _of_click(crop.segment_click(centre), "zoomed click", image.size)
    segment = crop.segment(box)
    return [Candidate(Mask.from_segment(segment, box, image.size), segment[2], "zoomed box")]


def proposed(image: RefinerImage, claim: ObjectClaim, proposals: Proposals) -> list[Candidate]:
    """The refiner's masks for the model's best boxes at the entry's place."""
    of_class, of_any = (np.argsort(-proposals.of_class(c)) for c in (claim.class_index, None))
    near = _distinct(proposals.boxes[of_class[proposals.near[of_class]]])
    if claim.box:
        return _of_boxes(image, near[:1], "proposal")
    best = proposals.boxes[of_any[proposals.near[of_any]]][:1]
    found = _of_boxes(image, _distinct(np.concatenate([near[:_NEAR], best])), "proposal")
    # Objects of one class tend to have one size, so others' boxes are tried around the click.
    peers = proposals.boxes[of_class[~proposals.near[of_class]]]
    halves = (peers[:, 2:] - peers[:, :2]) / 2
    moved = np.concatenate([claim.points[0] - halves, claim.points[0] + halves], axis=1)
    return [*found, *_of_boxes(image, _distinct(moved.clip(0, 1))[:_PEERS], "peer's box")]


def _distinct(boxes: np.ndarray) -> np.ndarray:
    """Those of (N, 4) boxes that have an area, and are unlike each one before them that stays."""
    ious = box_ious(boxes, boxes)
    rows: list[int] = []
    for row in np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1)).tolist():
        if ious[row, rows].max(initial=0) < _DISTINCT_IOU:
            rows.append(row)
    return boxes[rows]


def _of_boxes(image: RefinerImage, boxes: np.ndarray, source: str) -> list[Candidate]:
    segmented = image.segment(list(map(tuple, boxes.tolist())))
    return [Candidate(mask, iou, source) for mask, iou in segmented]


def _of_click(segments: Sequence[Segment], source: str, size: tuple[int, int]) -> list[Candidate]:
    return [
        Candidate(unboxed_mask(segment, size), segment.predicted_iou, f"{source} {rank}")
        for rank, segment in enumerate(segments[:3])
    ]


def unboxed_mask(segment: Segment, size: tuple[int, int]) -> Mask:
    """The mask of a segment that no box was given for."""
    logits = segment.logits.float().numpy()
    left, top, width, height = cv2.boundingRect((logits >= min(logits.max(), 0)).view(np.uint8))
    start, end = np.reshape(segment.extent, (2, 2))
    corners = np.array([[left, top], [left + width, top + height]]) / logits.shape[::-1]
    return Mask.from_segment(segment, (start + corners * (end - start)).flatten().tolist(), size)

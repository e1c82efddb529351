"""Boundary IoU (Cheng et al., 2021): the overlap of two shapes' rims."""

import math
from typing import Any

import cv2
import numpy as np
import pycocotools.mask as mask_util
from pycocotools.cocoeval import COCOeval

# A rim's width, as a share of the image's diagonal.
RIM = 0.02


def near_boundary(labels: np.ndarray) -> np.ndarray:
    """The pixels within a rim's width of another label. The image's border is no boundary."""
    side = 2 * max(1, round(RIM * math.hypot(*labels.shape))) + 1
    square = np.ones((side, side), np.uint8)
    return cv2.morphologyEx(labels.astype(np.uint16), cv2.MORPH_GRADIENT, square) > 0


class BoundaryEval(COCOeval):
    """Matches masks by the lesser of their IoU and their boundary IoU."""

    def __init__(self, truth: Any, results: Any, task: str) -> None:
        super().__init__(truth, results, "segm")

    def computeIoU(self, imgId: Any, catId: Any) -> Any:
        ious = super().computeIoU(imgId, catId)
        truths = self._gts[imgId, catId]
        detections = sorted(self._dts[imgId, catId], key=lambda detection: -detection["score"])
        # No other pair can match, whatever its rims.
        for row, column in np.argwhere(np.asarray(ious) >= min(self.params.iouThrs)):
            if not truths[column]["iscrowd"]:
                found, true = (_rim(annotation) for annotation in (detections[row], truths[column]))
                overlap = (found & true).sum() / union if (union := (found | true).sum()) else 1
                ious[row, column] = min(ious[row, column], overlap)
        return ious


def _rim(annotation: dict[str, Any]) -> np.ndarray:
    mask = np.ascontiguousarray(mask_util.decode(annotation["segmentation"]))
    return near_boundary(mask) & (mask > 0)

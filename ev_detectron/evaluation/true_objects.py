"""An image's true objects, and the errors of its labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pycocotools.mask as mask_util

from ..conditioning.objects.pixels import decoded
from .metrics.coco_ground_truth import geometry

RIGHT_IOU = 0.5

Rle = dict[str, Any]


class TrueObject(NamedTuple):
    """A labelled object, or a crowd. `box` is its x, y, width and height."""

    class_index: int
    rle: Rle
    box: list[float]
    is_crowd: bool

    @property
    def pixels(self) -> np.ndarray:
        """(H, W) booleans."""
        return decoded(self.rle)


def true_objects(record: dict[str, Any], height: int, width: int) -> list[TrueObject]:
    """Those of a data set's record that have a mask with some pixel."""
    shapes = ((a["category_id"], geometry(a, height, width)) for a in record["annotations"])
    return [
        TrueObject(index, shape["segmentation"], shape["bbox"], bool(shape["iscrowd"]))
        for index, shape in shapes
        if "segmentation" in shape and mask_util.area(shape["segmentation"])
    ]


def errors(
    labels: Sequence[tuple[int, Rle]], truth: Sequence[TrueObject]
) -> tuple[list[int], list[int]]:
    """The rows of the wrong labels and of the missed objects, matched as COCO does at IoU 0.5.

    Args:
        labels: the class index and mask of each, best first.
    """
    crowds = np.array([true.is_crowd for true in truth], bool)
    ious = mask_util.iou([rle for _, rle in labels], [true.rle for true in truth], crowds.tolist())
    wrong, free, classes = [], ~crowds, np.array([true.class_index for true in truth])
    for row, overlaps in enumerate(np.reshape(ious, (len(labels), len(truth)))):
        fits = (overlaps >= RIGHT_IOU) & (classes == labels[row][0])
        if (fits & free).any():
            free[np.where(fits & free, overlaps, 0).argmax()] = False
        elif not (fits & crowds).any():
            wrong.append(row)
    return wrong, free.nonzero()[0].tolist()

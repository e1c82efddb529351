"""What the refiner adds to the labels of new classes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from ...conditioning.objects.proposals import corners_of
from ...data.mapper import refiner_photo
from ...modeling.refiners.masks import Mask
from ...runtime.fingerprints import digest
from ..examples import Example
from ..student import Student
from ..work import Work

_MASK_SIZE = (448, 448)
_MOST_MEASURED_IMAGES = 6
# A label's box is worth nothing, and then all, beside its mask's if the two agree by these IoUs.
_LOOSE_IOU, _TIGHT_IOU, _MOST_WEIGHT = 0.8, 0.95, 0.9


def mask_boxes(student: Student, example: Example, boxes: Tensor, work: Work) -> Tensor:
    """For each of (N, 4) corners from 0 to 1, those of the refiner's mask. Without one, itself."""
    if not (refinement := student.start.model.refinement) or not len(boxes):
        return boxes
    photo = refiner_photo(student.mapper.prepared(example.open()))

    def segment() -> Tensor:
        refiner = refinement.refiner.to(student.device)
        with student.start.conditioned.inference():
            segments = refiner.segment(refiner.encode(photo), boxes)
        pairs = zip(segments, boxes.tolist(), strict=True)
        corners = [corners_of(Mask.from_segment(*pair, _MASK_SIZE)) for pair in pairs]
        return torch.tensor(np.array(corners)).float()

    options = [student.cfg.EVIDENCE.REFINER[key] for key in ("WEIGHTS", "DECODER", "SIZE")]
    # The last bits of a box depend on the number of threads.
    return work.kept(
        ["outlines", digest(photo, (1000 * boxes).round()), refinement.name, options], segment
    )


def box_weights(
    student: Student, examples: Sequence[Example], indices: Sequence[int], work: Work
) -> dict[int, float]:
    """By class, how far a detection's box should move towards its mask's.

    Some people draw boxes that are wider than the outline, and the model should follow them.
    """
    ious: dict[int, list[float]] = {}
    chosen = {
        example.photo: example
        for index in indices
        for example in [
            x for x in examples if any(label.class_index == index for label in x.labels)
        ][:2]
    }
    measured = list((chosen | {x.photo: x for x in examples if x.labels}).values())
    measured = measured[: max(len(chosen), _MOST_MEASURED_IMAGES)]

    def measure(example: Example) -> list[float]:
        boxes = torch.tensor([label.box for label in example.labels])
        return box_iou(boxes, mask_boxes(student, example, boxes, work)).diagonal().tolist()

    for example, found in zip(
        measured, work.each("Measuring outlines", measured, measure), strict=True
    ):
        for label, iou in zip(example.labels, found, strict=True):
            ious.setdefault(label.class_index, []).append(iou)
    weights = {
        index: np.interp(np.median(ious[index]), [_LOOSE_IOU, _TIGHT_IOU], [0, _MOST_WEIGHT])
        for index in indices
        if index in ious
    }
    return {index: round(float(weight), 2) for index, weight in weights.items()}

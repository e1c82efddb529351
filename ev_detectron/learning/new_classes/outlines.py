"""What the refiner adds to the labels of new classes."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import torch
from detectron2.structures import BitMasks
from torch import Tensor
from torchvision.ops import box_iou

from ...data.mapper import refiner_photo
from ...modeling.refiners.masks import Mask
from ...modeling.stages.instances import normalized_boxes
from ...runtime.fingerprints import digest
from ..examples import Example, Label
from ..student import Student
from ..work import Work

MASK_SIZE = (448, 448)
_MOST_MEASURED_IMAGES, _MOST_LABELS = 6, 30
# A label's box is worth nothing, and then all, beside its mask's if the two agree by these IoUs.
_LOOSE_IOU, _TIGHT_IOU, _MOST_WEIGHT = 0.8, 0.95, 0.9


def some_examples(examples: Sequence[Example], indices: Sequence[int], most: int) -> list[Example]:
    """Labelled ones for the refiner: two for each class, and others until there are `most`."""
    labelled, chosen = [example for example in examples if example.labels], set()
    for index in indices:
        chosen.update([x for x in labelled if index in (y.class_index for y in x.labels)][:2])
    chosen.update([x for x in labelled if x not in chosen][: max(most - len(chosen), 0)])
    return [example for example in labelled if example in chosen]


def some_labels(example: Example) -> list[Label]:
    """As many as are worth the refiner's time, of each class in turn."""
    by_class: dict[int, list[Label]] = {}
    for label in example.labels:
        by_class.setdefault(label.class_index, []).append(label)
    turns = zip_longest(*by_class.values())
    return [label for turn in turns for label in turn if label][:_MOST_LABELS]


def refiner_masks(student: Student, example: Example, boxes: Tensor, work: Work) -> Tensor:
    """(N, *MASK_SIZE) booleans for (N, 4) corners from 0 to 1. None of them is empty."""
    refinement = student.start.model.refinement
    assert refinement is not None
    photo = refiner_photo(student.mapper.prepared(example.open()))

    def segment() -> Tensor:
        refiner = refinement.refiner.to(student.device)
        with student.start.conditioned.inference():
            segments = refiner.segment(refiner.encode(photo), boxes)
        pairs = zip(segments, boxes.tolist(), strict=True)
        return torch.tensor(np.array([Mask.from_segment(*x, MASK_SIZE).whole() for x in pairs]))

    options = [student.cfg.EVIDENCE.REFINER[key] for key in ("WEIGHTS", "DECODER", "SIZE")]
    # The last bits of a box depend on the number of threads.
    return work.kept(
        ["masks", digest(photo, (1000 * boxes).round()), refinement.name, options], segment
    )


def mask_boxes(student: Student, example: Example, boxes: Tensor, work: Work) -> Tensor:
    """For each of (N, 4) corners from 0 to 1, those of the refiner's mask. Without one, itself."""
    if not student.start.model.refinement or not len(boxes):
        return boxes
    masks = BitMasks(refiner_masks(student, example, boxes, work))
    return normalized_boxes(masks.get_bounding_boxes().tensor, MASK_SIZE)


def box_weights(
    student: Student, examples: Sequence[Example], indices: Sequence[int], work: Work
) -> dict[int, float]:
    """By class, how far a detection's box should move towards its mask's.

    Some people draw boxes that are wider than the outline, and the model should follow them.
    """
    ious: dict[int, list[float]] = {}
    measured = some_examples(examples, indices, _MOST_MEASURED_IMAGES)

    def measure(example: Example) -> list[float]:
        boxes = torch.tensor([label.box for label in some_labels(example)])
        return box_iou(boxes, mask_boxes(student, example, boxes, work)).diagonal().tolist()

    for example, found in zip(
        measured, work.each("Measuring outlines", measured, measure), strict=True
    ):
        for label, iou in zip(some_labels(example), found, strict=True):
            ious.setdefault(label.class_index, []).append(iou)
    weights = {
        index: np.interp(np.median(ious[index]), [_LOOSE_IOU, _TIGHT_IOU], [0, _MOST_WEIGHT])
        for index in indices
        if index in ious
    }
    return {index: round(float(weight), 2) for index, weight in weights.items()}

"""A detector's objects, with those that a person has added, replaced and rejected."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...errors import InputError
from ...evidence.objects import ObjectClaim
from ...modeling.refiners.calibration import ScoreCalibration, sigmoid
from ...modeling.refiners.labels import LABEL_SCORE, Candidates, as_alternative
from ...modeling.refiners.masks import NESTED, Mask, overlaps
from ...modeling.stages.instances import copy_instances, normalized_boxes, rescale
from ..regions import CONFIDENT_SCORE
from .likeness import Looks
from .pixels import box_mask
from .placing import SAME_MASK_IOU, TWIN_IOU, Placement, can_do_with, parted, without
from .proposals import box_ious, corners_of

# A box that matches no detection's rejects those that it covers this much of.
_ENCLOSED = 0.8
_TOUCHING_IOU = 0.1
# With a point, a box that fits this well is one label's own, and one that fits this little will do.
_SAME_BOX_IOU, _LOOSE_BOX_IOU = 0.95, 0.3


class Detections:
    """One image's detections before any click, at the size of the refiner's masks.

    Args:
        instances: without masks, and with their final scores.
        masks: None for a model that has only boxes.
        as_labels: whether the likely ones are to share no pixels, as a refiner's do.
    """

    def __init__(self, instances: Instances, masks: list[Mask] | None, *, as_labels: bool) -> None:
        self.instances, self._as_labels, self._has_masks = instances, as_labels, masks is not None
        size = instances.image_size
        self.boxes = normalized_boxes(instances.pred_boxes.tensor, size).cpu().numpy()
        self.masks = [box_mask(box, size) for box in self.boxes] if masks is None else masks
        self.classes = instances.pred_classes.cpu().numpy()
        self.scores = instances.scores.detach().double().cpu().numpy()

    @classmethod
    def of_model(cls, instances: Instances, size: tuple[int, int]) -> "Detections":
        """From a model's own, of any size and with masks in any form."""
        if type(instances.get_fields().get("pred_boxes")) is not Boxes:
            raise InputError("'objects' need a model that returns objects with upright boxes.")
        scaled = rescale(instances, *size)
        pasted = scaled.get_fields().pop("pred_masks", None)
        masks = None if pasted is None else list(map(Mask.from_pixels, pasted.cpu().numpy()))
        return cls(scaled, masks, as_labels=False)

    @classmethod
    def of_refiner(cls, found: Candidates, calibration: ScoreCalibration | None) -> "Detections":
        """From those that a refiner has segmented."""
        instances = copy_instances(found.instances)
        if calibration:
            scores = calibration.probabilities(found.features, found.claims)
            instances.scores = instances.scores.new_tensor(scores)
        return cls(instances, found.masks, as_labels=True)

    @property
    def labels(self) -> list[tuple[int, Mask]]:
        """The class and mask of each confident detection, best first."""
        scores, masks = self._visible
        rows = np.argsort(-scores, kind="stable")[: (scores >= CONFIDENT_SCORE).sum()]
        return [(self.classes[row], masks[row]) for row in rows]

    def corrected(
        self,
        placed: Sequence[Placement],
        absent: Sequence[ObjectClaim],
        looks: Looks,
        options: CfgNode,
        counted: Collection[int],
    ) -> Instances:
        """The `placed` objects in order, with a score of 1, and then the others, best first.

        Args:
            options: `EVIDENCE.OBJECTS`.
            counted: the classes that have an exact count, which no look-alike may add to.
        """
        boxes = np.array([self._box_of(placement) for placement in placed]).reshape(-1, 4)
        shown = np.array([placement.class_index for placement in placed], int)
        size = self.instances.image_size
        shapes = [p.mask for p in placed] if self._has_masks else [box_mask(b, size) for b in boxes]
        ious = overlaps(self.masks, shapes)
        same_class = self.classes[:, None] == shown
        replaced = self._replaced_by(placed, ious, same_class)
        rejected = np.zeros(len(self.masks), bool)
        for claim in absent:
            rejected |= self._rejected_by(claim)

        # A label that gives way to an object of its own class was only drawn badly.
        relabelled = replaced.any(axis=1) & (self._visible[0] >= CONFIDENT_SCORE)
        mistaken = (rejected | relabelled) & ~(same_class & (ious > _TOUCHING_IOU)).any(axis=1)
        scores = self._rescored(placed, mistaken, looks, options, counted)

        (rows,) = (~rejected & ~replaced.any(axis=1)).nonzero()
        scores, masks = self._labelled(rows, scores[rows])
        own_masks = self._share_pixels(placed, rows, scores, masks) if self._has_masks else []
        order = np.argsort(-scores, kind="stable")
        others = self._subset(rows[order], scores[order])
        sources = [int(column.argmax()) if column.any() else None for column in (ious * replaced).T]
        result = _joined(self._pointed_at(boxes, shown, sources), others)
        if self._has_masks:
            whole = np.zeros((len(result), *size), bool)
            for target, mask in zip(whole, [*own_masks, *(masks[i] for i in order)], strict=True):
                target[mask.place] = mask.pixels
            result.pred_masks = torch.from_numpy(whole).to(result.scores.device)
        return result

    def _box_of(self, placement: Placement) -> Sequence[float] | np.ndarray:
        claim = placement.claim
        keeps_its_box = not (self._has_masks and claim.segmentation)
        return claim.box if claim.box and keeps_its_box else corners_of(placement.mask)

    @cached_property
    def _visible(self) -> tuple[np.ndarray, list[Mask]]:
        """The scores and masks that the person has seen."""
        return self._labelled(np.arange(len(self.masks)), self.scores)

    def _replaced_by(
        self, placed: Sequence[Placement], ious: np.ndarray, same_class: np.ndarray
    ) -> np.ndarray:
        """(detections, placed): whether it is of that object, of a part, or the mask it repairs."""
        found, (scores, seen) = ious > SAME_MASK_IOU, self._visible
        if not self._has_masks:
            return found
        is_part = overlaps(self.masks, [placement.mask for placement in placed], of_row=True) > 0.5
        for column, (claim, *_) in enumerate(placed):
            if claim.points:
                clicked = _holding(seen, claim.points)
                # A confident label beside the click rather lies on the object, as food on a plate.
                beside = ~clicked & (scores >= CONFIDENT_SCORE) & ~same_class[:, column]
                found[:, column] &= ~beside | (ious[:, column] > TWIN_IOU)
                is_part[:, column] |= clicked & _holding(seen, claim.outside)
        found |= same_class & is_part
        return found

    def _rejected_by(self, claim: ObjectClaim) -> np.ndarray:
        found = of_class = np.array([claim.covers_class(i) for i in self.classes.tolist()], bool)
        if claim.names_a_label:
            found = of_class & _holding(self.masks, claim.points)
        elif claim.points:
            found = of_class & _holding(self._visible[1], claim.points)
        if claim.box:
            ious = found * box_ious(self.boxes, [claim.box])[:, 0]
            if claim.names_a_label and ious.max(initial=0) > _SAME_BOX_IOU:
                found = np.arange(len(ious)) == (ious + 1e-3 * self.scores * found).argmax()
            elif (self.scores[ious >= SAME_MASK_IOU] >= LABEL_SCORE).any() or claim.points:
                found = ious >= (_LOOSE_BOX_IOU if claim.points else SAME_MASK_IOU)
            else:
                enclosed = box_ious(self.boxes, [claim.box], of_row=True)[:, 0] > _ENCLOSED
                found = (ious >= SAME_MASK_IOU) | (found & enclosed)
        # A second detection of a rejected object must not take its place.
        (rows,) = found.nonzero()
        twins = overlaps(self.masks, [self.masks[row] for row in rows]) > SAME_MASK_IOU
        hidden = self._visible[0] < CONFIDENT_SCORE
        return found | (of_class & hidden & twins.any(axis=1))

    def _rescored(
        self,
        placed: Sequence[Placement],
        mistaken: np.ndarray,
        looks: Looks,
        options: CfgNode,
        counted: Collection[int],
    ) -> np.ndarray:
        """The scores, raised by the objects of their class and lowered by its `mistaken` ones."""
        shift = np.zeros(len(self.masks))
        for index in {placement.class_index for placement in placed} - set(counted):
            examples = [p.mask for p in placed if p.class_index == index]
            rows, likeness = self._like(index, examples, looks)
            shift[rows] += options.PRESENT + options.RISE * likeness**2
        for index in set(self.classes[mistaken].tolist()):
            (examples_at,) = (mistaken & (self.classes == index)).nonzero()
            rows, likeness = self._like(index, [self.masks[row] for row in examples_at], looks)
            shift[rows] -= options.FALL * likeness**2
        with np.errstate(divide="ignore"):
            log_odds = np.log(self.scores.clip(0, 1)) - np.log1p(-self.scores.clip(0, 1))
        return np.where(shift == 0, self.scores, sigmoid(log_odds + shift))

    def _like(
        self, class_index: int, examples: list[Mask], looks: Looks
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows of a class, and how much each looks like one of `examples`."""
        (rows,) = (self.classes == class_index).nonzero()
        return rows, looks.likeness([self.masks[row] for row in rows], examples)

    def _labelled(self, rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, list[Mask]]:
        masks = [self.masks[row] for row in rows]
        if not self._as_labels:
            return scores, masks
        found = Candidates(self._subset(rows, scores), masks, np.empty(0), np.empty(0))
        scores, pixels = found.scores_and_labels(None)
        for row, kept in pixels.items():
            mask = masks[row]
            masks[row] = Mask(mask.image_size, mask.top, mask.left, kept, mask.logits)
        return scores, masks

    def _share_pixels(
        self, placed: Sequence[Placement], rows: np.ndarray, scores: np.ndarray, masks: list[Mask]
    ) -> list[Mask]:
        """The masks of `placed`. The others' `scores` and `masks` give way to them, in place."""
        found = parted(placed)
        covered, areas = overlaps(masks, found, of_row=True), [m.pixels.sum() for m in found]
        for row, column in np.argwhere(covered).tolist():
            placement, mask = placed[column], masks[row]
            same_class = self.classes[rows[row]] == placement.class_index
            at_a_point = same_class and any(map(mask.contains, placement.claim.points))
            if not at_a_point and not (self._as_labels and scores[row] >= LABEL_SCORE):
                continue
            is_sure = scores[row] >= CONFIDENT_SCORE
            nested = covered[row, column] > NESTED and mask.pixels.sum() < areas[column]
            keeps_pixels = is_sure and (nested or placement.claim.points)
            if keeps_pixels and can_do_with(placement, rest := without(found[column], mask)):
                found[column] = rest
            elif (
                covered[row, column] <= 0.5 and (rest := without(mask, found[column])).pixels.any()
            ):
                masks[row] = rest
            elif at_a_point or not is_sure:
                scores[row] = as_alternative(scores[row])
        return found

    def _subset(self, rows: np.ndarray, scores: np.ndarray) -> Instances:
        subset = self.instances[torch.from_numpy(rows).to(self.instances.scores.device)]
        subset.scores = subset.scores.new_tensor(scores)
        return subset

    def _pointed_at(
        self, boxes: np.ndarray, classes: np.ndarray, sources: list[int | None]
    ) -> dict[str, Any]:
        """Their fields. Any other, such as keypoints, is that of the detection in `sources`."""
        fields: dict[str, Any] = {}
        for name, values in self.instances.get_fields().items():
            if isinstance(values, Tensor):
                fields[name] = values.new_zeros(len(sources), *values.shape[1:])
                for row, source in enumerate(sources):
                    fields[name][row] = 0 if source is None else values[source]
        corners = boxes * (self.instances.image_size[::-1] * 2)
        return fields | {
            "pred_boxes": Boxes(self.instances.pred_boxes.tensor.new_tensor(corners)),
            "scores": fields["scores"].fill_(1),
            "pred_classes": fields["pred_classes"].new_tensor(classes),
        }


def _holding(masks: Sequence[Mask], points: Sequence[Sequence[float]]) -> np.ndarray:
    return np.array([any(map(mask.contains, points)) for mask in masks], bool)


def _joined(fields: dict[str, Any], others: Instances) -> Instances:
    """New objects before `others`, which keep only the fields that those have too."""
    kept = {name: others.get(name) for name in fields}
    return Instances.cat([Instances(others.image_size, **both) for both in (fields, kept)])

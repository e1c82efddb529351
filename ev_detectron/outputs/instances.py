"""One image's detections: as annotations, in words and as a picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.structures import Instances, pairwise_iou
from detectron2.utils.visualizer import Visualizer
from torch.nn import functional as F

from ..conditioning.regions import CONFIDENT_SCORE, SAME_OBJECT_IOU
from ..modeling.stages.instances import rescale
from .base import Change, Presenter, Result
from .coco_results import coco_results

_NOTABLE_SCORE_CHANGE = 0.05


def _confident(instances: Instances) -> Instances:
    return instances[instances.scores > CONFIDENT_SCORE]


def _counterparts(detections: Instances, others: Instances) -> list[float]:
    """For each detection, the score of the one of `others` with its class and place, or 0."""
    overlaps = pairwise_iou(detections.pred_boxes, others.pred_boxes)
    overlaps *= detections.pred_classes[:, None] == others.pred_classes
    nearest = F.pad(overlaps, (1, 0), value=SAME_OBJECT_IOU).argmax(dim=1)
    return F.pad(others.scores, (1, 0))[nearest].tolist()


def describe_changes(
    before: Instances, after: Instances, class_names: Sequence[str]
) -> list[Change]:
    """One for each confident detection that was added, removed, relabelled or rescored."""
    before, after = before.to("cpu"), after.to("cpu")
    old, new = _confident(before), _confident(after)
    old_names, new_names = (
        [class_names[i] for i in found.pred_classes.tolist()] for found in (old, new)
    )
    gone = {row: now for row, now in enumerate(_counterparts(old, after)) if now <= CONFIDENT_SCORE}
    overlaps = pairwise_iou(new.pred_boxes, old.pred_boxes).tolist()
    changes = []

    def note(verb: str, names: list[str], was: float, now: float) -> None:
        changes.append(Change(verb, names, f"{verb} {' as '.join(names)}: {was:.2f} -> {now:.2f}"))

    scores = zip(_counterparts(new, before), new.scores.tolist(), strict=True)
    for name, (was, now), overlap in zip(new_names, scores, overlaps, strict=True):
        replaced = max(gone, key=overlap.__getitem__, default=None)
        if was > CONFIDENT_SCORE:
            if abs(now - was) >= _NOTABLE_SCORE_CHANGE:
                note("raised" if now > was else "lowered", [name], was, now)
        elif replaced is not None and overlap[replaced] > SAME_OBJECT_IOU:
            del gone[replaced]
            note("relabelled", [old_names[replaced], name], old.scores[replaced].item(), now)
        else:
            note("added", [name], was, now)
    for row, now in gone.items():
        note("removed", [old_names[row]], old.scores[row].item(), now)
    return changes


class InstancePresenter(Presenter):
    """Detections. Pictures and descriptions cover the confident ones."""

    # Masks that are not yet pasted.
    output, changes_output = "detections", "boxes"
    confident_score = CONFIDENT_SCORE
    unchanged = "no confident detection changed"

    def export(self, output: dict[str, Any], image: dict[str, Any]) -> tuple[list[Result], dict]:
        return coco_results(output["instances"], image, self.classes), {}

    def changes(self, before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
        return describe_changes(before["instances"], after["instances"], self.classes.names)

    def draw(self, photo: np.ndarray, output: dict[str, Any]) -> np.ndarray:
        instances = rescale(_confident(output["instances"]), *photo.shape[:2]).to("cpu")
        classes = instances.pred_classes.tolist()
        scored = zip(classes, instances.scores.tolist(), strict=True)
        visualizer = Visualizer(photo)
        visualizer.overlay_instances(
            boxes=instances.pred_boxes,
            masks=instances.pred_masks.numpy() if instances.has("pred_masks") else None,
            labels=[f"{self.drawable_name(index)} {score:.0%}" for index, score in scored],
            assigned_colors=[self.color(index) for index in classes],
            alpha=0.25,
        )
        return visualizer.get_output().get_image()

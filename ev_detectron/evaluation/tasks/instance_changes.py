"""One image's detections: as annotations, in words and as a picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.structures import Instances, pairwise_iou
from detectron2.utils.visualizer import Visualizer

from ...conditioning.objects import SAME_OBJECT_IOU
from ...modeling.instances import rescale
from .base import Presenter, Result
from .coco_results import coco_results

CONFIDENT_SCORE = 0.7
_NOTABLE_SCORE_CHANGE = 0.05


def _confident(instances: Instances) -> Instances:
    return instances[instances.scores > CONFIDENT_SCORE]


def _counterpart(one: Instances, others: Instances) -> float:
    """The best score that `others` give the same class in the same place."""
    same = pairwise_iou(one.pred_boxes, others.pred_boxes)[0] > SAME_OBJECT_IOU
    return max(
        others.scores[same & (others.pred_classes == one.pred_classes)].tolist(), default=0.0
    )


def describe_changes(before: Instances, after: Instances, class_names: Sequence[str]) -> list[str]:
    """A line for each confident detection that was added, removed or rescored."""
    lines = []
    for instances, others in ((after, before), (before, after)):
        confident = _confident(instances)
        for one in (confident[index] for index in range(len(confident))):
            own, other = one.scores.item(), _counterpart(one, others)
            old, new = (other, own) if instances is after else (own, other)
            if other <= CONFIDENT_SCORE:
                verb = "added" if instances is after else "removed"
            elif instances is after and abs(new - old) >= _NOTABLE_SCORE_CHANGE:
                verb = "raised" if new > old else "lowered"
            else:
                continue
            lines.append(f"{verb} {class_names[one.pred_classes.item()]}: {old:.2f} -> {new:.2f}")
    return lines


class InstancePresenter(Presenter):
    # Masks that are not yet pasted.
    output, quick_output = "detections", "boxes"
    unchanged = "no confident detection changed"

    def export(self, output: dict[str, Any], image: dict[str, Any]) -> tuple[list[Result], dict]:
        return coco_results(output["instances"], image, self.classes), {}

    def describe_changes(self, before: dict[str, Any], after: dict[str, Any]) -> list[str]:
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

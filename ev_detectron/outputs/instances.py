"""One image's detections: as annotations, in words and as a picture.

Words and pictures are made from the annotations, so that they can follow any cut of the scores.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pycocotools.mask as mask_util
import torch
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch.nn import functional as F
from torchvision.ops import box_convert

from ..conditioning.regions import CONFIDENT_SCORE, SAME_OBJECT_IOU
from ..modeling.refiners.calibration import expected_errors
from .base import Change, Presenter, Result
from .coco_results import coco_results
from .drawing import DrawnObject, draw_objects

_NOTABLE_SCORE_CHANGE = 0.05
# A label under this score is marked for a look. Only the least likely of an image are.
SUSPECT_SCORE, _MOST_SUSPECTS = 0.85, 8


def _counterparts(detections: Instances, others: Instances) -> list[float]:
    """For each detection, the score of the one of `others` with its class and place, or 0."""
    overlaps = pairwise_iou(detections.pred_boxes, others.pred_boxes)
    overlaps *= detections.pred_classes[:, None] == others.pred_classes
    nearest = F.pad(overlaps, (1, 0), value=SAME_OBJECT_IOU).argmax(dim=1)
    return F.pad(others.scores, (1, 0))[nearest].tolist()


def describe_changes(
    before: Instances,
    after: Instances,
    class_names: Sequence[str],
    min_score: float = CONFIDENT_SCORE,
) -> list[Change]:
    """One for each label, from `min_score` up, that was added, removed, relabelled or rescored."""
    old, new = (found[found.scores >= min_score] for found in (before, after))
    old_names, new_names = (
        [class_names[i] for i in found.pred_classes.tolist()] for found in (old, new)
    )
    # A score of 0 stands for no detection.
    least = max(min_score, 1e-12)
    gone = {row: now for row, now in enumerate(_counterparts(old, after)) if now < least}
    overlaps = pairwise_iou(new.pred_boxes, old.pred_boxes).tolist()
    changes = []

    def note(verb: str, names: list[str], was: float, now: float) -> None:
        changes.append(Change(verb, names, f"{verb} {' as '.join(names)}: {was:.2f} -> {now:.2f}"))

    scores = zip(_counterparts(new, before), new.scores.tolist(), strict=True)
    for name, (was, now), overlap in zip(new_names, scores, overlaps, strict=True):
        replaced = max(gone, key=overlap.__getitem__, default=None)
        if was >= least:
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
    """Detections. `changes`, `draw` and `panels` take what `labels` returns.

    Attributes:
        min_score: words and pictures cover the detections with this score or more.
    """

    # Masks that are not yet pasted.
    output, changes_output = "detections", "boxes"
    min_score = CONFIDENT_SCORE
    unchanged = "no confident detection changed"

    def export(self, output: dict[str, Any], image: dict[str, Any]) -> tuple[list[Result], dict]:
        return coco_results(output["instances"], image, self.classes), {}

    def for_record(
        self, output: dict[str, Any], image: dict[str, Any], panel: Sequence[int] | None
    ) -> list[Result]:
        """Annotations to describe and draw later. Masks have the `panel`'s height and width."""
        annotations = coco_results(output["instances"], image, self.classes, mask_size=panel or ())
        return [{k: v for k, v in found.items() if k != "image_id"} for found in annotations]

    @staticmethod
    def labels(annotations: list[Result], image: dict[str, Any]) -> dict[str, Any]:
        """Annotations, with the "height" and "width" that their boxes are in."""
        return {"annotations": annotations, "height": image["height"], "width": image["width"]}

    def changes(self, before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
        old, new = self._instances(before), self._instances(after)
        return describe_changes(old, new, self.classes.names, self.min_score)

    def draw(self, photo: np.ndarray, output: dict[str, Any]) -> np.ndarray:
        height, width = photo.shape[:2]
        objects = []
        for found in self._kept(output):
            index = self.classes.category_ids.index(found["category_id"])
            left, top, right, bottom = _normalized_box(found, output)
            box = (left * width, top * height, right * width, bottom * height)
            mask = sampled_mask(rle, height, width) if (rle := found.get("segmentation")) else None
            name = self.classes.names[index]
            objects.append(DrawnObject(name, found["score"], self.color(index), box, mask))
        return draw_objects(photo, objects)

    def risks(self, labels: dict[str, Any]) -> dict[str, Any]:
        """The "expected" numbers of wrong and missed objects, and the "suspects" among the labels.

        A suspect has a "name", a "score" and a "box" of corners from 0 to 1.
        """
        scores = np.array([found["score"] for found in labels["annotations"]])
        wrong, missed = expected_errors(scores, self.min_score)
        names = dict(zip(self.classes.category_ids, self.classes.names, strict=True))
        weakest = sorted(self._kept(labels), key=lambda found: found["score"])[:_MOST_SUSPECTS]
        suspects = [
            {
                "name": names[found["category_id"]],
                "score": round(found["score"], 3),
                "box": [round(corner, 3) for corner in _normalized_box(found, labels)],
            }
            for found in weakest
            if found["score"] < SUSPECT_SCORE
        ]
        return {
            "expected": {"wrong": round(wrong, 3), "missed": round(missed, 3)},
            "suspects": suspects,
        }

    def _kept(self, labels: dict[str, Any]) -> list[Result]:
        return [found for found in labels["annotations"] if found["score"] >= self.min_score]

    def _instances(self, labels: dict[str, Any]) -> Instances:
        annotations, ids = labels["annotations"], self.classes.category_ids
        boxes = torch.tensor([found["bbox"] for found in annotations]).view(-1, 4)
        return Instances(
            (labels["height"], labels["width"]),
            pred_boxes=Boxes(box_convert(boxes, "xywh", "xyxy")),
            scores=torch.tensor([found["score"] for found in annotations], dtype=torch.float64),
            pred_classes=torch.tensor([ids.index(found["category_id"]) for found in annotations]),
        )


def _normalized_box(annotation: Result, labels: dict[str, Any]) -> list[float]:
    (left, top, width, height), across, down = annotation["bbox"], labels["width"], labels["height"]
    return [left / across, top / down, (left + width) / across, (top + height) / down]


def sampled_mask(rle: dict[str, Any], height: int, width: int) -> np.ndarray:
    """An RLE of any size as (height, width) booleans."""
    mask = mask_util.decode(rle)
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(mask.shape, (height, width), strict=True)
    )
    return np.ascontiguousarray(mask[:, columns][rows] > 0)

"""Checks that a data set's objects are ground truth that a model can learn and be scored on."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import pycocotools.mask as mask_util
from detectron2.structures import BoxMode

from ..errors import InputError

logger = logging.getLogger(__name__)

Annotation = dict[str, Any]
# Below any cut-off in common use, and above the thresholds that detectors are scored at.
_LEAST_CREDIBLE_SCORE = 0.2


def confident_objects(annotations: list[Annotation], min_score: float | None) -> list[Annotation]:
    """Drop objects that score under `min_score`. If it is None, refuse a file with weak ones."""

    def is_below(annotation: Annotation, least: float) -> bool:
        return annotation.get("score") not in (None, "") and float(annotation["score"]) < least

    if min_score is not None:
        return [annotation for annotation in annotations if not is_below(annotation, min_score)]
    if weak := sum(is_below(annotation, _LEAST_CREDIBLE_SCORE) for annotation in annotations):
        raise InputError(
            f"{weak} of its {len(annotations)} objects score under {_LEAST_CREDIBLE_SCORE}, so it "
            "holds a model's weak guesses, and not ground truth. To keep only the confident ones, "
            "export it with `predict --min-score 0.7`, or in a config add MIN_SCORE: 0.7 beside "
            "INSTANCES. If a person has checked them all, set MIN_SCORE: 0."
        )
    return annotations


def drop_empty_objects(records: Sequence[dict], class_names: Sequence[str], dataset: str) -> None:
    """Remove, in place, the objects that cover no pixel. Tools leave them after an erasure."""
    dropped = defaultdict(list)
    for record in (record for record in records if "annotations" in record):
        kept = []
        for annotation in record["annotations"]:
            if reason := _why_empty(annotation, record):
                dropped[reason].append(describe_object(record, annotation, class_names))
            else:
                kept.append(annotation)
        record["annotations"] = kept
    for reason, objects in dropped.items():
        logger.warning(
            f"Left out {len(objects)} empty object(s) of '{dataset}', {reason}: "
            f"{'; '.join(objects[:5])}."
        )


def describe_object(record: dict, annotation: Annotation, class_names: Sequence[str]) -> str:
    """Describe an object for a message, such as "annotation 7 ('cat') of a.jpg"."""
    number = annotation.get("source_id")
    subject = "an object" if number is None else f"annotation {number}"
    return f"{subject} ('{_name(annotation['category_id'], class_names)}') of {record['file_name']}"


def single_objects(record: dict) -> list[Annotation]:
    """The record's objects that are not crowds."""
    return [obj for obj in record.get("annotations", []) if not obj.get("iscrowd")]


def check_masks(data_sets: Sequence[Sequence[dict]]) -> None:
    """Refuse objects without masks, unless they are a whole data set beside one that has masks."""
    with_masks = [
        records
        for records in data_sets
        if any("segmentation" in obj for record in records for obj in single_objects(record))
    ]
    for record in (record for records in with_masks or data_sets for record in records):
        if not all("segmentation" in obj for obj in single_objects(record)):
            raise InputError(
                f"{record['file_name']}: an object has no segmentation. To train on boxes alone, "
                "set MODEL.MASK_ON False. To learn masks from the other images, put those that "
                "have only boxes in a data set of their own."
            )


def check_crowds(records: Sequence[dict], class_names: Sequence[str], dataset: str) -> None:
    """Refuse a class that is mostly crowds, which are neither trained on nor scored."""
    objects = [annotation for record in records for annotation in record.get("annotations", [])]
    totals = Counter(annotation["category_id"] for annotation in objects)
    crowds = Counter(a["category_id"] for a in objects if a.get("iscrowd"))
    for index, count in crowds.items():
        if 2 * count > totals[index]:
            raise InputError(
                f"In '{dataset}', {count} of the {totals[index]} objects of the class "
                f"'{_name(index, class_names)}' have iscrowd 1, and crowds are neither trained on "
                "nor scored. CVAT marks every brush mask so. To use them as objects, add "
                "CROWDS: objects beside each INSTANCES under EVIDENCE.DATASETS, or set their "
                "iscrowd to 0. If they are crowds, add CROWDS: ignore. `learn` takes --crowds."
            )
    if crowds:
        logger.warning(
            f"{crowds.total()} of the {len(objects)} objects of '{dataset}' have iscrowd 1, so "
            "are neither trained on nor scored. If they are CVAT's brush masks, add CROWDS: "
            "objects. If they are crowds, CROWDS: ignore turns this note off."
        )


def _name(index: int, class_names: Sequence[str]) -> str:
    return class_names[index] if index < len(class_names) else str(index)


def _why_empty(annotation: Annotation, record: dict) -> str | None:
    left, top, width, height = annotation["bbox"][:4]
    if annotation["bbox_mode"] == BoxMode.XYXY_ABS:
        width, height = width - left, height - top
    if width > 0 and height > 0:
        beyond = left >= record.get("width", math.inf) or top >= record.get("height", math.inf)
        return "outside the image" if beyond or left + width <= 0 or top + height <= 0 else None
    mask = annotation.get("segmentation", [])
    is_compressed = isinstance(mask, dict) and not isinstance(mask["counts"], list)
    has_mask = mask_util.area(mask) if is_compressed else len(mask)
    return None if has_mask else "with no box and no mask"

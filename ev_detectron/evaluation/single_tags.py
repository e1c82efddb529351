"""What one tag, true or false, does to a detector's confident detections."""

from collections import defaultdict
from typing import Any

import pycocotools.mask as mask_util
from detectron2.config import CfgNode

from ..conditioning import ConditionedModel
from ..conditioning.regions import CONFIDENT_SCORE, SAME_OBJECT_IOU
from ..errors import InputError
from ..evidence import Evidence
from ..outputs.base import Result
from .evaluation_set import EvaluationSet
from .false_evidence import class_order
from .trials import Trial

SURE_SCORE = 0.99
# Invented objects are rare, so each image meets several false tags, one at a time.
FALSE_TAG_DRAWS = 5


class SingleTags:
    """Trials of one method with one tag an image, drawn from the ground truth. Run them first."""

    def __init__(self, cfg: CfgNode, conditioned: ConditionedModel, data: EvaluationSet) -> None:
        if not data.labels.are_objects:
            raise InputError("The study of single tags is for models that detect objects.")
        self._cfg, self._conditioned, self._data = cfg, conditioned, data
        self._present: dict[Any, list[int]] = {}
        self._absent: dict[Any, list[int]] = {}
        for record in data.labelled:
            present, order = data.labels.present(record), class_order(record, data.classes)
            self._present[record["image_id"]] = [i for i in order if i in (present or ())]
            self._absent[record["image_id"]] = [i for i in order if i not in (present or ())]
        self.trials = [
            self._trial("tags", self._present, slice(0)),
            self._trial("tags", self._present, slice(1)),
            self._trial("absent_tags", self._present, slice(1)),
            *(self._trial("tags", self._absent, slice(n, n + 1)) for n in range(FALSE_TAG_DRAWS)),
        ]

    def _trial(self, field: str, classes: dict[Any, list[int]], drawn: slice) -> Trial:
        names = self._data.classes.names
        evidence = {
            image_id: Evidence.parse({field: [names[index] for index in indices[drawn]]})
            for image_id, indices in classes.items()
        }
        return Trial("", self._cfg, self._conditioned, evidence, "single tags", output="boxes")

    def figures(self) -> dict[str, Any]:
        """By name, a "count" and the number of cases that it is "of"."""
        ids = self._data.classes.category_ids
        plain, true, denied, *false = (_confident(trial.results) for trial in self.trials)
        kept, spared, invented = [], [], []
        for image_id, there in self._present.items():
            for found in plain[image_id] if there else []:
                if found["category_id"] != ids[there[0]]:
                    kept.append(_is_among(found, true[image_id]))
                elif found["score"] > SURE_SCORE:
                    spared.append(_is_among(found, denied[image_id]))
            for index, after in zip(self._absent[image_id], false, strict=False):
                seen = ({found["category_id"] for found in r[image_id]} for r in (plain, after))
                invented.append([ids[index] in classes for classes in seen] == [False, True])
        cases = {"others_kept": kept, "invented": invented, "sure_kept": spared}
        counts = {
            name: {"count": sum(outcomes), "of": len(outcomes)} for name, outcomes in cases.items()
        }
        return {"method": self._conditioned.method, **counts}


def _confident(results: list[Result]) -> dict[Any, list[Result]]:
    by_image = defaultdict(list)
    for result in results:
        if result["score"] > CONFIDENT_SCORE:
            by_image[result["image_id"]].append(result)
    return by_image


def _is_among(found: Result, others: list[Result]) -> bool:
    boxes = [other["bbox"] for other in others if other["category_id"] == found["category_id"]]
    overlaps = mask_util.iou([found["bbox"]], boxes, [0] * len(boxes))
    return bool(boxes) and bool(overlaps.max() > SAME_OBJECT_IOU)

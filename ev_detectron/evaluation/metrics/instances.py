"""Scoring detections with COCO's measures."""

import json
import logging
import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.evaluation import COCOEvaluator

from ...data.objects import describe_object
from ...outputs.base import Result
from ...outputs.coco_results import coco_results
from .base import Measure, Scoring
from .coco_ground_truth import ground_truth
from .instance_scores import InstanceScores

if TYPE_CHECKING:
    from ..evaluation_set import EvaluationSet

logger = logging.getLogger(__name__)


class InstanceScoring(Scoring):
    # Boxes are the quicker to score.
    tuning_measure = Measure("bbox", "AP", "box", "boxes")

    def __init__(self, cfg: CfgNode, data: "EvaluationSet") -> None:
        super().__init__(cfg, data)
        masks = [Measure("segm", "AP", "mask", "detections")]
        if cfg.EVIDENCE.TEST.BOUNDARIES:
            masks.append(Measure("boundary", "AP", "boundary", "detections"))
        self._all_measures = [*(masks if _has_masks(data) else []), self.tuning_measure]
        self.measures = self._all_measures if cfg.MODEL.MASK_ON else [self.tuning_measure]

    def notice_masks(self, output: dict[str, Any]) -> None:
        """Score masks once an output has any. Mask2Former has them without `MODEL.MASK_ON`."""
        if output["instances"].has("pred_masks"):
            self.measures = self._all_measures

    @cached_property
    def _ground_truth(self) -> dict[str, Any]:
        return ground_truth(self.data)

    def collect(self, output: dict[str, Any], inputs: dict[str, Any]) -> list[Result]:
        self.notice_masks(output)
        return coco_results(output["instances"], inputs, self.data.classes)

    def scores(
        self, results: list[Result], measure: Measure, *, details: bool = True
    ) -> InstanceScores:
        return InstanceScores(self._ground_truth, results, measure.task, by_size=details)

    def evaluator(self, output_dir: str) -> "InstanceEvaluator":
        return InstanceEvaluator(self, output_dir)


def _has_masks(data: "EvaluationSet") -> bool:
    objects = [(record, a) for record in data.labelled for a in record["annotations"]]
    unmasked = [(r, a) for r, a in objects if "segmentation" not in a and not a.get("iscrowd")]
    if unmasked:
        logger.warning(
            f"Mask AP is left out, as {len(unmasked)} of the {len(objects)} objects of "
            f"'{data.name}' have a box and no mask, such as "
            f"{describe_object(*unmasked[0], data.classes.names)}."
        )
    return not unmasked


class InstanceEvaluator(COCOEvaluator):
    """`COCOEvaluator` on exactly the images of an `EvaluationSet`, with no cached ground truth."""

    def __init__(self, scoring: InstanceScoring, output_dir: str) -> None:
        self._scoring, data = scoring, scoring.data
        self._labelled_ids = {record["image_id"] for record in data.labelled}
        truth = ground_truth(data)
        if not self._labelled_ids:
            # COCOEvaluator then saves the predictions without scoring them.
            del truth["annotations"]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "ground_truth.json")
            path.write_text(json.dumps(truth))
            MetadataCatalog.get(folder).set(
                json_file=str(path),
                thing_classes=data.classes.names,
                thing_dataset_id_to_contiguous_id={
                    c: i for i, c in enumerate(data.classes.category_ids)
                },
            )
            super().__init__(folder, output_dir=output_dir)
            MetadataCatalog.remove(folder)

    def process(self, inputs: list[dict], outputs: list[dict]) -> None:
        for one, output in zip(inputs, outputs, strict=True):
            self._scoring.notice_masks(output)
            if one["image_id"] in self._labelled_ids or not self._labelled_ids:
                super().process([one], [output])

    def evaluate(self, img_ids: Any = None) -> dict[str, Any]:
        self._tasks = [m.task for m in self._scoring.measures if m.task != "boundary"]
        return super().evaluate(img_ids)

"""Scoring detections with COCO's measures."""

import json
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.evaluation import COCOEvaluator

from ..evaluation_set import EvaluationSet
from .base import Measure, Result, Scoring
from .coco_ground_truth import ground_truth
from .coco_results import coco_results
from .instance_scores import InstanceScores


class InstanceScoring(Scoring):
    # Boxes are the quicker to score.
    tuning_measure = Measure("bbox", "AP", "box", "boxes")

    def __init__(self, cfg: CfgNode, data: EvaluationSet) -> None:
        super().__init__(cfg, data)
        masks = [Measure("segm", "AP", "mask", "detections")]
        masks += [
            Measure("boundary", "AP", "boundary", "detections")
        ] * cfg.EVIDENCE.TEST.BOUNDARIES
        self.measures = [
            *(masks if cfg.MODEL.MASK_ON and _has_masks(data) else []),
            self.tuning_measure,
        ]

    @cached_property
    def _ground_truth(self) -> dict[str, Any]:
        return ground_truth(self.data)

    def collect(self, output: dict[str, Any], inputs: dict[str, Any]) -> list[Result]:
        return coco_results(output["instances"], inputs, self.data.classes)

    def scores(
        self, results: list[Result], measure: Measure, *, details: bool = True
    ) -> InstanceScores:
        return InstanceScores(self._ground_truth, results, measure.task, by_size=details)

    def evaluator(self, output_dir: str) -> "InstanceEvaluator":
        tasks = [one.task for one in self.measures if one.task != "boundary"]
        return InstanceEvaluator(self.data, output_dir, tasks)


def _has_masks(data: EvaluationSet) -> bool:
    return all("segmentation" in a for record in data.labelled for a in record["annotations"])


class InstanceEvaluator(COCOEvaluator):
    """`COCOEvaluator` on exactly the images of an `EvaluationSet`, with no cached ground truth."""

    def __init__(self, data: EvaluationSet, output_dir: str, tasks: list[str]) -> None:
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
            super().__init__(folder, tasks=tasks, output_dir=output_dir)
            MetadataCatalog.remove(folder)

    def process(self, inputs: list[dict], outputs: list[dict]) -> None:
        for one, output in zip(inputs, outputs, strict=True):
            if one["image_id"] in self._labelled_ids or not self._labelled_ids:
                super().process([one], [output])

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
    """Box AP, and mask AP where the outputs and the labels have masks."""

    # Boxes are faster to score than masks.
    tuning_measure = Measure("bbox", "AP", "box", "boxes")

    def __init__(self, cfg: CfgNode, data: "EvaluationSet") -> None:
        super().__init__(cfg, data)
        masks = [Measure("segm", "AP", "mask", "detections")]
        if cfg.EVIDENCE.TEST.BOUNDARIES:
            masks.append(Measure("boundary", "AP", "boundary", "detections"))
        self._all_measures = [*(masks if _has_masks(data) else []), self.tuning_measure]
        self.measures = self._all_measures if cfg.MODEL.MASK_ON else [self.tuning_measure]

    @cached_property
    def _ground_truth(self) -> dict[str, Any]:
        return ground_truth(self.data)

    def collect(self, output: dict[str, Any], inputs: dict[str, Any]) -> list[Result]:
        # Mask2Former and a refiner give masks without MODEL.MASK_ON.
        if output["instances"].has("pred_masks"):
            self.measures = self._all_measures
        return coco_results(output["instances"], inputs, self.data.classes)

    def scores(
        self, results: list[Result], measure: Measure, *, details: bool = True
    ) -> InstanceScores:
        return InstanceScores(self._ground_truth, results, measure.task, by_size=details)

    def write_files(self, results: list[Result], output_dir: Path) -> dict[str, Any]:
        data, truth = self.data, dict(self._ground_truth)
        if not data.labelled:
            # COCOEvaluator then saves the predictions without scoring them.
            del truth["annotations"]
        # COCOEvaluator names each class's AP in the order of the category ids.
        indices = {number: index for index, number in enumerate(sorted(data.classes.category_ids))}
        by_image: dict[Any, list] = {r["image_id"]: [] for r in data.labelled or data.records}
        for result in (result for result in results if result["image_id"] in by_image):
            by_image[result["image_id"]].append(
                {**result, "category_id": indices[result["category_id"]]}
            )
        tasks = [measure.task for measure in self.measures if measure.task != "boundary"]
        evaluator = _coco_evaluator(truth, indices, tasks, output_dir)
        # What its `process` would have made of the outputs.
        evaluator._predictions = [{"image_id": i, "instances": r} for i, r in by_image.items()]
        return evaluator.evaluate()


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


def _coco_evaluator(
    truth: dict[str, Any], indices: dict[int, int], tasks: list[str], output_dir: Path
) -> COCOEvaluator:
    """For exactly this ground truth. Given a data set's name, it could use an outdated cache.

    Args:
        indices: each class's index by its category id.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ground_truth.json")
        path.write_text(json.dumps(truth))
        names = {category["id"]: category["name"] for category in truth["categories"]}
        MetadataCatalog.get(folder).set(
            json_file=str(path),
            thing_classes=[names[number] for number in indices],
            thing_dataset_id_to_contiguous_id=indices,
        )
        evaluator = COCOEvaluator(folder, tasks=tasks, distributed=False, output_dir=output_dir)
        MetadataCatalog.remove(folder)
    return evaluator

"""Scoring label maps: mIoU, and IoU by class."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from detectron2.config import CfgNode

from ...data.files.coco import Record
from ...data.files.label_files import labels_of
from ...modeling.stages.label_maps import as_class_logits, labels_at
from ...outputs.base import Result
from ...outputs.coco_results import encode_mask
from .base import Measure, Scores, Scoring
from .boundaries import near_boundary

if TYPE_CHECKING:
    from ..evaluation_set import EvaluationSet

_BOUNDARY = Measure("boundary", "mIoU", "boundary", "scores")


def count_pixels(predicted: np.ndarray, truth: np.ndarray, num_classes: int) -> np.ndarray:
    """(3, classes): the pixels that are right, predicted and true. `num_classes` marks void."""
    labelled = truth != num_classes
    predicted, truth = predicted[labelled], truth[labelled]
    groups = (truth[predicted == truth], predicted, truth)
    return np.stack([np.bincount(group, minlength=num_classes) for group in groups])


def count_boundary_pixels(predicted: np.ndarray, truth: np.ndarray, num_classes: int) -> np.ndarray:
    """As `count_pixels`, of each region's rim alone."""
    # Voids lie along outlines, and must cut into both alike.
    predicted = np.where(truth == num_classes, num_classes, predicted)
    rims = [np.where(near_boundary(labels), labels, num_classes) for labels in (predicted, truth)]
    groups = (rims[1][rims[0] == rims[1]], *rims)
    return np.stack([np.bincount(g.ravel(), minlength=num_classes + 1)[:-1] for g in groups])


class SemSegScores(Scores):
    """Pixels are summed over images. The mean is over the classes that the ground truth has."""

    def __init__(self, pixels: np.ndarray, class_names: Sequence[str]) -> None:
        """
        Args:
            pixels: each image's `count_pixels`.
        """
        self._pixels, self._names = pixels.astype(np.float64), class_names

    def resampled(self, counts: np.ndarray) -> np.ndarray:
        return _class_mean(self._iou(counts))

    def details(self) -> dict[str, Any]:
        (iou,) = self._iou(np.ones((1, len(self._pixels))))
        return {"IoU": dict(zip(self._names, iou.tolist(), strict=True))}

    def errors(self) -> np.ndarray:
        """The share of each image's labelled pixels that are wrong."""
        right, _, true = self._pixels.sum(axis=2).T
        with np.errstate(invalid="ignore"):
            return 1 - right / true

    def summary(self) -> dict[str, float]:
        """Under the names of Detectron2's `SemSegEvaluator`."""
        (iou,) = self._iou(np.ones((1, len(self._pixels))))
        right, _, true = self._pixels.sum(axis=0)
        with np.errstate(invalid="ignore"):
            accuracy = 100 * right / true
            summary = {
                "mIoU": _class_mean(iou),
                "fwIoU": np.nansum(iou * true) / true.sum(),
                "mACC": _class_mean(accuracy),
                "pACC": 100 * right.sum() / true.sum(),
            }
        for kind, values in (("IoU", iou), ("ACC", accuracy)):
            summary |= {f"{kind}-{n}": v for n, v in zip(self._names, values, strict=True)}
        return {name: float(value) for name, value in summary.items()}

    def _iou(self, counts: np.ndarray) -> np.ndarray:
        right, predicted, true = (counts @ self._pixels[:, kind] for kind in range(3))
        return np.where(true > 0, 100 * right / np.maximum(predicted + true - right, 1), np.nan)


def _class_mean(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=-1) / np.isfinite(values).sum(axis=-1)


class SemSegScoring(Scoring):
    """mIoU. Detectron2's evaluator crashes on NumPy 2, and its versions define mIoU differently."""

    tuning_measure = Measure("sem_seg", "mIoU", "mIoU", "scores")

    def __init__(self, cfg: CfgNode, data: "EvaluationSet") -> None:
        super().__init__(cfg, data)
        self._records = {record["image_id"]: record for record in data.labelled}
        self.measures = [self.tuning_measure]
        if cfg.EVIDENCE.TEST.BOUNDARIES:
            self.measures.append(_BOUNDARY)
        self._last_truth: tuple[Any, np.ndarray] | None = None

    def collect(self, output: dict[str, Any], inputs: dict[str, Any]) -> list[Result]:
        return [self._count(_labels(output, inputs), inputs["image_id"])]

    def collect_for_files(self, output: dict[str, Any], inputs: dict[str, Any]) -> list[Result]:
        labels, file_name = _labels(output, inputs), inputs["file_name"]
        regions = [
            {"file_name": file_name, "category_id": i, "segmentation": encode_mask(labels == i)}
            for i in np.bincount(labels.ravel()).nonzero()[0].tolist()
        ]
        return [{**self._count(labels, inputs["image_id"]), "regions": regions}]

    def _count(self, predicted: np.ndarray, image_id: Any) -> Result:
        record, num_classes = self._records.get(image_id, {}), len(self.data.classes)
        if "sem_seg_file_name" not in record:
            return {"image_id": image_id}
        counters = zip(self.measures, (count_pixels, count_boundary_pixels), strict=False)
        pixels = {
            m.task: count(predicted, self.truth(record), num_classes) for m, count in counters
        }
        return {"image_id": image_id, "pixels": pixels}

    def truth(self, record: Record) -> np.ndarray:
        """The (H, W) labels. The last are kept, as a comparison asks for them many times."""
        if self._last_truth is None or self._last_truth[0] != record["image_id"]:
            self._last_truth = record["image_id"], labels_of(record, len(self.data.classes))
        return self._last_truth[1]

    def scores(
        self, results: list[Result], measure: Measure, *, details: bool = True
    ) -> SemSegScores:
        counted = {
            result["image_id"]: result["pixels"][measure.task]
            for result in results
            if "pixels" in result
        }
        nothing = np.zeros((3, len(self.data.classes)))
        pixels = np.stack([counted.get(image_id, nothing) for image_id in self._records])
        return SemSegScores(pixels, self.data.classes.names)

    def write_files(self, results: list[Result], output_dir: Path) -> dict[str, Any]:
        regions = [region for result in results for region in result["regions"]]
        (output_dir / "sem_seg_predictions.json").write_text(json.dumps(regions))
        if not self._records:
            return {}
        summary = self.scores(results, self.tuning_measure).summary()
        torch.save(summary, output_dir / "sem_seg_evaluation.pth")
        return {"sem_seg": summary}


def _labels(output: dict[str, Any], inputs: dict[str, Any]) -> np.ndarray:
    scores = output["sem_seg"]
    if len(scores) == 1:
        scores = as_class_logits(scores)
    return labels_at(scores, inputs["height"], inputs["width"]).cpu().numpy()

"""Scoring dense domains against labels at their own resolution."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from detectron2.config import CfgNode

from ...data.files.coco import Record
from ...data.files.domain_files import camera_of, origins, read_domain
from ...data.files.images import read_image
from ...domains import Maps, Targets, get_domain
from ...domains.filters import smooth
from ...errors import require
from ...outputs.base import Result
from .base import MeanScores, Measure, Scores, Scoring
from .sem_seg import SemSegScoring

if TYPE_CHECKING:
    from ..evaluation_set import EvaluationSet

_DERIVED = Measure("derived_normals", "degrees", "normals from depth", "outputs", is_error=True)
_DISAGREEMENT = Measure("disagreement", "degrees", "depth against normals", "outputs", True)


class DenseScoring(Scoring):
    """An error is the mean over an image's valid pixels, and then over the images."""

    def __init__(self, cfg: CfgNode, data: "EvaluationSet") -> None:
        super().__init__(cfg, data)
        self._records = {record["image_id"]: record for record in data.labelled}
        self._field_of_view = cfg.MODEL.DENSE.FIELD_OF_VIEW
        self._smoothing = cfg.EVIDENCE.TEST.DEPTH_SMOOTHING
        require(
            "EVIDENCE.TEST.DEPTH_SMOOTHING", {" must be from 0 to 1": 0 <= self._smoothing <= 1}
        )

        def labelled(name: str) -> bool:
            return any(origins(record, [name]) for record in data.labelled)

        predicted = cfg.MODEL.DENSE.DOMAINS
        self._domains = [name for name in predicted if name != "sem_seg" and labelled(name)]
        self._labels = SemSegScoring(cfg, data)
        self._by_class = []
        if "sem_seg" in predicted and labelled("sem_seg"):
            self._by_class = [
                measure._replace(output="outputs") for measure in self._labels.measures
            ]
        self.measures = [
            *self._by_class,
            *(Measure(d, get_domain(d).error_name, d, "outputs", True) for d in self._domains),
            *([_DERIVED] if "depth" in predicted and labelled("normals") else []),
            *([_DISAGREEMENT] if {"depth", "normals"} <= set(predicted) else []),
        ]
        demands = {f"has no labels for any of {predicted}": self.measures}
        require(f"The data set '{data.name}' ", demands)
        self.tuning_measure = self.measures[0]

    def collect(self, output: dict[str, Any], inputs: dict[str, Any]) -> list[Result]:
        size, record = (inputs["height"], inputs["width"]), self._records[inputs["image_id"]]
        camera = camera_of(record, *size, self._field_of_view)
        predicted = {
            name: Maps.of(output[name][None], camera=camera.to(output[name].device))
            for name in {*self._domains, "depth", "normals"} & output.keys()
        }
        result = {"image_id": inputs["image_id"]}
        if self._by_class:
            result |= self._labels.collect(output, inputs)[0]
        if not predicted:
            return [result]
        if self._smoothing and "depth" in predicted:
            log_depth = predicted["depth"].showing(predicted["depth"].values.log())
            predicted["depth"] = log_depth.showing(smooth(log_depth, self._smoothing).values.exp())
        truth = self._targets(record, next(iter(predicted.values())), camera)
        errors = {name: _error(name, predicted[name], truth[name]) for name in self._domains}
        if "depth" in predicted:
            derived = get_domain("normals").derive("depth", predicted["depth"])
            errors[_DERIVED.task] = _error("normals", derived, truth["normals"])
            if "normals" in predicted:
                errors[_DISAGREEMENT.task] = _error("normals", derived, predicted["normals"])
        return [{**result, "errors": errors}]

    def _targets(self, record: Record, frame: Maps, camera: torch.Tensor) -> Targets:
        derived = ["normals"] if _DERIVED in self.measures else []
        wanted = origins(record, [*self._domains, *derived])
        files = wanted & record["domain_files"].keys()
        labels = {name: read_domain(record, name, frame.size, camera) for name in files}
        if "rgb" in wanted:
            rgb = torch.tensor(read_image(record["file_name"], "RGB", frame.size[::-1]))
            labels["rgb"] = Maps.of(rgb.permute(2, 0, 1)[None] / 255)
        if "sem_seg" in wanted:
            indices = torch.from_numpy(self._labels.truth(record))[None, None]
            labels["sem_seg"] = Maps.of(indices, indices < len(self.data.classes))
        return Targets([labels], frame, len(self.data.classes))

    def scores(self, results: list[Result], measure: Measure, *, details: bool = True) -> Scores:
        if measure in self._by_class:
            return self._labels.scores(results, measure)
        by_image = {result["image_id"]: result["errors"][measure.task] for result in results}
        return MeanScores(np.array([by_image[image_id] for image_id in self._records]))


def _error(domain: str, predicted: Maps, reference: Maps) -> float:
    """NaN for an image that has no such label."""
    error = get_domain(domain).error(predicted.values, reference.values)
    return float(error[predicted.valid & reference.valid].mean())

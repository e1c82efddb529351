"""Choosing conditioning settings on a tuning split."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from ..conditioning import ConditionedModel
from ..errors import InputError
from ..evaluation import EvaluationSet, Trial, run_trials
from ..evaluation.false_evidence import with_wrong_tags
from ..evaluation.metrics.base import Measure, Scoring
from ..evaluation.trials import Encodings
from ..evidence import Evidence
from ..loading.config_files import with_conditioning_settings
from ..modeling import EvidenceModel
from ..modeling.refiners.calibration import ScoreCalibration

_KEPT_BYTES = 2 * 2**30

Settings = dict[str, Any]
EvidenceById = Mapping[Any, Evidence]


class Attempt(NamedTuple):
    """Settings, the part of the evidence that they were tried on, and their score there."""

    settings: Settings
    evidence: str
    score: float


def check_disjoint(cfg: CfgNode, data: EvaluationSet) -> None:
    """Refuse a tuning split that shares images with `DATASETS.TEST`, which would bias scores."""
    tuning = {os.path.realpath(record["file_name"]) for record in data.records}
    for name in cfg.DATASETS.TEST:
        try:
            records = DatasetCatalog.get(name)
        except (InputError, KeyError, FileNotFoundError):
            # A test set that isn't on this machine shares no file with one that is.
            continue
        if shared := sum(os.path.realpath(record["file_name"]) in tuning for record in records):
            raise InputError(
                f"The tuning split '{data.name}' shares {shared} images with '{name}' in "
                "DATASETS.TEST. Tune on other images."
            )


class Tuner:
    """Keeps the best settings so far. Each search tries variations of them.

    Attributes:
        best: dotted config keys and their values.
        calibration: of the scores under those settings, once it is fitted.
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: EvidenceModel,
        scoring: Scoring,
        measure: Measure,
        wrong_tags: int = 0,
    ) -> None:
        """
        Args:
            wrong_tags: above 0, a score is the mean of those without and with so many false tags.
        """
        self._cfg, self._measure, self._wrong_tags = cfg, measure, wrong_tags
        self.model, self.scoring, self.data = model, scoring, scoring.data
        self.encodings = Encodings(_KEPT_BYTES)
        self.best: Settings = {}
        self.calibration: ScoreCalibration | None = None
        self.history: list[Attempt] = []
        if wrong_tags:
            # This refuses data without exhaustive tags now, and not after a long search.
            with_wrong_tags(self.data.labelled, model.classes, wrong_tags)

    @staticmethod
    def grid(axes: Mapping[str, Sequence[Any]]) -> list[Settings]:
        """Every combination of the axes' values."""
        return [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]

    def config(self, change: Settings | None = None) -> CfgNode:
        """The config with the best settings so far, and then `change`."""
        return with_conditioning_settings(self._cfg, {**self.best, **(change or {})})

    def conditioned(self) -> ConditionedModel:
        """The model with the best settings so far."""
        return ConditionedModel(self.config(), self.model)

    def part_of_evidence(self, part: Callable[[Evidence], Evidence]) -> EvidenceById:
        """By image id, what `part` keeps of each image's evidence."""
        return {record["image_id"]: part(record["evidence"]) for record in self.data.records}

    def choose(
        self,
        changes: Sequence[Settings],
        label: str = "all",
        evidence: EvidenceById | None = None,
        *,
        or_keep: bool = True,
    ) -> None:
        """Take the best of the changes, or keep the settings if none scores higher than they do."""
        if or_keep:
            now = self.config()
            changes = [{}, *(change for change in changes if self.config(change) != now)]
        evidence = evidence or self.part_of_evidence(lambda everything: everything)
        versions = [evidence]
        if self._wrong_tags and any(given.tags_exhaustive for given in evidence.values()):
            records = [{"image_id": key, "evidence": given} for key, given in evidence.items()]
            versions.append(with_wrong_tags(records, self.model.classes, self._wrong_tags))
        scores = self._scores(changes, versions)
        self.history += [Attempt(c, label, s) for c, s in zip(changes, scores, strict=True)]
        self.best |= changes[int(np.argmax(scores))]

    def plain_and_tuned(self) -> list[float]:
        """The two scores on the evidence as it is."""
        evidence = self.part_of_evidence(lambda everything: everything)
        return self._scores([{"EVIDENCE.METHOD": "none"}, {}], [evidence])

    def save(self, path: Path, comment: str) -> None:
        """Write the config with the best settings, so that it works from any folder and device."""
        cfg = self.config()
        del cfg.MODEL["DEVICE"]
        if self.calibration:
            stored = self.calibration.to_config()
            cfg.EVIDENCE.REFINER.CALIBRATION = CfgNode(stored, new_allowed=True)
        if os.path.exists(cfg.MODEL.WEIGHTS):
            cfg.MODEL.WEIGHTS = os.path.abspath(cfg.MODEL.WEIGHTS)
        path.write_text(f"# {comment}\n{cfg.dump()}", encoding="utf-8")

    def _scores(self, changes: Sequence[Settings], versions: list[EvidenceById]) -> list[float]:
        trials = [
            Trial("", cfg, ConditionedModel(cfg, self.model), evidence)
            for cfg in map(self.config, changes)
            for evidence in versions
        ]
        if not any(t.conditioned.check(r["evidence"]) for t in trials for r in self.data.records):
            raise InputError(f"The method has no use for the evidence of {self.data.description}.")
        run_trials(trials, self.scoring, self._measure.output, encodings=self.encodings)
        once = np.ones((1, len(self.data.labelled)))
        scores = [
            self.scoring.scores(trial.results, self._measure, details=False).resampled(once).item()
            for trial in trials
        ]
        return np.reshape(scores, (len(changes), len(versions))).mean(axis=1).tolist()

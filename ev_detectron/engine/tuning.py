"""Choosing conditioning settings on a tuning split."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from ..conditioning import ConditionedModel
from ..errors import InputError
from ..evaluation import EvaluationSet, Trial, run_trials
from ..evaluation.tasks.base import Measure, Scoring
from ..modeling import EvidenceModel
from .config_files import with_conditioning_settings

Settings = dict[str, Any]
_FIRST_RATES = {
    "SGD": (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0),
    "Adam": (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1),
}


def check_disjoint(cfg: CfgNode, data: EvaluationSet) -> None:
    """Settings chosen on test images would flatter every later comparison."""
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
        history: every setting tried, with its score. The first is plain inference.
    """

    def __init__(
        self, cfg: CfgNode, model: EvidenceModel, scoring: Scoring, measure: Measure
    ) -> None:
        self._cfg, self._model, self._scoring, self._measure = cfg, model, scoring, measure
        self._data = scoring.data
        self.best: Settings = {}
        self.best_score = float("-inf")
        self.history: list[tuple[Settings, float]] = []

    def search_grid(self, grid: Mapping[str, Sequence[Any]]) -> None:
        self._try([dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())])

    def search_default(self) -> None:
        """For each gradient method in `EVIDENCE.METHOD`: its scale first, then the detail."""
        names = [name.strip().upper() for name in self._cfg.EVIDENCE.METHOD.split("+")]
        names = [name for name in names if name in ("WEIGHTS", "LATENT")]
        if not names:
            raise InputError(
                f"The method '{self._cfg.EVIDENCE.METHOD}' has nothing to tune by default. Pass "
                "--method weights or latent, or give a grid with --search."
            )
        for name in names:
            for candidates in self._rounds(name):
                self._try([{f"EVIDENCE.{name}.{k}": v for k, v in c.items()} for c in candidates])

    def _rounds(self, name: str) -> Iterator[list[Settings]]:
        yield [
            {},
            *({"OPTIMIZER": o, "LR": rate} for o in _FIRST_RATES for rate in _FIRST_RATES[o]),
        ]
        now = self.config(self.best).EVIDENCE[name]
        if any(
            head.in_feature == "presence" for _, head in self._model.evidence_heads.named_heads()
        ):
            yield [
                {"TEMPERATURE": temperature, "LOWERING_GAIN": gain, "LR": _round(factor * now.LR)}
                for temperature in (1.0, 4.0)
                for gain in (1.0, 10.0)
                for factor in (0.3, 1, 3)
            ]
            now = self.config(self.best).EVIDENCE[name]
        yield [
            {"STEPS": steps, "LR": _round(factor * now.LR * max(now.STEPS, 1) / steps)}
            for steps in (1, 2, 4)
            for factor in (0.5, 1, 2, 4)
        ]
        now = self.config(self.best).EVIDENCE[name]
        # Scaled so that the pull takes back this share of the move on each SGD step.
        pulls = [
            {"L2_WEIGHT": _round(share / (2 * now.LR))}
            for share in (0.1, 0.5)
            if now.STEPS > 1 and now.LR
        ]
        balances = [
            {f"HEAD_WEIGHTS.{head}": _round(factor * now.HEAD_WEIGHTS.get(head, 1.0))}
            for head in self._heads_with_evidence()[1:]
            for factor in (0.1, 0.3, 3, 10)
        ]
        yield [*pulls, *balances]

    def _heads_with_evidence(self) -> list[str]:
        heads, classes = self._model.evidence_heads, self._model.classes
        used = {name for r in self._data.records for name in heads.targets(r["evidence"], classes)}
        return [name for name in heads if name in used]

    def config(self, settings: Settings) -> CfgNode:
        return with_conditioning_settings(self._cfg, settings)

    def _try(self, changes: list[Settings]) -> None:
        plain = [] if self.history else [{"EVIDENCE.METHOD": "none"}]
        candidates = [*plain, *({**self.best, **change} for change in changes)]
        configs = map(self.config, candidates)
        trials = [Trial("", cfg, ConditionedModel(cfg, self._model)) for cfg in configs]
        if not trials:
            return
        if not any(t.conditioned.check(r["evidence"]) for t in trials for r in self._data.records):
            raise InputError(f"The method has no use for the evidence of {self._data.description}.")
        run_trials(trials, self._scoring, self._measure.output)
        once = np.ones((1, len(self._data.labelled)))
        for settings, trial in zip(candidates, trials, strict=True):
            scores = self._scoring.scores(trial.results, self._measure, details=False)
            score = scores.resampled(once).item()
            self.history.append((settings, score))
            if settings not in plain and score > self.best_score:
                self.best, self.best_score = settings, score


def _round(value: float) -> float:
    return float(f"{value:.2g}")

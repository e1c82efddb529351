"""What evaluation, comparison and tuning need in order to score a task."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ...outputs.base import Result

if TYPE_CHECKING:
    from ..evaluation_set import EvaluationSet


class Measure(NamedTuple):
    """
    Attributes:
        task: its id in saved comparisons.
        name: the key of its value there.
        label: what tables and `tune --task` call it.
        output: the value of the model's graph that is enough to score it.
        is_error: whether less is better.
    """

    task: str
    name: str
    label: str
    output: str
    is_error: bool = False

    def __str__(self) -> str:
        return self.name if self.label == self.name else f"{self.label} {self.name}"


class Scores:
    """One method's results by one measure: a percentage, or an error in its own unit."""

    def resampled(self, counts: np.ndarray) -> np.ndarray:
        """The score for each row of `counts`, which says how often each image is drawn."""
        raise NotImplementedError

    def confident(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """Likewise, the "precision", "recall" and "F1" of a detector's confident objects."""
        return {}

    def details(self) -> dict[str, Any]:
        """Further figures, in nested dicts."""
        return {}

    def errors(self) -> np.ndarray:
        """How wrong each image is, or NaN where that is not known."""
        raise NotImplementedError


class MeanScores(Scores):
    """The mean of a number that each image has, or lacks as NaN."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def resampled(self, counts: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return counts @ np.nan_to_num(self._values) / (counts @ np.isfinite(self._values))

    def errors(self) -> np.ndarray:
        return self._values


class Scoring:
    """Scores one data set.

    Attributes:
        measures: the headline one first. Its `output` serves them all.
        tuning_measure: the one that `tune` raises by default.
    """

    measures: Sequence[Measure]
    tuning_measure: Measure

    def __init__(self, cfg: CfgNode, data: "EvaluationSet") -> None:
        self.data = data

    def collect(self, output: dict[str, Any], inputs: dict[str, Any]) -> list[Result]:
        """What is worth keeping of one image's output."""
        raise NotImplementedError

    def scores(self, results: list[Result], measure: Measure, *, details: bool = True) -> Scores:
        raise NotImplementedError

    def evaluator(self, output_dir: str) -> DatasetEvaluator | None:
        """One that writes Detectron2's files into `output_dir`, if that has any for the task."""
        raise NotImplementedError


class GatheringEvaluator(DatasetEvaluator):
    """Keeps a list of results, and has the main process `summarize` those of all processes."""

    def reset(self) -> None:
        self.results: list[Result] = []

    def evaluate(self) -> dict[str, Any]:
        shards = comm.gather(self.results)
        return self.summarize([r for shard in shards for r in shard]) if shards else {}

    def summarize(self, results: list[Result]) -> dict[str, Any]:
        raise NotImplementedError

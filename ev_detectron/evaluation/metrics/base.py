"""What evaluation, comparison and tuning need in order to score a task."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode

from ...outputs.base import Result

if TYPE_CHECKING:
    from ..evaluation_set import EvaluationSet


class Measure(NamedTuple):
    """One score of a task, such as mask AP.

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
        """As `resampled`, the "precision", "recall" and "F1" of confident detections, and "ECE"."""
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
        """What scoring needs of one image's output. Each result has its "image_id"."""
        raise NotImplementedError

    def scores(self, results: list[Result], measure: Measure, *, details: bool = True) -> Scores:
        """The collected results by one measure. `details` also prepares `Scores.details`."""
        raise NotImplementedError

    def collect_for_files(self, output: dict[str, Any], inputs: dict[str, Any]) -> list[Result]:
        """As `collect`, with what `write_files` needs. The image may lack labels."""
        return self.collect(output, inputs)

    def write_files(self, results: list[Result], output_dir: Path) -> dict[str, Any]:
        """Write Detectron2's usual files for the task. Returns its usual scores, if it has any."""
        return {}

"""What evaluation, comparison, tuning and prediction need to know of a primary task."""

import colorsys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm
from PIL import Image

from ...evidence import ClassNames
from ..evaluation_set import EvaluationSet

Result = dict[str, Any]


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

    def __init__(self, cfg: CfgNode, data: EvaluationSet) -> None:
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


class Change(NamedTuple):
    """Something that the evidence did to a prediction.

    Attributes:
        verb: "added", "removed", "relabelled", or a milder one such as "raised".
        classes: the names of those that it concerns.
        text: all of it in words.
    """

    verb: str
    classes: Sequence[str]
    text: str


class Presenter:
    """Turns one image's outputs into annotations, words and a picture.

    Attributes:
        output: the value of the model's graph that it takes.
        quick_output: one that is enough for `changes`.
        map_names: the PNGs that `export` gives for each image.
        unchanged: what to say of an image with no change to describe.
    """

    output = quick_output = "outputs"
    map_names: Sequence[str] = ()
    unchanged: str

    def __init__(self, classes: ClassNames, domains: Sequence[str] = ()) -> None:
        self.classes = classes

    def export(
        self, output: dict[str, Any], image: dict[str, Any]
    ) -> tuple[list[Result], dict[str, Image.Image]]:
        """COCO annotations without ids, and maps by name, for "image_id", "height" and "width"."""
        raise NotImplementedError

    def changes(self, before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
        raise NotImplementedError

    def draw(self, photo: np.ndarray, output: dict[str, Any]) -> np.ndarray:
        """The output on an RGB photo of any scale."""
        raise NotImplementedError

    def panels(
        self, photo: np.ndarray, before: dict[str, Any], after: dict[str, Any], note: str
    ) -> list[tuple[str, np.ndarray]]:
        """The parts of the image's picture, with their titles. `note` sums up the evidence."""
        drawn = self.draw(photo, before)
        changed = drawn if after is before else self.draw(photo, after)
        return [("before", drawn), (f"after: {note}", changed)]

    def color(self, class_index: int) -> tuple[float, float, float]:
        """By class, so that before and after agree. Golden-ratio steps keep the hues apart."""
        return colorsys.hsv_to_rgb(0.618 * class_index % 1, 0.85, 1)

    def drawable_name(self, class_index: int) -> str:
        """Matplotlib would read text between dollar signs as a formula."""
        return self.classes.names[class_index].replace("$", r"\$")

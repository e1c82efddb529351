"""What `predict` needs in order to write, describe and draw a task's output."""

import colorsys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..evidence import ClassNames
from .drawing import Color

# An annotation in COCO's result format, or whatever else a task keeps of one image's output.
Result = dict[str, Any]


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
        changes_output: a cheaper value that is enough for `changes`.
        map_names: the PNGs that `export` gives for each image.
        unchanged: what to say of an image with no change to describe.
        min_score: the score from which an annotation is shown. Only objects have weak ones.
    """

    output = changes_output = "outputs"
    map_names: Sequence[str] = ()
    unchanged: str
    min_score = 0.0

    def __init__(
        self, classes: ClassNames, domains: Sequence[str] = (), *, min_score: float | None = None
    ) -> None:
        self.classes = classes
        self.min_score = self.min_score if min_score is None else min_score

    def export(
        self, output: dict[str, Any], image: dict[str, Any]
    ) -> tuple[list[Result], dict[str, Image.Image]]:
        """COCO annotations without ids, and maps by name, for "image_id", "height" and "width"."""
        raise NotImplementedError

    def changes(self, before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
        """What the evidence changed, from the plain output to the conditioned one."""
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

    def class_names_in(self, annotations: list[Result]) -> list[str]:
        """The sorted names of the classes that have an annotation of `min_score` or more."""
        names = dict(zip(self.classes.category_ids, self.classes.names, strict=True))
        kept = (found for found in annotations if found.get("score", -1) >= self.min_score)
        return sorted({names[found["category_id"]] for found in kept})

    @staticmethod
    def color(class_index: int) -> Color:
        """By class, so that before and after agree. Golden-ratio steps keep the hues apart."""
        red, green, blue = colorsys.hsv_to_rgb(0.618 * class_index % 1, 0.85, 255)
        return round(red), round(green), round(blue)

"""What `learn` says of its own work: whether it helped, and what it lacked."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from ..evaluation.resampling import with_interval
from ..evidence import ClassNames
from .check import Scores
from .examples import Example

# With fewer held-out images, an interval says too little to claim a gain for an old class.
_FEWEST_CHECKED = 5
# A new class needs about so many images with labels, or so many with evidence alone.
_ENOUGH_LABELLED, _ENOUGH_TAGGED = 5, 15
_MOST_ROWS = 30
_VERDICTS = {
    "better": "The new model is better on the held-out images.",
    "unclear": "The held-out images do not show that the new model is better.",
    "unchanged": "Nothing that was learned helped, so the new model has the old one's scores.",
    "unchecked": "Nothing could be held out to check it, so the new model may be better or worse.",
}


class Change(NamedTuple):
    """The score of one class, or the mean of several, on the held-out images.

    Attributes:
        measure: "AP" of boxes or "IoU" against labels, or "agreement" with evidence.
        images: how many of them show it.
        low, high: the paired 95% interval of the gain.
    """

    name: str
    measure: str
    images: int
    before: float
    after: float
    low: float
    high: float


@dataclass
class LearningReport:
    """`str` of it is what the command prints.

    Attributes:
        verdict: "better", "unclear", "unchanged" or "unchecked".
        learned_from, held_out: numbers of images.
        by_class, means: the held-out scores. The means are of the old classes and of the new.
        lacks: what would make the model better.
        notes: what else the user should know.
    """

    verdict: str
    learned_from: int
    held_out: int
    by_class: list[Change] = field(default_factory=list)
    means: list[Change] = field(default_factory=list)
    lacks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "LearningReport":
        """Read what `to_dict` returned."""
        changes = {key: [Change(**row) for row in stored[key]] for key in ("by_class", "means")}
        fields: dict[str, Any] = stored | changes
        return cls(**fields)

    def to_dict(self) -> dict[str, Any]:
        """As plain JSON values."""
        changes = {key: [row._asdict() for row in vars(self)[key]] for key in ("by_class", "means")}
        return vars(self) | changes

    @property
    def summary(self) -> str:
        """The verdict as a sentence."""
        return _VERDICTS[self.verdict]

    def __str__(self) -> str:
        listed = sorted(self.by_class, key=lambda row: -row.images)[:_MOST_ROWS]
        rows = [[*row[:3], *_figures(row), ""] for row in self.by_class if row in listed]
        if len(self.by_class) > len(listed):
            rows.append([f"{len(self.by_class) - len(listed)} more in model.json"])
        for row in self.means:
            interval = f" [{row.low:+.1f}, {row.high:+.1f}]" * (row.images >= _FEWEST_CHECKED)
            rows.append([*row[:3], *_figures(row), f"{row.after - row.before:+.1f}{interval}"])
        headers = ["class", "measure", "images", "before", "after", "gain, 95% interval"]
        table = [tabulate(rows, headers, disable_numparse=True), ""] if rows else []
        counts = f"Learned from {self.learned_from:,} image(s), and held out {self.held_out:,}."
        return "\n".join([counts, *table, *self.notes, *self.lacks, self.summary])


def _figures(row: Change) -> list[str]:
    return [f"{row.before:5.1f}", f"{row.after:5.1f}"]


def changes(name: str, indices: Collection[int], before: Scores, after: Scores) -> list[Change]:
    """For each measure that has some of these classes, the change of their mean."""
    found = []
    for measure, scores in after.items():
        if scored := [index for index in scores if index in indices]:
            with warnings.catch_warnings():
                # A resample may have none of the classes.
                warnings.simplefilter("ignore", RuntimeWarning)
                old, new = (
                    np.nanmean([of_model[measure][index].values for index in scored], axis=0)
                    for of_model in (before, after)
                )
            figures = old[0], new[0], *with_interval(new - old)[1:]
            images = len(set().union(*(scores[index].photos for index in scored)))
            found.append(Change(name, measure, images, *(round(float(x), 2) for x in figures)))
    return found


def gain(means: Sequence[Change]) -> float:
    """Above 0 if these measures, each for as many images as it has, speak for the new model."""
    return sum(row.images * (row.after - row.before) for row in means)


def verdict(old: Sequence[Change], new: Sequence[Change]) -> str:
    """For a model that has changed, given the means of its old and of its brand-new classes."""
    is_clear = any(row.low > 0 and row.images >= _FEWEST_CHECKED for row in old)
    if not old and not new:
        return "unchecked"
    return "better" if gain(old) >= 0 and (is_clear or gain(new) > 0) else "unclear"


def what_it_lacks(
    examples: Sequence[Example], classes: ClassNames, new: Collection[int], after: Scores
) -> list[str]:
    """Sentences on the classes that the collection shows too seldom."""
    shown = Counter(index for example in examples for index in example.shown - classes.background)
    labelled = Counter(i for x in examples for i in {label.class_index for label in x.labels})
    lacks = []
    for index in sorted(new):
        name, count = classes.names[index], shown[index]
        scores = [of_class[index].values[0] for of_class in after.values() if index in of_class]
        if labelled[index] < _ENOUGH_LABELLED and count < _ENOUGH_TAGGED:
            lacks.append(
                f"Only {count} {'image shows' if count == 1 else 'images show'} '{name}'. Label it "
                f"in {_ENOUGH_LABELLED} or more, or tag it in {_ENOUGH_TAGGED} or more."
            )
        if not scores:
            lacks.append(f"No held-out image shows '{name}', so it is not checked.")
        elif not any(scores):
            lacks.append(f"'{name}' was not found in the held-out images. Label more of it.")
    rare = [i for i, count in shown.most_common() if i not in new and count < _ENOUGH_LABELLED]
    if rare:
        examples_in_words = ", ".join(f"'{classes.names[i]}' ({shown[i]})" for i in rare[:3])
        lacks.append(
            f"Fewer than {_ENOUGH_LABELLED} images show {len(rare)} of the old classes, such as "
            f"{examples_in_words}. Little is learned of those."
        )
    return lacks

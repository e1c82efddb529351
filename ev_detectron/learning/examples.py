"""The images that a model learns from, and which of them are held out to check it."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

from PIL import Image

from ..data.files.images import open_image
from ..evidence import Claim, Evidence
from ..evidence.objects import ObjectClaim
from ..labelling.image_files import ImageFile
from ..labelling.store import digest

_HELD_OUT_FRACTION, _MOST_HELD_OUT = 0.2, 100


class Label(NamedTuple):
    """An object, or in a label map all of a class's pixels.

    Attributes:
        box: its corners, from 0 to 1.
        rle: its mask at any size, if it has one.
        is_crowd: whether it is only a place at which its class is unknown.
    """

    class_index: int
    box: Sequence[float]
    rle: dict[str, Any] | None = None
    is_crowd: bool = False


@dataclass(eq=False)
class Example:
    """One image, and all that is known of it in terms of the new model's classes.

    Attributes:
        labels: from a file of labels, an accepted image, or a person's clicks and boxes.
        complete: the classes of which `labels` has every object. Any other may be anywhere.
        claims: what the evidence says of each class.
        rejected: its `absent_objects`, with coordinates from 0 to 1.
        size: the width and height that a file of labels gives it.
        photo: the digest of its file.
    """

    image: ImageFile
    evidence: Evidence = field(default_factory=Evidence)
    labels: list[Label] = field(default_factory=list)
    complete: frozenset[int] = frozenset()
    claims: Mapping[int, Claim] = field(default_factory=dict)
    rejected: Sequence[ObjectClaim] = ()
    size: tuple[int, int] | None = None
    photo: str = ""

    @cached_property
    def shown(self) -> set[int]:
        """The classes that its labels or its evidence give as present."""
        claimed = {index for index, claim in self.claims.items() if claim.present}
        return (claimed - self.complete) | {label.class_index for label in self.labels}

    @property
    def absent(self) -> set[int]:
        """The classes that they rule out."""
        denied = {index for index, claim in self.claims.items() if not claim.present}
        return (denied | self.complete) - self.shown

    def open(self) -> Image.Image:
        """The photo, in RGB and turned as its labels have it."""
        return open_image(self.image.path, self.size)


def shuffled(examples: Iterable[Example]) -> list[Example]:
    """Those with labels first. The order of two images is the same in any collection."""
    return sorted(
        examples,
        key=lambda x: (not x.complete, not x.evidence.has_objects, digest(x.image.path.name)),
    )


def most_useful(examples: Sequence[Example], classes: Iterable[int], most: int) -> list[Example]:
    """Up to `most` of `shuffled` examples: those with labels, and then of each class in turn."""
    chosen = {id(x) for x in examples if x.complete or x.evidence.has_objects}
    by_class: dict[int, list[Example]] = {index: [] for index in classes}
    for example in examples:
        for index in example.shown & by_class.keys():
            by_class[index].append(example)
    turns = zip_longest(*by_class.values())
    for example in (*(x for turn in turns for x in turn if x), *examples):
        if len(chosen) < most:
            chosen.add(id(example))
    return [example for example in examples if id(example) in chosen][:most]


def split(
    examples: Sequence[Example], seen: Mapping[str, Collection[str]]
) -> tuple[list[Example], list[Example]]:
    """Those to learn from, and those to hold out. Each class keeps most of its images.

    Args:
        seen: under "labelled" and "all", the photos that the starting model has learned from,
            and on which it would look better than it is.
    """
    held_out: list[Example] = []
    for kind in ("labelled", "all"):
        group = [
            x
            for x in examples
            if (x.complete if kind == "labelled" else x.claims and not x.complete)
        ]
        totals = Counter(index for example in group for index in example.shown)
        wanted = min(round(_HELD_OUT_FRACTION * len(group)), _MOST_HELD_OUT)
        fresh, taken = [x for x in group if x.photo not in seen.get(kind, ())], Counter[int]()
        while wanted and fresh:
            # The class that has had the least of its share comes next.
            best = min(
                fresh, key=lambda x: min((taken[i] / totals[i] for i in x.shown), default=0.1)
            )
            fresh.remove(best)
            if all(taken[index] + 1 <= totals[index] / 2 for index in best.shown):
                held_out.append(best)
                taken.update(best.shown)
                wanted -= 1
    names = {example.photo for example in held_out}
    return [example for example in examples if example.photo not in names], held_out

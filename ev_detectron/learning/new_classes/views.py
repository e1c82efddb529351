"""The views that a head trains on: whole images, and crops of the labelled ones."""

import math
import random
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_area

from ...data.mapper import refiner_photo
from ...modeling.patches.head import mirrored
from ...modeling.patches.reader import PatchView
from ...runtime.fingerprints import digest
from ..examples import Example
from ..student import Student
from ..work import Work
from .pasting import Paste, choose_pastes, cut_out, grid, part_of, with_pastes

# A small object should span so many patches, as far as the limits on their number allow.
_PATCHES_ACROSS, _FEWEST_PATCHES, _MOST_PATCHES = 4.5, 400, 1000
# The labelled images get this many crops in all, and each at most so many.
_CROPS, _MOST_CROPS_EACH = 100, 10
# A few images lack the smallest objects that there will be. So crops shrink theirs, down to this
# many patches across, and in any case to half of their area.
_FEWEST_ACROSS = 1.5
# An object that a crop leaves less of than this is no object.
_LEAST_VISIBLE = 0.25


class Crop(NamedTuple):
    """A part of an image.

    Attributes:
        window: its corners, from 0 to 1.
        zoom: how many times as many patches it has for its area as the whole image.
        pastes: further objects, in the whole image's coordinates.
    """

    window: tuple[float, float, float, float] = (0, 0, 1, 1)
    flip: bool = False
    zoom: float = 1.0
    pastes: Sequence[Paste] = ()

    def move(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 4) corners in the crop's coordinates, and whether enough of each box is in it."""
        start, end = torch.tensor(self.window).view(2, 2).repeat(1, 2)
        moved = (boxes - start) / (end - start)
        inside = moved.clamp(0, 1)
        visible = box_area(inside) > _LEAST_VISIBLE * box_area(moved)
        return mirrored(inside) if self.flip else inside, visible


def _small_area(examples: Sequence[Example], indices: Sequence[int]) -> float:
    """The fraction of its image that a small labelled object of the smallest class covers."""
    labels = [label for example in examples for label in example.labels if not label.is_crowd]
    sizes = [
        np.percentile([math.prod(np.subtract(box[2:], box[:2])) for box in boxes], 25)
        for index in indices
        if (boxes := [label.box for label in labels if label.class_index == index])
    ]
    return max(min(sizes, default=1.0), 1e-6)


def patch_count(examples: Sequence[Example], indices: Sequence[int]) -> int:
    """How many patches an image needs for the objects of these classes."""
    wanted = _PATCHES_ACROSS**2 / _small_area(examples, indices)
    return int(np.clip(round(wanted, -2), _FEWEST_PATCHES, _MOST_PATCHES))


def crops_of(
    student: Student, examples: Sequence[Example], indices: Sequence[int], work: Work
) -> list[tuple[Example, Crop]]:
    """Those of the examples that have labels of these classes. A later run has the same."""
    labelled = [x for x in examples if any(label.class_index in indices for label in x.labels)]
    if not 0 < len(labelled) <= _CROPS:
        return []
    cutouts, count = cut_out(student, labelled, indices, work), student.reader.count
    small_patches = _small_area(labelled, indices) * count
    least = float(np.clip(round(math.log2(_FEWEST_ACROSS**2 / small_patches)), -3, -1))
    crops = []
    for example in labelled:
        rng, size = random.Random(example.photo), example.open().size
        for number in range(min(_CROPS // len(labelled), _MOST_CROPS_EACH)):
            width, height = rng.uniform(0.55, 1), rng.uniform(0.55, 1)
            left, top = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
            window, zoom = (left, top, left + width, top + height), 2 ** rng.uniform(least, 0.8)
            pastes = choose_pastes(cutouts, example.labels, window, grid(size, count * zoom), rng)
            crops.append((example, Crop(window, number % 2 == 0, zoom, pastes)))
    return crops


def read_views(
    student: Student, wanted: Sequence[tuple[Example, Crop]], work: Work, stage: str
) -> list[PatchView]:
    """Each crop's view, on the CPU and in float16."""
    mapper, reader = student.mapper, student.reader

    # An image's crops follow each other, and preparing it may run the denoiser.
    @lru_cache(maxsize=1)
    def whole(example: Example) -> Tensor:
        return refiner_photo(mapper.prepared(example.open()))

    def read(pair: tuple[Example, Crop]) -> PatchView:
        example, (window, flip, zoom, pastes) = pair
        photo = part_of(with_pastes(whole(example), pastes), window)
        count = reader.count * zoom * (window[2] - window[0]) * (window[3] - window[1])

        def run() -> list[Tensor]:
            with torch.no_grad():
                return [
                    part.half().cpu() for part in reader(photo.flip(2) if flip else photo, count)
                ]

        return PatchView(*work.kept(["view", digest(photo), flip, count], run))

    return list(work.each(stage, wanted, read))

"""Pasting labelled objects into crops, in the manner of Ghiasi et al. (2021).

A few images have too few objects to learn boxes from, and lack the small and the crowded ones.
"""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...conditioning.objects.proposals import box_ious
from ...data.mapper import refiner_photo
from ...outputs.instances import sampled_mask
from ..examples import Example, Label
from ..student import Student
from ..work import Work
from .outlines import MASK_SIZE, refiner_masks, some_examples, some_labels

_MOST_IMAGES, _CUTOUT_SIDE = 10, 128
# An object that comes this near to the edge of its image is cut off.
_BORDER = 0.01
_FEWEST_TRIES, _MOST_TRIES = 2, 12
# A pasted object's size is so many of its class's standard deviations from the mean, and at least
# a patch. A class whose objects are all alike keeps its size, which then tells it from others.
_DEVIATIONS, _LEAST_DEVIATION = (-3.0, 0.5), 0.1
_STRETCH = 1.1
# The most that it may cover of another object's box, and that such a box may have of its own.
_MOST_HIDDEN, _MOST_INSIDE = 0.4, 0.7


class Cutout(NamedTuple):
    """A labelled object.

    Attributes:
        pixels: (4, S, S) bytes: its box stretched to a square, in RGB and with its mask.
        size: the width and height of that box, in patches.
    """

    pixels: Tensor
    size: np.ndarray


class Paste(NamedTuple):
    """A `Cutout`'s pixels, and the label that they get in another image."""

    pixels: Tensor
    label: Label


def cut_out(
    student: Student, examples: Sequence[Example], indices: Sequence[int], work: Work
) -> dict[int, list[Cutout]]:
    """By class, some of the examples' objects. One that has no mask needs the refiner."""
    chosen = some_examples(examples, indices, _MOST_IMAGES)
    cutouts: dict[int, list[Cutout]] = {}
    for of_image in work.each("Cutting out objects", chosen, lambda x: _cut(student, x, work)):
        for index, cutout in (pair for pair in of_image if pair[0] in indices):
            cutouts.setdefault(index, []).append(cutout)
    return cutouts


def _cut(student: Student, example: Example, work: Work) -> list[tuple[int, Cutout]]:
    labels = some_labels(example)
    boxes = [label.box for label in labels]
    masks = torch.zeros(len(labels), *MASK_SIZE, dtype=torch.bool)
    if student.start.model.refinement and not all(label.rle for label in labels):
        masks = refiner_masks(student, example, torch.tensor(boxes), work)
    # Another object in its box would come along without a label.
    inside = (box_ious([x.box for x in example.labels], boxes, of_row=True) > 0.5).sum(axis=0)
    photo, cutouts = refiner_photo(student.mapper.prepared(example.open())), []
    patches = grid(photo.shape[:0:-1], student.reader.count)
    for (index, box, rle, is_crowd), found, count in zip(labels, masks, inside, strict=True):
        mask = torch.from_numpy(sampled_mask(rle, *MASK_SIZE)) if rle else found
        is_whole = min(box[:2]) > _BORDER and max(box[2:]) < 1 - _BORDER
        if count == 1 and is_whole and not is_crowd and part_of(mask[None], box).any():
            parts = (part_of(layer, box) for layer in (photo, 255 * mask[None].byte()))
            pixels = torch.cat([_resized(part, [_CUTOUT_SIDE] * 2) for part in parts])
            cutouts.append((index, Cutout(pixels, np.subtract(box[2:], box[:2]) * patches)))
    return cutouts


def grid(size: Sequence[float], count: float) -> np.ndarray:
    """The patches across and down, if an image of this width and height has `count`."""
    return np.multiply(size, math.sqrt(count / math.prod(size)))


def choose_pastes(
    cutouts: dict[int, list[Cutout]],
    labels: Sequence[Label],
    window: Sequence[float],
    patches: np.ndarray,
    rng: random.Random,
) -> list[Paste]:
    """Some for the `window` of an image with these labels, whose whole `grid` is `patches`."""
    pastes, boxes = [], [label.box for label in labels]
    start, end = np.reshape(window, (2, 2))
    for _ in range(rng.randint(_FEWEST_TRIES, _MOST_TRIES) if cutouts else 0):
        index = rng.choice(sorted(cutouts))
        cutout, sizes = rng.choice(cutouts[index]), [_log_size(x) for x in cutouts[index]]
        wanted = np.mean(sizes) + rng.uniform(*_DEVIATIONS) * max(np.std(sizes), _LEAST_DEVIATION)
        stretch = _STRETCH ** (rng.uniform(-1, 1) * np.array([1, -1]))
        half = cutout.size * math.exp(max(wanted, 0) - _log_size(cutout)) * stretch / patches / 2
        centre = np.array([*map(rng.uniform, start + half, end - half)])
        if boxes and rng.random() < 0.5:
            # Beside another object, and overlapping it a little.
            other, angle = np.reshape(rng.choice(boxes), (2, 2)), rng.uniform(0, math.tau)
            distance = 0.8 * ((other[1] - other[0]) / 2 + half)
            centre = other.mean(axis=0) + distance * [math.cos(angle), math.sin(angle)]
        box = [*(centre - half).tolist(), *(centre + half).tolist()]
        if (
            (np.abs(centre - (start + end) / 2) + half < (end - start) / 2).all()
            and box_ious(boxes, [box], of_row=True).max(initial=0) < _MOST_HIDDEN
            and box_ious([box], boxes, of_row=True).max(initial=0) < _MOST_INSIDE
        ):
            pixels = cutout.pixels.flip(2) if rng.random() < 0.5 else cutout.pixels
            pastes.append(Paste(pixels, Label(index, box)))
            boxes.append(box)
    return pastes


def with_pastes(photo: Tensor, pastes: Sequence[Paste]) -> Tensor:
    """A copy of (3, H, W) bytes."""
    photo = photo.clone()
    for pixels, label in pastes:
        place = part_of(photo, label.box)
        colours, mask = _resized(pixels, place.shape[1:]).float().split(3)
        place.copy_(place.float().lerp(colours, mask / 255).round())
    return photo


def part_of(image: Tensor, box: Sequence[float]) -> Tensor:
    """The pixels of a (C, H, W) image that corners from 0 to 1 touch. It is no copy."""
    left, top, right, bottom = np.multiply(box, 2 * image.shape[:0:-1]).tolist()
    return image[:, int(top) : math.ceil(bottom), int(left) : math.ceil(right)]


def _resized(image: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(image[None], tuple(size), mode="bilinear", antialias=True)[0]


def _log_size(cutout: Cutout) -> float:
    return float(np.log(cutout.size).mean())

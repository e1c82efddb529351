"""Finding a class in images of which it is only known that they show it.

Its patches are those that set these images apart from their own borders and from other images. That
only finds labels: nothing here is taught as background.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from ...modeling.patches.reader import box_coverage, unit_patches
from ..examples import Example

# On a `ClassMap`, an object lies above the first level, and there is none below the second.
OBJECT_LEVEL, BACKGROUND_LEVEL = 0.55, 0.4
_MOST_IMAGES, _SEED_FRACTION, _ROUNDS = 60, 0.1, 2
# The covariance is shrunk by this many times its mean variance.
_SHRINKAGE = 3.0
# A further part of the map is an object from this fraction of the largest one's area.
_LEAST_PART, _ENLARGEMENT = 0.15, 4


class ClassMap(NamedTuple):
    """A linear score of a patch: about 1 on the class, and about 0 elsewhere."""

    weights: Tensor
    bias: Tensor

    def __call__(self, patches: Tensor) -> Tensor:
        """(h, w), for (C, h, w) patches."""
        return self.of_rows(unit_patches(patches)).view(patches.shape[1:])

    def of_rows(self, rows: Tensor) -> Tensor:
        """(N,), for (N, C) `unit_patches`."""
        return rows @ self.weights + self.bias


def fit_class_map(index: int, examples: Sequence[Example], patches: Sequence[Tensor]) -> ClassMap:
    """That of one class, which some of the examples show. `patches` are their (C, h, w) maps."""
    pairs = list(zip(examples, patches, strict=True))
    showing = [pair for pair in pairs if index in pair[0].shown][:_MOST_IMAGES]
    others = [of_image for x, of_image in pairs if index not in x.shown][:_MOST_IMAGES]
    images = [unit_patches(of_image) for _, of_image in showing]
    rest = torch.cat([rows[_border(p)] for rows, (_, p) in zip(images, showing, strict=True)])
    if others:
        elsewhere = torch.cat(list(map(unit_patches, others)))
        rest = torch.cat([rest, elsewhere[:: max(1, len(elsewhere) // len(rest))]])
    rows, labelled = torch.cat(images), torch.cat([_in_labels(index, *pair) for pair in showing])
    if labelled.any():
        outside = [_outside_labels(index, *pair) for pair in showing]
        rest = torch.cat([rest, rows[torch.cat(outside)]])
        found = _discriminant(rows[labelled], rest)
    else:
        common, rare = _common_and_rare(images, _discriminant(rows, rest))
        rest = torch.cat([rest, rare])
        found = _discriminant(common, rest)
        best = [_best(image, found.of_rows(image), _SEED_FRACTION) for image in images]
        found = _discriminant(torch.cat(best), rest)
    for _ in range(_ROUNDS):
        if (on_class := (found.of_rows(rows) > OBJECT_LEVEL) | labelled).any():
            found = _discriminant(rows[on_class], torch.cat([rows[~on_class], rest]))
    return found


def boxes_on(scores: Tensor) -> list[list[float]]:
    """The corners, from 0 to 1, of the larger objects on what a `ClassMap` gave."""
    fine = cv2.resize(scores.numpy(), None, fx=_ENLARGEMENT, fy=_ENLARGEMENT)
    stats = cv2.connectedComponentsWithStats((fine > OBJECT_LEVEL).view(np.uint8))[2][1:]
    areas = stats[:, cv2.CC_STAT_AREA]
    kept = stats[areas >= max(_LEAST_PART * areas.max(initial=0), _ENLARGEMENT**2), :4]
    corners = np.hstack([kept[:, :2], kept[:, :2] + kept[:, 2:]])
    return (corners / (2 * fine.shape[::-1])).tolist()


def _best(rows: Tensor, scores: Tensor, fraction: float) -> Tensor:
    return rows[scores.topk(int(fraction * len(rows)) + 1).indices]


def _common_and_rare(images: Sequence[Tensor], standing_out: ClassMap) -> tuple[Tensor, Tensor]:
    """Of the patches that stand out, those with their like in most of the images, and without.

    What often comes with a class stands out too, as people do in photos of helmets.
    """
    candidates = [_best(rows, standing_out.of_rows(rows), 2 * _SEED_FRACTION) for rows in images]
    rows = torch.cat(candidates)
    nearest = torch.stack([(rows @ of_image.T).amax(dim=1) for of_image in candidates])
    commonness = nearest.quantile(0.25, dim=0)
    merit = commonness * standing_out.of_rows(rows).clamp(min=0).sqrt()
    return _best(rows, merit, 0.25), rows[commonness < 0.4 * commonness.quantile(0.75)]


def _border(patches: Tensor) -> Tensor:
    inside = torch.zeros(patches.shape[1:], dtype=torch.bool)
    inside[1:-1, 1:-1] = True
    return ~inside.flatten()


def _label_boxes(index: int, example: Example) -> Tensor:
    return torch.tensor([x.box for x in example.labels if x.class_index == index]).view(-1, 4)


def _in_labels(index: int, example: Example, patches: Tensor) -> Tensor:
    """(h * w,): the patches in the middle of the class's labels."""
    boxes = _label_boxes(index, example)
    covered = box_coverage(boxes.lerp(boxes.roll(2, dims=1), 0.2), patches.shape[1:]).flatten(1)
    return (covered >= 0.9 * covered.amax(dim=1, keepdim=True)).any(dim=0)


def _outside_labels(index: int, example: Example, patches: Tensor) -> Tensor:
    """(h * w,): the patches that its labels show to be of no such object."""
    covered = box_coverage(_label_boxes(index, example), patches.shape[1:]).flatten(1)
    return (covered == 0).all(dim=0) & (index in example.complete)


def _discriminant(positives: Tensor, negatives: Tensor) -> ClassMap:
    """Fisher's, scaled so that the two means get 1 and 0."""
    spread = (positives.T.cov(correction=0) + negatives.T.cov(correction=0)) / 2
    spread += (_SHRINKAGE * spread.diagonal().mean() + 1e-8) * torch.eye(len(spread))
    gap = positives.mean(dim=0) - negatives.mean(dim=0)
    weights = torch.linalg.solve(spread, gap)
    weights /= (gap @ weights).clamp(min=1e-8)
    return ClassMap(weights, -negatives.mean(dim=0) @ weights)

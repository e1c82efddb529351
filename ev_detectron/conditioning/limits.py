"""Limits on what evidence may add: one label for an object, and no more objects than it states.

A shift of class logits raises every region of a class, duplicates and look-alikes included. These
functions take the excess back. They act on detections that are more likely than not, so what they
promise holds at any score cut from 0.5.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import batched_nms, box_iou

from ..modeling import BeliefSet
from .regions import CONFIDENT_SCORE, SAME_OBJECT_IOU, class_boxes

LIKELY_SCORE = 0.5
# Two classes overlap more than two objects of one class do, as a rider and a bicycle show.
RIVAL_IOU = 0.7
_MOST_PAIRS = 5000


class Detections(NamedTuple):
    """The likely pairs of a region and a class that a model would return, best first.

    Attributes:
        regions, columns: (N,) indices into the logits.
        scores: (N,) probabilities.
        boxes: (N, 4) corners, or None where regions have no boxes.
    """

    regions: Tensor
    columns: Tensor
    scores: Tensor
    boxes: Tensor | None


@torch.no_grad()
def likely_detections(beliefs: BeliefSet, logits: Tensor, boxes: Tensor | None) -> Detections:
    """The detections over 0.5 in (regions, logits) beliefs, after the model's NMS."""
    likely = logits > 0 if beliefs.sigmoid else logits.softmax(dim=1) > LIKELY_SCORE
    likely[:, _background(beliefs, logits)] = False
    regions, columns = likely.nonzero().T
    scores = _scores(beliefs, logits, regions, columns)
    kept = scores.argsort(descending=True, stable=True)[:_MOST_PAIRS]
    if boxes is None:
        return Detections(regions[kept], columns[kept], scores[kept], None)
    by_class = boxes.unflatten(1, (-1, 4))
    corners = by_class[regions, columns.clamp(max=by_class.shape[1] - 1)].double()
    kept = kept[batched_nms(corners[kept], scores[kept], columns[kept], beliefs.nms_iou)]
    return Detections(regions[kept], columns[kept], scores[kept], corners[kept])


def limit_duplicates(
    beliefs: BeliefSet, plain: Tensor, logits: Tensor, boxes: Tensor | None = None
) -> Tensor:
    """`logits`, without what they gain over `plain` on objects that have a better label."""
    found = likely_detections(beliefs, logits, boxes)
    if found.boxes is None:
        return logits
    before = _scores(beliefs, plain, found.regions, found.columns)
    same_class = found.columns[:, None] == found.columns
    # RetinaNet suppresses boxes before it clips them, and clipping can make two of them the same.
    visible = found.boxes.clamp(0, 1)
    overlaps = box_iou(visible, visible)
    same_object = overlaps > torch.where(same_class, SAME_OBJECT_IOU, RIVAL_IOU)
    # A label that was confident, and still is, keeps its object.
    priority = found.scores + (torch.minimum(before, found.scores) > CONFIDENT_SCORE)
    rank = priority.argsort(descending=True, stable=True).argsort()
    outranked_by = same_object & (rank < rank[:, None])
    outranked = outranked_by.any(dim=1)
    # A new label that wins an object replaces the old one.
    replaced = (outranked_by & ~outranked & (before <= LIKELY_SCORE)).any(dim=1)
    ceilings = torch.where(outranked, before, 1).masked_fill(replaced, 0)
    return _capped(beliefs, logits, boxes, found, ceilings)


def limit_counts(
    beliefs: BeliefSet,
    allowed: Mapping[int, int],
    before: Detections,
    logits: Tensor,
    boxes: Tensor | None = None,
    *,
    ranked_by: Tensor | None = None,
) -> Tensor:
    """`logits`, where a class's detections past its allowed number score no more than `before`.

    Args:
        allowed: by column, how many detections may rise.
        ranked_by: other logits of the same regions, whose best detections are those that may.
    """
    found = likely_detections(beliefs, logits, boxes)
    ceilings = torch.ones_like(found.scores)
    ranking = logits if ranked_by is None else ranked_by
    priority = _scores(beliefs, ranking, found.regions, found.columns)
    order = priority.argsort(descending=True, stable=True)
    columns = found.columns[order]
    ranks = _ranks_in_column(columns)
    limits = columns.new_tensor(
        [min(allowed.get(c, _MOST_PAIRS), _MOST_PAIRS) for c in range(logits.shape[1])]
    )
    same_place = (columns[:, None] == before.columns) & (
        ranks[:, None] == _ranks_in_column(before.columns)
    )
    earlier = (same_place * before.scores).sum(dim=1)
    ceilings[order] = torch.where(ranks < limits[columns], 1, earlier)
    return _capped(beliefs, logits, boxes, found, ceilings)


def _ranks_in_column(columns: Tensor) -> Tensor:
    """For each entry, how many before it have its column."""
    return (columns[:, None] == columns).tril(-1).sum(dim=1)


def _capped(
    beliefs: BeliefSet, logits: Tensor, boxes: Tensor | None, found: Detections, ceilings: Tensor
) -> Tensor:
    """Lower each detection to its ceiling, or to just under 0.5 if that is higher."""
    # The slope keeps their order.
    ceilings = torch.maximum(ceilings, LIKELY_SCORE - 0.05 * (1 - found.scores) - 1e-4)
    (over,) = (found.scores > ceilings + 1e-9).nonzero().T
    if not len(over):
        return logits
    with torch.no_grad():
        factors = torch.ones_like(logits)
        columns, order = found.columns[over].sort(stable=True)
        counts = Counter(columns.tolist())
        for column, rows in zip(counts, over[order].split(list(counts.values())), strict=True):
            lowered = (ceilings[rows] / found.scores[rows]).to(factors)
            corners = class_boxes(boxes, column)
            if corners is not None and found.boxes is not None:
                # What a detection suppresses must fall with it, or would take its place.
                suppressed = box_iou(corners.double(), found.boxes[rows]) > beliefs.nms_iou
                factors[:, column] = torch.where(suppressed, lowered, 1).amin(dim=1)
            factors[found.regions[rows], column] = lowered
        (changed,) = (factors < 1).any(dim=1).nonzero().T
        shift = torch.zeros_like(logits)
        shift[changed] = _scaling_shift(beliefs, logits[changed], factors[changed]).to(shift)
    return logits + shift


def _scaling_shift(beliefs: BeliefSet, logits: Tensor, factors: Tensor) -> Tensor:
    """What to add to `logits` to multiply the classes' probabilities by `factors`."""
    logits, factors = logits.double(), factors.double()
    if beliefs.sigmoid:
        return factors.log() - torch.logaddexp(logits.new_zeros(()), logits + (1 - factors).log())
    # The background takes what is freed, so that no other class rises.
    shift, background = factors.log(), _background(beliefs, logits)
    freed = (logits + (1 - factors).log()).logsumexp(dim=1, keepdim=True)
    shift[:, background] = F.softplus(freed - logits[:, background].logsumexp(dim=1, keepdim=True))
    return shift


def _background(beliefs: BeliefSet, logits: Tensor) -> list[int]:
    return sorted(set(range(logits.shape[1])) - set(beliefs.columns.values()))


def _scores(beliefs: BeliefSet, logits: Tensor, regions: Tensor, columns: Tensor) -> Tensor:
    rows = logits[regions].detach().double()
    return beliefs.probabilities(rows).gather(1, columns[:, None])[:, 0]

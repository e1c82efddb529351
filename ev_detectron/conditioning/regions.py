"""Beliefs over regions that overlap, and the distinct objects among them."""

from collections.abc import Sequence

import torch
from detectron2.layers import nms
from torch import Tensor
from torch.nn import functional as F

from ..modeling import BeliefSet

SAME_OBJECT_IOU = 0.5
# Pictures show the detections over this score, and precision and recall count them.
CONFIDENT_SCORE = 0.7
_MOST_CANDIDATES, _MOST_OBJECTS = 1000, 100
_LOWEST_LOG_ODDS = -9.0


def class_log_odds(beliefs: BeliefSet, logits: Tensor, columns: Sequence[int]) -> Tensor:
    """(regions, columns) log-odds. They are in float64, as float32 rounds sure scores to 1."""
    if beliefs.sigmoid:
        return logits[:, list(columns)].double()
    logits = logits.double()
    log_p = logits.log_softmax(dim=1)[:, list(columns)].clamp(max=-1e-14)
    return log_p - (-log_p.expm1()).log()


def class_boxes(boxes: Tensor | None, column: int) -> Tensor | None:
    """One class's (regions, 4) boxes, from (regions, 4) or (regions, 4 * classes) ones."""
    if boxes is None or boxes.shape[1] == 4:
        return boxes
    return boxes[:, 4 * column : 4 * column + 4]


def distinct_objects(log_odds: Tensor, boxes: Tensor | None) -> Tensor:
    """The best region of each object that one class may have, best first."""
    best, regions = log_odds.detach().topk(min(_MOST_CANDIDATES, len(log_odds)))
    plausible = best > _LOWEST_LOG_ODDS
    # The best region stays in any case, so that there is one to raise.
    plausible[:1] = True
    best, regions = best[plausible], regions[plausible]
    if boxes is not None:
        regions = regions[nms(boxes[regions].float(), best.float(), SAME_OBJECT_IOU)]
    return regions[:_MOST_OBJECTS]


def log_none(log_odds: Tensor) -> Tensor:
    """log(1 - P): that none of these objects has the class."""
    return F.logsigmoid(-log_odds).sum()


def logsumexp_of(logits: Tensor, columns: Sequence[int]) -> Tensor:
    """(regions,): the logsumexp of some columns of (regions, logits)."""
    return torch.logsumexp(logits[:, list(columns)], dim=1)

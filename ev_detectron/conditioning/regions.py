"""Beliefs over regions that overlap, and the distinct objects among them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert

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


class DistinctObjects(NamedTuple):
    """For each of some classes, the best region of each object that it may have, best first.

    Attributes:
        regions: (classes, most objects) indices, padded with zeros.
        counts: how many objects each class has.
    """

    regions: Tensor
    counts: list[int]

    @property
    def is_object(self) -> Tensor:
        """Booleans like `regions`, which are false for the padding."""
        ranks = torch.arange(self.regions.shape[1], device=self.regions.device)
        return ranks < self.regions.new_tensor(self.counts)[:, None]


def distinct_objects(
    log_odds: Tensor, boxes: Tensor | None, columns: Sequence[int]
) -> DistinctObjects:
    """From (regions, columns) log-odds, with at least one region.

    The few plausible regions of all classes go to the host together, as an NMS on a GPU would wait
    for it once for each class.
    """
    best, regions = log_odds.detach().T.topk(min(_MOST_CANDIDATES, len(log_odds)))
    plausible = best > _LOWEST_LOG_ODDS
    # The best region stays in any case, so that there is one to raise.
    plausible[:, 0] = True
    rows, ranks = plausible.nonzero().T
    regions = regions[rows, ranks]
    table = torch.stack([rows, regions], dim=1).double()
    if boxes is not None:
        by_class = boxes.detach().unflatten(1, (-1, 4))
        corners = by_class[regions, rows.new_tensor(columns)[rows].clamp(max=by_class.shape[1] - 1)]
        table = torch.cat([table, box_convert(corners.double(), "xyxy", "xywh")], dim=1)
    candidates = table.cpu().numpy()
    starts = np.searchsorted(candidates[:, 0], range(1, len(columns)))
    kept = [_after_nms(of_class)[:_MOST_OBJECTS, 1] for of_class in np.split(candidates, starts)]
    counts = list(map(len, kept))
    padded = np.zeros((len(kept), max(counts)), np.int64)
    padded[np.arange(max(counts)) < np.array(counts)[:, None]] = np.concatenate(kept)
    return DistinctObjects(torch.from_numpy(padded).to(log_odds.device), counts)


def _after_nms(candidates: np.ndarray) -> np.ndarray:
    """Rows are best first, and end with a box's x, y, width and height if they have one."""
    if len(candidates) == 1 or candidates.shape[1] == 2:
        return candidates
    # Weaker boxes suppress no better one, so they matter only if the best leave too few.
    for best in (candidates[: 2 * _MOST_OBJECTS], candidates):
        scores = np.arange(len(best), 0, -1, dtype=np.float32)
        kept = best[cv2.dnn.NMSBoxes(best[:, 2:].tolist(), scores.tolist(), 0, SAME_OBJECT_IOU)]
        if len(kept) >= _MOST_OBJECTS or len(best) == len(candidates):
            break
    return kept


def log_none(log_odds: Tensor) -> Tensor:
    """log(1 - P): that none of these objects has the class."""
    return F.logsigmoid(-log_odds).sum()


def logsumexp_of(logits: Tensor, columns: Sequence[int]) -> Tensor:
    """(regions,): the logsumexp of some columns of (regions, logits)."""
    return torch.logsumexp(logits[:, list(columns)], dim=1)

"""From detections that may overlap to labels: one for each object, with pixels of its own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor

from .calibration import ScoreCalibration
from .masks import Mask, overlaps, separated

# Detections with this score or more are labels, and share no pixels. Weaker ones are alternatives.
LABEL_SCORE = 0.3
# A score just under it can round up to it in float32.
_NEARLY_LABEL_SCORE = LABEL_SCORE - 1e-6
# Two masks are of one object over this IoU.
_SAME_OBJECT_IOU = 0.6
# A detection that is probably wrong is also part of a better one that covers this much of it, and
# would only cut a hole into that. Within a class, it may also be the one that covers.
_SAME_OBJECT_COVER = 0.7


def as_alternative(scores: np.ndarray) -> np.ndarray:
    """Scores just under `LABEL_SCORE`, where detections may overlap. Their order stays."""
    return LABEL_SCORE - 0.01 * (2 - scores)


class Candidates(NamedTuple):
    """One image's detections with the refiner's masks, before calibration.

    Attributes:
        instances: with the model's scores, best first, and without masks.
        features: (N, features), see `calibration_features`.
        claims: (N,), what the evidence says of each one's class.
    """

    instances: Instances
    masks: list[Mask]
    features: np.ndarray
    claims: np.ndarray

    def labelled(self, calibration: ScoreCalibration | None) -> Instances:
        """The detections with their final scores and masks, best first."""
        scores, pixels = self.scores_and_labels(calibration)
        order, device = np.argsort(-scores, kind="stable"), self.instances.scores.device
        result = self.instances[torch.from_numpy(order).to(device)]
        result.scores = result.scores.new_tensor(scores[order])
        result.pred_masks = self.whole_masks(order.tolist(), pixels)
        return result

    def scores_and_labels(
        self, calibration: ScoreCalibration | None
    ) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """The (N,) final scores and, by row, the `pixels` that each label keeps of its mask."""
        scores = self.instances.scores.detach().cpu().double().numpy()
        if calibration:
            scores = calibration.probabilities(self.features, self.claims)
        rows = self._best_of_each_object(scores)
        owned = zip(rows, separated([self.masks[row] for row in rows]), strict=True)
        labels = {row: pixels for row, pixels in owned if pixels.any()}
        # What lost its object to another label becomes an alternative.
        lost = (scores > _NEARLY_LABEL_SCORE) & ~np.isin(np.arange(len(scores)), list(labels))
        return np.where(lost, as_alternative(scores), scores), labels

    def whole_masks(self, rows: Sequence[int], pixels: Mapping[int, np.ndarray]) -> Tensor:
        """(rows, H, W) booleans. `pixels` replace those of some rows' masks."""
        whole = np.zeros((len(rows), *self.instances.image_size), bool)
        for target, row in zip(whole, rows, strict=True):
            target[self.masks[row].place] = pixels.get(row, self.masks[row].pixels)
        return torch.from_numpy(whole).to(self.instances.scores.device)

    def _best_of_each_object(self, scores: np.ndarray) -> list[int]:
        rows = np.argsort(-scores, kind="stable")[: (scores > _NEARLY_LABEL_SCORE).sum()]
        masks = [self.masks[row] for row in rows]
        classes, covers = (
            self.instances.pred_classes.cpu().numpy()[rows],
            overlaps(masks, of_row=True),
        )
        nested = np.maximum(covers, covers.T * (classes[:, None] == classes)) > _SAME_OBJECT_COVER
        same_object = (overlaps(masks) > _SAME_OBJECT_IOU) | (nested & (scores[rows, None] < 0.5))
        best: list[int] = []
        for index in range(len(rows)):
            if not same_object[index, best].any():
                best.append(index)
        return rows[best].tolist()

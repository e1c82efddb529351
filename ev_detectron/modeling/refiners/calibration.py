"""The probability that a detection is right, from its score and the refiner's agreement.

Right means that it has the class of a true object, and an IoU of 0.5 or more with it.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ...errors import InputError, check_format_version

SCORE_CALIBRATION_VERSION = 1
# What the evidence says of a detection's class.
UNCLAIMED, PRESENT, COUNTED = range(3)
# The score's log-odds enter in three pieces that meet here, so that the curve can bend.
_KNOTS = (0.0, 3.0)
# An overlap with a better detection of the class counts from this IoU on.
_LEAST_OVERLAP = 0.3
_USUAL_BOX_IOU = 0.8
_WEIGHT_KEYS = ("WEIGHTS", "COUNTED_WEIGHTS")

# By feature: the weight before any fit, and the bounds that keep a fit's signs right.
FEATURES: dict[str, tuple[float, float, float]] = {
    "BIAS": (-1.5, -math.inf, math.inf),
    "LOW_SCORE": (0.8, 0.1, math.inf),
    "MIDDLE_SCORE": (0.8, 0.1, math.inf),
    "HIGH_SCORE": (0.8, 0.1, math.inf),
    "PREDICTED_IOU": (0.5, 0.0, math.inf),
    "BOX_IOU": (1.0, 0.0, math.inf),
    "OVERLAP": (-3.0, -math.inf, 0.0),
}
_GUESS = tuple(weight for weight, *_ in FEATURES.values())


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """Probabilities from log-odds."""
    return np.exp(-np.logaddexp(0, -log_odds))


def _logit(probabilities: np.ndarray, eps: float) -> np.ndarray:
    probabilities = probabilities.astype(float).clip(eps, 1 - eps)
    return np.log(probabilities / (1 - probabilities))


def calibration_features(
    scores: np.ndarray, predicted_ious: np.ndarray, box_ious: np.ndarray, overlaps: np.ndarray
) -> np.ndarray:
    """(N, features) in the order of `FEATURES`. Each argument has a number for each detection.

    Args:
        predicted_ious: the refiner's estimate of its mask's IoU with an object.
        box_ious: of the detector's box with the box of the refiner's mask.
        overlaps: the mask's highest IoU with that of a better detection of its class.
    """
    log_odds, (low, high) = _logit(scores, 1e-5), _KNOTS
    columns = [
        np.ones_like(log_odds),
        log_odds.clip(max=low),
        log_odds.clip(low, high),
        (log_odds - high).clip(min=0),
        _logit(predicted_ious, 0.01),
        box_ious - _USUAL_BOX_IOU,
        (overlaps - _LEAST_OVERLAP).clip(min=0),
    ]
    return np.stack(columns, axis=1)


class ScoreCalibration(NamedTuple):
    """A logistic model over `calibration_features`. The defaults are a guess for any detector.

    Attributes:
        weights: one for each of `FEATURES`.
        present_shift: added to the log-odds in a class that the evidence gives as present.
        counted_weights: those for a class with a count, which reshapes its scores.
        energy_mean, energy_std: of the images' `expected_error_rate`.
        dataset, refiner, weights_digest: what it was fitted on, with and for.
    """

    weights: tuple[float, ...] = _GUESS
    counted_weights: tuple[float, ...] = _GUESS
    present_shift: float = 0.0
    energy_mean: float = 0.4
    energy_std: float = 0.25
    dataset: str = ""
    refiner: str = ""
    weights_digest: str = ""

    def probabilities(self, features: np.ndarray, claims: np.ndarray | int = UNCLAIMED) -> Any:
        """(N,) for (N, features). `claims` says what the evidence says of each one's class."""
        log_odds = features @ self.weights + self.present_shift * np.equal(claims, PRESENT)
        return sigmoid(
            np.where(np.equal(claims, COUNTED), features @ self.counted_weights, log_odds)
        )

    def to_config(self) -> dict[str, Any]:
        """The value of `EVIDENCE.REFINER.CALIBRATION`."""
        stored = {name.upper(): value for name, value in self._asdict().items()}
        stored |= {key: dict(zip(FEATURES, stored[key], strict=True)) for key in _WEIGHT_KEYS}
        return {"FORMAT_VERSION": SCORE_CALIBRATION_VERSION, **stored}

    @classmethod
    def from_config(cls, stored: Mapping[str, Any]) -> "ScoreCalibration":
        """Read what `to_config` returned. Raises `InputError` if it is damaged."""
        source = "EVIDENCE.REFINER.CALIBRATION"
        check_format_version(stored.get("FORMAT_VERSION"), SCORE_CALIBRATION_VERSION, source)
        try:
            weights = [tuple(float(stored[key][name]) for name in FEATURES) for key in _WEIGHT_KEYS]
            others = {name: type(cls._field_defaults[name]) for name in cls._fields[2:]}
            return cls._make([*weights, *(kind(stored[n.upper()]) for n, kind in others.items())])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{source} is damaged at {error}. `ev-detectron tune` writes a new one."
            ) from None


def weights_digest(network: torch.nn.Module) -> str:
    """Tells a detector's weights from others. It is the same after an export to float16."""
    digest = hashlib.sha256()
    for name, weight in sorted(network.named_parameters()):
        # These may be missing from a checkpoint, and so be random. No plain detection reads them.
        if not name.startswith(("evidence_heads.", "cross_task.")):
            digest.update(weight.detach().half().cpu().contiguous().numpy().data)
    return f"sha256:{digest.hexdigest()[:16]}"


def expected_errors(probabilities: np.ndarray, min_score: float) -> tuple[float, float]:
    """The expected numbers of wrong labels and of missed objects, at a cut of `min_score`.

    An object for which the model has no detection at all is not counted.
    """
    kept = probabilities >= min_score
    return float((1 - probabilities[kept]).sum()), float(probabilities[~kept].sum())


def expected_error_rate(probabilities: np.ndarray) -> float:
    """An estimate of 1 - F1 for one image's detections that are more likely right than not."""
    errors, likely = sum(expected_errors(probabilities, 0.5)), probabilities[probabilities >= 0.5]
    # The constant makes an image with next to no detections a sure one.
    return errors / (errors + 2 * float(likely.sum()) + 0.1)

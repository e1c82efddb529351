"""How well the review queue and the energy find bad labels and wrong evidence."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..conditioning.doubt import priority
from ..conditioning.regions import CONFIDENT_SCORE
from ..evaluation import Trial
from ..evaluation.energy import Correlation
from ..evaluation.metrics.instances import InstanceScoring
from ..evaluation.resampling import with_interval
from ..modeling.refiners.calibration import expected_error_rate, expected_errors

# The part of the images that a person is taken to check.
CHECKED = 0.2


def queue_figures(
    scoring: InstanceScoring,
    plain: Trial,
    unrefined: Trial,
    true_and_swapped: Mapping[str, tuple[Trial, Trial]],
    counts: np.ndarray,
) -> dict[str, tuple[float, float, float]]:
    """Figures of finished trials by name, each with the ends of its 95% interval.

    Args:
        unrefined: plain inference without the refiner, whose raw scores are a baseline.
        true_and_swapped: by kind of evidence, trials with each image's own and with another's.
        counts: how often each resample draws each image. See `draw_counts`.
    """
    scores = scoring.scores(plain.results, scoring.measures[0], details=False)
    ours, raw = (_scores_by_image(scoring, trial) for trial in (plain, unrefined))
    orders = {
        "the queue": np.array([priority(_expected(found)) for found in ours]),
        "raw scores": np.array([priority(_expected(found)) for found in raw]),
    }
    samples = {}
    wrong, missed = scores.wrong_and_missed(CONFIDENT_SCORE)
    for kind, errors in (("errors", wrong + missed), ("wrong labels", wrong)):
        found = {name: 100 * found_first(errors, order, counts) for name, order in orders.items()}
        found["a random order"] = np.full(len(counts), 100 * CHECKED)
        title = f"% of {kind} in the first {CHECKED:.0%} of images"
        samples[f"{title}, by the queue"] = queue = found.pop("the queue")
        samples |= {f"{title}, gain over {name}": queue - other for name, other in found.items()}
    for name, by_image in (("the energy", ours), ("the same of raw scores", raw)):
        rates = np.array([expected_error_rate(found) for found in by_image])
        correlation = Correlation(rates, scores.errors())
        samples[f"Pearson of 1 - F1 with {name}"] = correlation.resampled(counts)
    for kind, trials in true_and_swapped.items():
        true, swapped = (_priorities(scoring, trial) for trial in trials)
        samples[f"ROC-AUC of the queue for another image's {kind}"] = _auc(swapped, true, counts)
    return {name: with_interval(values) for name, values in samples.items()}


def found_first(errors: np.ndarray, priorities: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each resample, the fraction of all errors that lie in the `CHECKED` part of the queue."""
    order = np.argsort(-priorities, kind="stable")
    drawn, errors = counts[:, order], errors[order]
    checked = (CHECKED * len(order) - (drawn.cumsum(axis=1) - drawn)).clip(0, drawn)
    return checked @ errors / np.maximum(drawn @ errors, 1)


def _auc(high: np.ndarray, low: np.ndarray, counts: np.ndarray) -> np.ndarray:
    wins = (np.sign(high[:, None] - low) + 1) / 2
    return ((counts @ wins) * counts).sum(axis=1) / len(high) ** 2


def _scores_by_image(scoring: InstanceScoring, trial: Trial) -> list[np.ndarray]:
    """In the order of the images' ids, which is that of `InstanceScores`."""
    scores = defaultdict(list)
    for result in trial.results:
        scores[result["image_id"]].append(result["score"])
    return [np.array(scores[image_id]) for image_id in _image_ids(scoring)]


def _image_ids(scoring: InstanceScoring) -> list[Any]:
    return sorted(record["image_id"] for record in scoring.data.labelled)


def _expected(scores: np.ndarray) -> float:
    return sum(expected_errors(scores, CONFIDENT_SCORE))


def _priorities(scoring: InstanceScoring, trial: Trial) -> np.ndarray:
    doubts = (trial.doubts or {}).get
    images = zip(_image_ids(scoring), _scores_by_image(scoring, trial), strict=True)
    return np.array([priority(_expected(found), doubts(key, 0.0)) for key, found in images])

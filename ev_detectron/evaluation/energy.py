"""The energy of a data set, and how well it tells the error."""

from collections.abc import Sequence

import numpy as np

from ..consistency import ConsistencyEnergy
from ..outputs.base import Result
from .metrics.base import MeanScores, Measure, Scores


class Correlation(Scores):
    """Of the images' energies with their errors, where those are known."""

    def __init__(self, energies: np.ndarray, errors: np.ndarray) -> None:
        self._known = np.isfinite(errors)
        self._pairs = np.stack([energies, errors])[:, self._known]

    def resampled(self, counts: np.ndarray) -> np.ndarray:
        """Pearson's r."""
        weights = counts[:, self._known]
        with np.errstate(invalid="ignore", divide="ignore"):
            weights = weights / weights.sum(axis=1, keepdims=True)
            x, y = (values - (weights @ values)[:, None] for values in self._pairs)
            xy, xx, yy = ((weights * product).sum(axis=1) for product in (x * y, x * x, y * y))
            return xy / np.sqrt(xx * yy)


def energy_scores(
    energy: ConsistencyEnergy, outputs: Sequence[Result], scores: dict[Measure, Scores]
) -> dict[Measure, Scores]:
    """Each path's mean inconsistency, the mean energy, and its correlation with the error.

    Args:
        outputs: those of `WithEnergy`, for the images that `scores` are of.
        scores: the task's. The error is that of the domain in which the first path ends, if the
            task scores that, and else that of its headline measure.
    """
    found: dict[Measure, Scores] = {}
    for path in outputs[0]["inconsistency"]:
        raw = np.array([output["inconsistency"][path] for output in outputs])
        found[Measure(path, "inconsistency", path, "", is_error=True)] = MeanScores(raw)
    if energy.calibration:
        energies = np.array([output["energy"] for output in outputs])
        found[Measure("energy", "mean", "energy", "")] = MeanScores(energies)
        ending = (measure for measure in scores if measure.task == energy.paths[0][-1])
        if measure := next(ending, None) or next(iter(scores), None):
            correlation = Correlation(energies, scores[measure].errors())
            found[Measure("energy", "Pearson", "energy", "")] = correlation
    return found

"""The energy of images and of data sets, and how well it tells the error."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from detectron2.utils import comm
from torch import nn

from ..conditioning import ConditionedModel
from ..consistency import ConsistencyEnergy
from ..consistency.energy import Calibration
from ..modeling import Activations, DomainModel
from .evaluation_set import EvaluationSet
from .tasks.base import MeanScores, Measure, Result, Scores


class WithEnergy(nn.Module):
    """Adds the keys of `ConsistencyEnergy` to each output. They are of the plain prediction."""

    def __init__(self, conditioned: ConditionedModel, energy: ConsistencyEnergy) -> None:
        super().__init__()
        self.conditioned, self.energy = conditioned, energy

    def forward(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [
            self.conditioned.predict(plain, inputs.get("evidence")) | self.of(plain)
            for inputs, plain in self.conditioned.encode_all(batched_inputs)
        ]

    def of(self, plain: Activations) -> dict[str, Any]:
        model = self.conditioned.model
        assert isinstance(model, DomainModel)
        with self.conditioned.inference():
            return self.energy({d: model.predicted(plain, d) for d in self.energy.domains})[0]

    def calibrate(self, data: EvaluationSet) -> Calibration:
        """Every process takes a share of the images, and gets the same result."""
        own = [self.of(self.conditioned.encode(one))["inconsistency"] for (one,) in data.batches()]
        return Calibration.fit(data.name, [one for part in comm.all_gather(own) for one in part])


class _Correlation(Scores):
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
    energy: ConsistencyEnergy, outputs: Iterable[Result], scores: dict[Measure, Scores]
) -> dict[Measure, Scores]:
    """
    Args:
        outputs: those of `WithEnergy`, for the images that `scores` are of.
        scores: the task's. The error is that of the domain in which the first path ends, if the
            task scores that, and else that of its headline measure.
    """
    outputs = list(outputs)
    found: dict[Measure, Scores] = {}
    for path in outputs[0]["inconsistency"]:
        raw = np.array([one["inconsistency"][path] for one in outputs])
        found[Measure(path, "inconsistency", path, "", is_error=True)] = MeanScores(raw)
    if energy.calibration:
        energies = np.array([one["energy"] for one in outputs])
        found[Measure("energy", "mean", "energy", "")] = MeanScores(energies)
        ending = (measure for measure in scores if measure.task == energy.paths[0][-1])
        if measure := next(ending, None) or next(iter(scores), None):
            correlation = _Correlation(energies, scores[measure].errors())
            found[Measure("energy", "Pearson", "energy", "")] = correlation
    return found

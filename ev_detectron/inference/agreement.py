"""The energy of a detector with a refiner: how much of an image's labels is likely to be wrong."""

import math
from typing import Any

import numpy as np
import torch

from ..conditioning import ConditionedModel
from ..consistency.energy import Calibration
from ..modeling.layers.unet import resized
from ..modeling.refiners.calibration import ScoreCalibration, expected_error_rate
from ..runtime import Activations

_PATH = "detector_to_refiner"
_MAP_STRIDE = 4


class AgreementEnergy:
    """Its one inconsistency is the `expected_error_rate` of the plain detections.

    Attributes:
        calibration: the energy's scale. Its `dataset` is empty if the model was never tuned.
    """

    def __init__(self, conditioned: ConditionedModel) -> None:
        assert conditioned.model.refinement
        self._conditioned = conditioned
        self._scores = scores = conditioned.model.refinement.calibration or ScoreCalibration()
        mu, sigma = {_PATH: scores.energy_mean}, {_PATH: scores.energy_std}
        self.calibration = Calibration(scores.dataset, mu, sigma)

    def of(self, plain: Activations) -> dict[str, Any]:
        """The keys of `ConsistencyEnergy` for one encoded image."""
        with self._conditioned.inference():
            candidates = plain["candidates"][0]["candidates"]
        probabilities, _ = candidates.scores_and_labels(self._scores)
        raw = {_PATH: expected_error_rate(probabilities)}
        # Each detection spreads its chance of being an error over its pixels.
        errors = np.full(candidates.instances.image_size, 1e-6, np.float32)
        for mask, probability in zip(candidates.masks, probabilities, strict=True):
            errors[mask.place] += np.float32(min(probability, 1 - probability)) * mask.pixels
        size = [math.ceil(side / _MAP_STRIDE) for side in errors.shape]
        coarse = resized(torch.from_numpy(errors)[None, None], size)[0, 0]
        heat = {_PATH: coarse / coarse.mean() * raw[_PATH]}
        energy = self.calibration.energy
        return {"inconsistency": raw, "energy": energy(raw), "energy_map": energy(heat)}

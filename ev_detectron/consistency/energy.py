"""The consistency energy, equation 9: how far a model's outputs contradict each other."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..domains import Maps, get_domain
from ..domains.maps import valid_mean
from ..errors import InputError, check_format_version
from .functions import CrossTaskFunctions
from .paths import Path, path_name

CALIBRATION_VERSION = 1


class Calibration(NamedTuple):
    """mu and sigma of each path's inconsistency, over the images of one data set."""

    dataset: str
    mu: dict[str, float]
    sigma: dict[str, float]

    @classmethod
    def fit(cls, dataset: str, inconsistencies: Sequence[Mapping[str, float]]) -> "Calibration":
        """Estimate mu and sigma from each image's inconsistencies by path name."""
        columns = {name: [image[name] for image in inconsistencies] for name in inconsistencies[0]}
        mu = {name: float(np.mean(column)) for name, column in columns.items()}
        # A path that never varies must not divide by 0.
        sigma = {name: max(float(np.std(column)), 1e-6) for name, column in columns.items()}
        return cls(dataset, mu, sigma)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Calibration":
        """Read what `to_stored` returned, and check its format version."""
        check_format_version(stored.get("format_version"), CALIBRATION_VERSION, "The calibration")
        return cls(stored["dataset"], stored["mu"], stored["sigma"])

    def to_stored(self) -> dict[str, Any]:
        """Convert to plain data for a checkpoint."""
        return {"format_version": CALIBRATION_VERSION, **self._asdict()}

    def energy(self, inconsistencies: Mapping[str, Any]) -> Any:
        """Average one image's standardised inconsistencies: floats, or (H, W) maps."""
        terms = [
            (value - self.mu[name]) / self.sigma[name] for name, value in inconsistencies.items()
        ]
        return sum(terms) / len(terms)


class ConsistencyEnergy:
    """Compares the prediction at the end of each path with what the one at its start implies."""

    def __init__(
        self,
        paths: Sequence[Path],
        functions: CrossTaskFunctions,
        calibration: Calibration | None = None,
    ) -> None:
        self.paths, self.functions = list(paths), functions
        self.domains = list(dict.fromkeys(end for path in paths for end in (path[0], path[-1])))
        known = calibration and all(path_name(path) in calibration.mu for path in paths)
        self.calibration = calibration if known else None

    def require_calibration(self) -> Calibration:
        """Return the calibration, or raise an `InputError` that says how to get one."""
        if self.calibration is None:
            raise InputError(
                "The weights hold no calibration for CONSISTENCY.ENERGY.PATHS. Write a copy that "
                "does, with `ev-detectron export --calibrate`."
            )
        return self.calibration

    def inconsistencies(self, predictions: Mapping[str, Maps]) -> dict[str, Tensor]:
        """Compute (N, 1, H, W) distances by path name. An image's mean is its inconsistency."""
        maps = {}
        for path in self.paths:
            start, end = predictions[path[0]], predictions[path[-1]]
            implied = self.functions.along(path, start)
            distance = get_domain(path[-1]).distance(implied.values, end.values)
            if get_domain(path[-1]).whole_image:
                distance = distance * _pixel_weights(
                    path[0], start, (implied.values - end.values).abs()
                )
            maps[path_name(path)] = distance
        return maps

    def __call__(self, predictions: Mapping[str, Maps]) -> list[dict[str, Any]]:
        """Score a batch of predictions by domain.

        Returns:
            For each image, "inconsistency", a raw number for each path. With a calibration, also
            "energy" and "energy_map", which is (height, width) on the grid and has that mean.
        """
        maps, results = self.inconsistencies(predictions), []
        for row, valid in enumerate(predictions[self.paths[0][0]].valid[:, 0]):
            height, width = int(valid.any(dim=1).sum()), int(valid.any(dim=0).sum())
            image_maps = {name: batch[row, 0, :height, :width] for name, batch in maps.items()}
            raw = {name: float(distances.mean()) for name, distances in image_maps.items()}
            results.append({"inconsistency": raw})
            if self.calibration:
                energy = self.calibration.energy
                results[-1] |= {"energy": energy(raw), "energy_map": energy(image_maps)}
        return results


def _pixel_weights(source: str, maps: Maps, class_errors: Tensor) -> Tensor:
    """(N, 1, H, W) weights with mean 1 that put a whole-image distance on its classes' pixels."""
    classes = get_domain(source).features(maps)
    if classes.shape[1] != class_errors.shape[1]:
        return torch.ones_like(maps.valid, dtype=class_errors.dtype)
    weights = (classes * class_errors).sum(dim=1, keepdim=True) + 1e-3
    return weights / valid_mean(weights, maps.valid, (1, 2, 3)).view(-1, 1, 1, 1)

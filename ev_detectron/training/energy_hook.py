"""Calibrating the energy, and logging it during training."""

import logging
from collections.abc import Collection
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase

from ..conditioning import ConditionedModel
from ..consistency.configured import CALIBRATION_KEY, build_energy, checked_energy_paths
from ..consistency.energy import Calibration
from ..data import register_config_datasets
from ..errors import InputError
from ..evaluation import EvaluationSet
from ..evaluation.stored_features import storing_frozen_features
from ..inference.energy import WithEnergy
from ..modeling import EvidenceModel

logger = logging.getLogger(__name__)


def calibration_set(
    cfg: CfgNode, model: EvidenceModel, also_trained_on: Collection[str] = ()
) -> EvaluationSet:
    """Load `EVIDENCE.TUNE_DATASET`, without the images that the model is trained on.

    Args:
        also_trained_on: `image_key`s of training images that the weights do not list yet.
    """
    checked_energy_paths(cfg, model)
    name = cfg.EVIDENCE.TUNE_DATASET
    if not name or name in cfg.DATASETS.TRAIN:
        raise InputError(
            "The energy is calibrated on EVIDENCE.TUNE_DATASET, which must name images that are "
            "not trained on. To train without calibrating, set CONSISTENCY.ENERGY.PERIOD 0."
        )
    register_config_datasets(cfg)
    try:
        data = EvaluationSet(cfg, name, model, also_trained_on)
    except InputError as error:
        raise InputError(
            f"{error}\nThe energy is calibrated on it. Name another data set as "
            "EVIDENCE.TUNE_DATASET, or train without calibrating: CONSISTENCY.ENERGY.PERIOD 0."
        ) from None
    if len(data.records) < 2:
        raise InputError(f"'{name}' has one image, and a calibration needs two or more.")
    return data


def _measure(cfg: CfgNode, model: EvidenceModel, data: EvaluationSet) -> Calibration:
    plain = ConditionedModel(cfg, model, "none")
    with storing_frozen_features(plain, cfg.EVIDENCE.DISK_CACHE_GB):
        return WithEnergy(plain, build_energy(cfg, model)).calibrate(data.name, data.batches())


def calibrate(cfg: CfgNode, model: EvidenceModel, data: EvaluationSet) -> Calibration:
    """Measure mu and sigma, and store them in the provenance that checkpoints and exports save."""
    calibration = _measure(cfg, model, data)
    model.provenance[CALIBRATION_KEY] = calibration.to_stored()
    logger.info(f"Calibrated the energy on {data.name}: mu is {calibration.mu}.")
    return calibration


class EnergyHook(HookBase):
    """Logs each path's inconsistency, and the energy relative to the run's first measurement.

    Register it before the checkpointer's hook, as its last measurement is the saved calibration.
    """

    def __init__(self, cfg: CfgNode, model: EvidenceModel, data: EvaluationSet) -> None:
        self._arguments, self._period = (cfg, model, data), cfg.CONSISTENCY.ENERGY.PERIOD
        self._first: Calibration | None = None

    def after_step(self) -> None:
        completed = self.trainer.iter + 1
        if completed < self.trainer.max_iter and completed % self._period:
            return
        current = (calibrate if completed == self.trainer.max_iter else _measure)(*self._arguments)
        if not self._first or self._first.mu.keys() != current.mu.keys():
            self._first = current
        scalars = {f"inconsistency/{path}": mu for path, mu in current.mu.items()}
        scalars["energy"] = self._first.energy(current.mu)
        self.trainer.storage.put_scalars(**scalars, smoothing_hint=False)
        logger.info(", ".join(f"{name}: {value:.4f}" for name, value in scalars.items()))

    def state_dict(self) -> dict[str, Any]:
        return self._first.to_stored() if self._first else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._first = Calibration.from_stored(state_dict)

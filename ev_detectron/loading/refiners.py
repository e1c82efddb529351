"""Giving a detector the refiner and the calibration that a config asks for."""

import logging
from collections.abc import Sequence
from functools import partial

from detectron2.config import CfgNode

from ..config import masks_source
from ..errors import InputError, require, suggestion
from ..modeling import EvidenceModel
from ..modeling.refiners import REFINER_REGISTRY, Refinement
from ..modeling.refiners.calibration import ScoreCalibration, weights_digest

logger = logging.getLogger(__name__)


def attach_refiner(model: EvidenceModel, cfg: CfgNode) -> None:
    """Set `model.refinement` as `EVIDENCE.MASKS` and `EVIDENCE.REFINER` say."""
    name, options = masks_source(cfg, model.has_ready_weights), cfg.EVIDENCE.REFINER
    if name == "model":
        model.refinement = None
        return
    if name not in REFINER_REGISTRY:
        choices = ["model", *(registered for registered, _ in REFINER_REGISTRY)]
        raise InputError(
            f"Unknown masks '{name}'.{suggestion(name, choices)} The choices are "
            f"{', '.join(choices)}."
        )
    if model.task != "instances":
        raise InputError(f"The masks '{name}' are for detectors. This model predicts {model.task}.")
    weights, names = options.BOX_WEIGHTS, model.classes.names
    demands = {
        "MIN_SCORE must be from 0 to 1": 0 <= options.MIN_SCORE <= 1,
        "BOX_WEIGHTS must hold pairs of one of the classes and a number from 0 to 1": all(
            _is_box_weight(pair, names) for pair in weights
        ),
    }
    require("EVIDENCE.REFINER.", demands)
    model.refinement = Refinement(
        name,
        partial(REFINER_REGISTRY.get(name), options.clone()),
        _calibration(model, name, options),
        min_score=options.MIN_SCORE,
        input_format=cfg.INPUT.FORMAT,
        box_weights={names.index(known): weight for known, weight in weights},
    )


def _is_box_weight(pair: object, names: Sequence[str]) -> bool:
    match pair:
        case [str(name), int(weight) | float(weight)]:
            return name in names and 0 <= weight <= 1
    return False


def _calibration(model: EvidenceModel, name: str, options: CfgNode) -> ScoreCalibration | None:
    if options.RAW_SCORES or not options.CALIBRATION:
        return None
    calibration = ScoreCalibration.from_config(options.CALIBRATION)
    advice = f"`ev-detectron tune --masks {name}` fits a new one."
    # A config passes its calibration on to the weights that users train from it.
    if calibration.weights_digest != weights_digest(model.network):
        logger.warning(f"The calibration is for other weights, so scores stay raw. {advice}")
        return None
    if calibration.refiner != name:
        logger.warning(f"The scores' calibration was fitted with {calibration.refiner}. {advice}")
    return calibration

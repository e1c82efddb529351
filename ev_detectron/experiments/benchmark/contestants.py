"""The ways to predict that the benchmark sets against each other."""

import copy
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from detectron2.engine import DefaultPredictor

from ...conditioning import ConditionedModel, WeightsMethod
from ...conditioning.method import usable_methods
from ...config import without_crop
from ...evidence import Evidence
from ...inference import EvidencePredictor
from ...loading.config_files import overridden
from ...modeling import EvidenceDETR, EvidenceModel, adapt
from .naive import naive_conditioning
from .peers import PEERS, peer
from .stock_pipeline import detr_and_sam2

STOCK, NAIVE, PLAIN, TWO_STEPS = "stock", "naive weights, two steps", "none", "weights, two steps"
ENCODED = "default, on an encoded image"
UNREFINED = "default, without the refiner"
IN_PYTORCH = "pytorch, default method"
STOCK_PIPELINE = "transformers, DETR and SAM 2"
_STOCK_ARCHITECTURES = {"EvidenceRCNN": "GeneralizedRCNN", "EvidenceDeepLab": "SemanticSegmentor"}
_TWO_STEPS = {"EVIDENCE.WEIGHTS.STEPS": 2, "EVIDENCE.WEIGHTS.MET_LOSS": 0.0}

Call = Callable[[], dict[str, Any]]


class Contestant(NamedTuple):
    """One way to predict.

    Attributes:
        prepare: from a BGR image and its evidence, to the call that is timed.
        on_request: whether it runs only if it is named, as it is slow to set up.
    """

    name: str
    precision: str
    prepare: Callable[[np.ndarray, Evidence], Call]
    on_request: bool = False


def contestants(predictor: EvidencePredictor) -> Iterator[Contestant]:
    """The ways to predict with the weights of `predictor`, in float32 and its own precision."""
    cfg, model, default = predictor.cfg, predictor.model, predictor.conditioned.method
    stock = _stock_predictor(cfg, model)
    yield Contestant(STOCK, "exact", lambda image, _: partial(stock, image))

    def ours(name: str, precision: str, method: str, model: EvidenceModel = model) -> Contestant:
        settings = {"EVIDENCE.PRECISION": precision, **(_TWO_STEPS if name == TWO_STEPS else {})}
        settings |= {"EVIDENCE.RUNTIME": "pytorch"} if name == IN_PYTORCH else {}
        conditioned = ConditionedModel(overridden(cfg, settings), model, method)
        prepare = _on_encoded if name == ENCODED else _from_image
        return Contestant(name, precision, partial(prepare, predictor, conditioned))

    if model.refinement and isinstance(model, EvidenceDETR):
        pipeline = cache(partial(detr_and_sam2, cfg, model.classes))
        yield Contestant(
            STOCK_PIPELINE, "exact", lambda image, _: partial(pipeline(), image), on_request=True
        )

    usable = usable_methods(model)
    if "weights" in usable:
        yield Contestant(NAIVE, "exact", _naive(predictor))
    yield ours(default_name(predictor), "exact", default)
    for precision in dict.fromkeys(["float32", predictor.conditioned.precision]):
        for method in dict.fromkeys([PLAIN, *usable, default]):
            if method == "weights":
                yield ours(TWO_STEPS, precision, method)
            if method != "weights" or method == default:
                yield ours(
                    default_name(predictor) if method == default else method, precision, method
                )
        if default != PLAIN:
            yield ours(ENCODED, precision, default)
        yield ours(IN_PYTORCH, precision, default)
        # A peer has no refiner, so with one it would run another network.
        peers = {} if model.refinement else PEERS
        for name in (name for name, (*_, precisions) in peers.items() if precision in precisions):
            build = cache(partial(peer, stock.model, name, precision))
            yield Contestant(name, precision, partial(_on_peer, predictor, build), on_request=True)
        if model.refinement:
            unrefined = copy.copy(model)
            unrefined.refinement = None
            yield ours(UNREFINED, precision, default, unrefined)
        if type(stock.model) is not type(model.network) and "posterior" in usable:
            adapted = adapt(stock.model)
            adapted.configure_classes(model.classes)
            yield ours("posterior, on the stock model", precision, "posterior", adapted)


def default_name(predictor: EvidencePredictor) -> str:
    """The name of the contestant that uses the predictor's default method."""
    method = predictor.conditioned.method
    return method if method == PLAIN else f"{method} (default)"


def _stock_predictor(cfg: CfgNode, model: EvidenceModel) -> DefaultPredictor:
    """On Detectron2's own architecture, where ours extends one."""
    name = cfg.MODEL.META_ARCHITECTURE
    settings = {
        "MODEL.META_ARCHITECTURE": _STOCK_ARCHITECTURES.get(name, name),
        "MODEL.WEIGHTS": "",
    }
    stock = DefaultPredictor(without_crop(overridden(cfg, settings)))
    weights = model.network.state_dict()
    stock.model.load_state_dict({key: weights[key] for key in stock.model.state_dict()})
    return stock


def _from_image(
    predictor: EvidencePredictor, model: ConditionedModel, image: np.ndarray, evidence: Evidence
) -> Call:
    return lambda: model.predict(model.encode(predictor.inputs(image)), evidence)


def _on_peer(
    predictor: EvidencePredictor, build: Callable[[], Any], image: np.ndarray, evidence: Evidence
) -> Call:
    predict = build()
    return lambda: predict(predictor.inputs(image))


def _on_encoded(
    predictor: EvidencePredictor, model: ConditionedModel, image: np.ndarray, evidence: Evidence
) -> Call:
    encoded = model.encode(predictor.inputs(image))
    model.predict(encoded, None)
    return partial(model.predict, encoded, evidence)


def _naive(predictor: EvidencePredictor) -> Callable[[np.ndarray, Evidence], Call]:
    cfg, model = overridden(predictor.cfg, _TWO_STEPS), predictor.model
    condition = partial(
        naive_conditioning,
        options=cfg.EVIDENCE.WEIGHTS,
        parameters=WeightsMethod(cfg, model).parameter_names,
    )
    return lambda image, evidence: lambda: condition(model, predictor.inputs(image), evidence)

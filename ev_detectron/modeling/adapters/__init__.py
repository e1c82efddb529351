"""Adapters that let models built without ev_detectron take evidence."""

import logging
from typing import Any

from detectron2.utils.logger import log_first_n
from torch import nn

from ...errors import InputError
from ..protocol import EvidenceModel
from . import torchvision_models  # noqa: F401 (registers its adapters)
from .base import ADAPTER_ADVICE, ADAPTER_REGISTRY, StockModel
from .hugging_face import adapt_hugging_face
from .opaque import OpaqueModel
from .rcnn import StockPanopticFPN, StockRCNN
from .retinanet import StockRetinaNet
from .segmentor import StockSegmentor

__all__ = [
    "ADAPTER_ADVICE",
    "ADAPTER_REGISTRY",
    "OpaqueModel",
    "StockModel",
    "StockPanopticFPN",
    "StockRCNN",
    "StockRetinaNet",
    "StockSegmentor",
    "adapt",
]


def adapt(network: nn.Module, processor: Any = None, task: str | None = None) -> EvidenceModel:
    """`network` in the latest registered adapter that fits it. Its classes have no names yet.

    Args:
        processor, task: see `adapt_hugging_face`.

    Raises:
        InputError: if none fits, and it does not take and return Detectron2's dicts either.
    """
    if isinstance(network, nn.parallel.DistributedDataParallel):
        network = network.module
    if isinstance(network, EvidenceModel):
        return network
    if not isinstance(network, nn.Module):
        raise InputError(
            f"Expected a torch.nn.Module, not a {type(network).__name__}. Of a DefaultPredictor, "
            "pass its `model`."
        )
    reasons = []
    for _, adapter in reversed(list(ADAPTER_REGISTRY)):
        if isinstance(network, adapter.stock_class):
            if not (reason := adapter.mismatch(network)):
                return adapter(network)
            reasons.append(reason)
    if adapted := adapt_hugging_face(network, processor, task):
        return adapted
    reason = reasons[0] if reasons else "no adapter is registered for its class"
    opaque = OpaqueModel(network)
    opaque.check_interface(reason)
    message = (
        f"Evidence can only rescore and drop what {type(network).__name__} returns, as {reason}."
    )
    log_first_n(logging.WARNING, message, name=__name__, key="message")
    return opaque

"""Adapters that let models built without ev_detectron take evidence."""

from torch import nn

from ...errors import InputError
from ..protocol import EvidenceModel
from .base import StockModel
from .opaque import OpaqueModel
from .rcnn import StockPanopticFPN, StockRCNN
from .retinanet import StockRetinaNet
from .segmentor import StockSegmentor

__all__ = ["OpaqueModel", "StockModel", "StockPanopticFPN", "adapt"]


def adapt(network: nn.Module) -> EvidenceModel:
    """The adapter that sees furthest into `network`. Its classes have no names yet."""
    if isinstance(network, nn.parallel.DistributedDataParallel):
        network = network.module
    if isinstance(network, EvidenceModel):
        return network
    if not isinstance(network, nn.Module):
        raise InputError(
            f"Expected a torch.nn.Module, not a {type(network).__name__}. Of a DefaultPredictor, "
            "pass its `model`."
        )
    adapters = (StockPanopticFPN, StockRCNN, StockRetinaNet, StockSegmentor)
    return next((one for one in adapters if one.fits(network)), OpaqueModel)(network)

"""The interface of an adapter, and their registry."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ...registry import NamedRegistry
from ..protocol import EvidenceModel
from ..stages.views import View

# Entries are `StockModel`s, built as `adapter(network)`. The latest that fits is chosen.
ADAPTER_REGISTRY = NamedRegistry("adapter")

ADAPTER_ADVICE = (
    "A ten-line adapter makes any model fit: see 'Any other model' in docs/own-model.md."
)

_LABELS = ("evidence", "annotations", "instances", "sem_seg")


class StockModel(EvidenceModel):
    """An adapter: it holds a user's model, and restates its inference as stages.

    Attributes:
        stock_class: the adapter is considered for instances of this class.
        stock: the user's model, to which it never writes.
    """

    stock_class: type | tuple[type, ...] = nn.Module

    def __init__(self, network: Any, num_classes: int) -> None:
        super().__init__()
        self.stock = network
        self.init_evidence(num_classes)
        self.training = network.training

    @classmethod
    def mismatch(cls, network: Any) -> str | None:
        """Why its stages would not reproduce this `stock_class` instance, or None if they do."""
        return None

    @property
    def network(self) -> nn.Module:
        return self.stock

    def set_views(self, views: Sequence[View]) -> None:
        """Have a segmentor average its label map over these scales and flips."""
        self.views = views

    def plain_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        # It may read more than the image, such as precomputed proposals.
        return {key: value for key, value in inputs.items() if key not in _LABELS}

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        """The user's model, with no evidence."""
        return self.stock(batched_inputs)

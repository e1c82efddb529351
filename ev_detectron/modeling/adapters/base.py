"""What all adapters share."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ...runtime import Stage
from ..heads import EvidenceHeads
from ..protocol import EvidenceModel
from ..stages.backbone import backbone_stages
from ..stages.views import View

_LABELS = ("evidence", "annotations", "instances", "sem_seg")


class StockModel(EvidenceModel):
    """Holds a user's model, and restates its inference as stages. It never writes to it."""

    def __init__(self, network: Any, num_classes: int) -> None:
        super().__init__()
        self.stock = network
        self.init_evidence(num_classes, EvidenceHeads({}))
        self.training = network.training

    @classmethod
    def fits(cls, network: Any) -> bool:
        raise NotImplementedError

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
        return self.stock(batched_inputs)

    def trunk_stages(self) -> list[Stage]:
        """From "images" to the backbone's outputs."""
        pixels = Stage(["images"], "pixels", lambda images: images.tensor)
        return [pixels, *backbone_stages(self.stock.backbone, "pixels")]

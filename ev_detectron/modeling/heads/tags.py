"""The tag head: which classes are in the image."""

from collections.abc import Mapping
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from ...evidence import ClassNames, Evidence, ResolvedEvidence, Tags
from .base import EVIDENCE_HEAD_REGISTRY, EvidenceHead, feature_shape


@EVIDENCE_HEAD_REGISTRY.register()
class TagHead(EvidenceHead):
    """On the grid, the paper's head: average pooling and a linear layer.

    On presence, a scale and shifts that turn the model's own class scores into tag logits. Its
    gradient then moves exactly the scores that the output is decoded from.
    """

    name = "tags"
    classifier: nn.Module

    @configurable
    def __init__(self, *, in_feature: str, channels: int, num_classes: int) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.classifier = (
            _Calibration(num_classes)
            if in_feature == "presence"
            else nn.Sequential(
                nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, num_classes)
            )
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        in_feature = cfg.EVIDENCE.TAG_HEAD.IN_FEATURE
        shape = feature_shape(input_shape, in_feature, key="EVIDENCE.TAG_HEAD.IN_FEATURE")
        return {
            "in_feature": in_feature,
            "channels": shape.channels,
            "num_classes": input_shape["presence"].channels,
        }

    def target(self, evidence: Evidence, classes: ClassNames) -> Tags | None:
        tags = ResolvedEvidence.of(evidence, classes).known_tags
        present, absent = (known - classes.background for known in tags)
        return Tags(present, absent) if present or absent else None

    def loss(self, features: Tensor, targets: list[Tags]) -> Tensor:
        """Binary cross-entropy, summed over the known classes: each tag pulls equally hard."""
        return self._by_class(features, targets).sum() / len(targets)

    def trusted_loss(
        self, features: Tensor, target: Tags, evidence: ResolvedEvidence, trust: Mapping[int, float]
    ) -> Tensor:
        """Each tag weighs as much as it is likely to be true."""
        (losses,) = self._by_class(features, [target])
        return losses @ losses.new_tensor([trust.get(index, 1.0) for index in range(len(losses))])

    def _by_class(self, features: Tensor, targets: list[Tags]) -> Tensor:
        """(N, classes) losses, which are 0 for an unknown class."""
        logits = self.classifier(features).float()
        present, known = torch.zeros(2, *logits.shape)
        for row, tags in enumerate(targets):
            present[row, list(tags.present)] = 1
            known[row, list(tags.present | tags.absent)] = 1
        return F.binary_cross_entropy_with_logits(
            logits, present.to(logits), weight=known.to(logits), reduction="none"
        )


@EVIDENCE_HEAD_REGISTRY.register()
class PresenceHead(TagHead):
    """A tag head without weights, whose logits are the model's own presence scores."""

    name = "presence"

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> None:
        EvidenceHead.__init__(self)
        self.in_feature, self.classifier = "presence", nn.Identity()


class _Calibration(nn.Module):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.bias = nn.Parameter(torch.zeros(num_classes))

    def forward(self, presence: Tensor) -> Tensor:
        return presence * self.log_scale.exp() + self.bias

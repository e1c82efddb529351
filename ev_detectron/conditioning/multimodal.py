"""Conditioning of the multi-modal baseline, which needs no steps."""

from typing import cast

from detectron2.config import CfgNode

from ..evidence import ResolvedEvidence
from ..modeling import EvidenceModel
from ..modeling.layers.fusion import EVIDENCE_INPUT, EvidenceFusion
from ..runtime import Activations
from .method import CONDITIONING_REGISTRY, ConditioningMethod


@CONDITIONING_REGISTRY.register()
class MultimodalMethod(ConditioningMethod):
    """Gives the evidence to a model that was trained to take it as an input."""

    name = "multimodal"

    def __init__(self, cfg: CfgNode, model: EvidenceModel) -> None:
        super().__init__(cfg, model)
        self.fusion = cast(EvidenceFusion, model.fusion)

    @classmethod
    def lacks(cls, model: EvidenceModel) -> str | None:
        fused = isinstance(getattr(model, "fusion", None), EvidenceFusion)
        return None if fused else "training with EVIDENCE.MULTIMODAL.INPUT"

    def uses(self, evidence: ResolvedEvidence) -> bool:
        return bool(self.fusion.vector(evidence, self.model.classes).any())

    def __call__(self, activations: Activations, evidence: ResolvedEvidence) -> Activations:
        vector = self.fusion.vector(evidence, self.model.classes)
        return activations.vary(edits={EVIDENCE_INPUT: lambda zeros: vector[None].to(zeros)})

"""Conditioning of the multi-modal baseline, which needs no steps."""

from detectron2.config import CfgNode

from ..errors import InputError
from ..evidence import Evidence
from ..modeling import Activations, EvidenceModel
from ..modeling.fusion import EVIDENCE_INPUT, EvidenceFusion
from .method import CONDITIONING_REGISTRY, ConditioningMethod


@CONDITIONING_REGISTRY.register()
class MultimodalMethod(ConditioningMethod):
    """Gives the evidence to a model that was trained to take it as an input."""

    name = "multimodal"

    def __init__(self, cfg: CfgNode, model: EvidenceModel) -> None:
        super().__init__(cfg, model)
        fusion = getattr(model, "fusion", None)
        if not isinstance(fusion, EvidenceFusion):
            raise InputError(
                "The method 'multimodal' needs a model trained with EVIDENCE.MULTIMODAL.INPUT."
            )
        self.fusion = fusion

    def uses(self, evidence: Evidence) -> bool:
        return bool(self.fusion.vector(evidence, self.model.classes).any())

    def __call__(self, activations: Activations, evidence: Evidence) -> Activations:
        vector = self.fusion.vector(evidence, self.model.classes)
        return activations.vary(edits={EVIDENCE_INPUT: lambda zeros: vector[None].to(zeros)})

from .captioner import EvidenceCaptioner
from .deeplab import EvidenceDeepLab
from .dinov2 import DINOv2
from .graph import Activations, Graph, Stage
from .heads import EVIDENCE_HEAD_REGISTRY, EvidenceHead
from .parameters import select_parameters
from .protocol import BeliefSet, EvidenceModel
from .rcnn import EvidenceRCNN

__all__ = [
    "EVIDENCE_HEAD_REGISTRY",
    "Activations",
    "BeliefSet",
    "DINOv2",
    "EvidenceCaptioner",
    "EvidenceDeepLab",
    "EvidenceHead",
    "EvidenceModel",
    "EvidenceRCNN",
    "Graph",
    "Stage",
    "select_parameters",
]

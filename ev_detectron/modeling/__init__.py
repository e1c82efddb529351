from .graph import Activations, Graph, Stage
from .heads import EVIDENCE_HEAD_REGISTRY, EvidenceHead
from .parameters import select_parameters
from .protocol import BeliefSet, EvidenceModel
from .rcnn import EvidenceRCNN

__all__ = [
    "EVIDENCE_HEAD_REGISTRY",
    "Activations",
    "BeliefSet",
    "EvidenceHead",
    "EvidenceModel",
    "EvidenceRCNN",
    "Graph",
    "Stage",
    "select_parameters",
]

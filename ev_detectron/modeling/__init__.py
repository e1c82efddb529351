from .captioner import EvidenceCaptioner
from .deeplab import EvidenceDeepLab
from .dense import DenseModel
from .detr import EvidenceDETR
from .dinov2 import DINOv2
from .domain_model import DomainModel
from .graph import Activations, Graph, ReadingEdit, Stage
from .heads import EVIDENCE_HEAD_REGISTRY, EvidenceHead
from .parameters import select_parameters
from .protocol import BeliefSet, EvidenceModel
from .rcnn import EvidenceRCNN
from .stock import adapt

__all__ = [
    "EVIDENCE_HEAD_REGISTRY",
    "Activations",
    "BeliefSet",
    "DINOv2",
    "DenseModel",
    "DomainModel",
    "EvidenceCaptioner",
    "EvidenceDETR",
    "EvidenceDeepLab",
    "EvidenceHead",
    "EvidenceModel",
    "EvidenceRCNN",
    "Graph",
    "ReadingEdit",
    "Stage",
    "adapt",
    "select_parameters",
]

"""Architectures that take evidence, and adapters for those built without it."""

from ..runtime import Activations, Graph, ReadingEdit, Stage
from .adapters import ADAPTER_REGISTRY, StockModel, adapt
from .domain_model import DomainModel
from .heads import EVIDENCE_HEAD_REGISTRY, EvidenceHead, EvidenceHeads
from .layers.dense_heads import DenseHeads
from .layers.dinov2 import DINOv2
from .meta_arch.captioner import EvidenceCaptioner
from .meta_arch.deeplab import EvidenceDeepLab
from .meta_arch.dense import DenseModel
from .meta_arch.detr import EvidenceDETR
from .meta_arch.patch_detector import PatchDetector
from .meta_arch.rcnn import EvidenceRCNN
from .protocol import BeliefSet, EvidenceModel
from .refiners import REFINER_REGISTRY, Clicks, MaskRefiner, Segment

__all__ = [
    "ADAPTER_REGISTRY",
    "EVIDENCE_HEAD_REGISTRY",
    "REFINER_REGISTRY",
    "Activations",
    "BeliefSet",
    "Clicks",
    "DINOv2",
    "DenseHeads",
    "DenseModel",
    "DomainModel",
    "EvidenceCaptioner",
    "EvidenceDETR",
    "EvidenceDeepLab",
    "EvidenceHead",
    "EvidenceHeads",
    "EvidenceModel",
    "EvidenceRCNN",
    "Graph",
    "MaskRefiner",
    "PatchDetector",
    "ReadingEdit",
    "Segment",
    "Stage",
    "StockModel",
    "adapt",
]

"""Evidence heads, which predict the evidence from the trunk's features."""

from .base import EVIDENCE_HEAD_REGISTRY, EvidenceHead, EvidenceHeads, build_evidence_heads
from .caption import CaptionHead
from .tags import TagHead

__all__ = [
    "EVIDENCE_HEAD_REGISTRY",
    "CaptionHead",
    "EvidenceHead",
    "EvidenceHeads",
    "TagHead",
    "build_evidence_heads",
]

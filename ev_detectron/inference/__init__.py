"""Predicting with evidence."""

from .launch import launch
from .predictor import EvidencePredictor
from .wrapping import with_evidence

__all__ = ["EvidencePredictor", "launch", "with_evidence"]

"""Mask refiners: segmenters that give any detector its masks, and check its detections."""

from . import sam  # noqa: F401 (registers its refiners)
from .base import REFINER_REGISTRY, Clicks, MaskRefiner, Segment
from .refinement import Refinement

__all__ = ["REFINER_REGISTRY", "Clicks", "MaskRefiner", "Refinement", "Segment"]

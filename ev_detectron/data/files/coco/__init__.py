"""COCO files as labelling tools write them, read into Detectron2's records."""

from .captions import add_captions
from .evidence import IMAGE_PLACE_KEY, PLACES_KEY, Record, merge_evidence
from .instances import load_instances, read_instances

__all__ = [
    "IMAGE_PLACE_KEY",
    "PLACES_KEY",
    "Record",
    "add_captions",
    "load_instances",
    "merge_evidence",
    "read_instances",
]

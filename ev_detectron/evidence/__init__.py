from .claims import Claim, list_readings, read_claims
from .class_names import ClassNames, Tags
from .evidence import Evidence
from .known_words import WordFilter
from .readers.sources import gather_evidence

__all__ = [
    "Claim",
    "ClassNames",
    "Evidence",
    "Tags",
    "WordFilter",
    "gather_evidence",
    "list_readings",
    "read_claims",
]

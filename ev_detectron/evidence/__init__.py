from .class_names import ClassNames, Tags
from .evidence import Evidence
from .known_words import WordFilter
from .readers.sources import gather_evidence
from .resolved import Claim, ResolvedEvidence, read_claims

__all__ = [
    "Claim",
    "ClassNames",
    "Evidence",
    "ResolvedEvidence",
    "Tags",
    "WordFilter",
    "gather_evidence",
    "read_claims",
]

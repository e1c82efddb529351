from .class_names import ClassNames, Tags
from .evidence import Evidence
from .files import read_evidence_file

__all__ = ["ClassNames", "Evidence", "Tags", "read_evidence_file"]

"""The measures of each task."""

from .base import Scoring
from .captions import CaptionScoring
from .dense import DenseScoring
from .instances import InstanceScoring
from .sem_seg import SemSegScoring

# By `EvidenceModel.task`.
SCORINGS: dict[str, type[Scoring]] = {
    "instances": InstanceScoring,
    "sem_seg": SemSegScoring,
    "dense": DenseScoring,
    "caption": CaptionScoring,
}

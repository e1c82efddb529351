"""Scoring and showing the output of each primary task."""

from .base import Presenter, Scores, Scoring
from .captions import CaptionPresenter, CaptionScoring
from .dense import DenseScoring
from .dense_maps import DensePresenter
from .instance_changes import InstancePresenter
from .instances import InstanceScoring
from .sem_seg import SemSegScoring
from .sem_seg_changes import SemSegPresenter

# By `EvidenceModel.task`.
SCORINGS: dict[str, type[Scoring]] = {
    "instances": InstanceScoring,
    "sem_seg": SemSegScoring,
    "dense": DenseScoring,
    "caption": CaptionScoring,
}
PRESENTERS: dict[str, type[Presenter]] = {
    "instances": InstancePresenter,
    "sem_seg": SemSegPresenter,
    "dense": DensePresenter,
    "caption": CaptionPresenter,
}

__all__ = ["PRESENTERS", "SCORINGS", "Presenter", "Scores", "Scoring"]

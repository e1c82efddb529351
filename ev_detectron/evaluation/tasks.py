"""The primary tasks. All that differs from one to the next is reached through its class here."""

from ..data.labels import CaptionLabels, DenseLabels, InstanceLabels, Labels, PixelLabels
from ..modeling import EvidenceModel
from ..outputs.base import Presenter
from ..outputs.captions import CaptionPresenter
from ..outputs.dense_maps import DensePresenter
from ..outputs.instances import InstancePresenter
from ..outputs.label_maps import SemSegPresenter
from .metrics.base import Scoring
from .metrics.captions import CaptionScoring
from .metrics.dense import DenseScoring
from .metrics.instances import InstanceScoring
from .metrics.sem_seg import SemSegScoring


class Task:
    """What a model predicts.

    Attributes:
        name: what `EvidenceModel.task` calls it.
        labels: how records hold its ground truth, and how training reads that.
        presenter: writes, describes and draws an output.
        scoring: scores the outputs for a data set.
    """

    name: str
    labels: Labels
    presenter: type[Presenter]
    scoring: type[Scoring]


class InstanceTask(Task):
    """Objects, with boxes and perhaps masks."""

    name, labels = "instances", InstanceLabels()
    presenter, scoring = InstancePresenter, InstanceScoring


class SemSegTask(Task):
    """A class for each pixel."""

    name, labels = "sem_seg", PixelLabels()
    presenter, scoring = SemSegPresenter, SemSegScoring


class DenseTask(Task):
    """A map for each of several domains, such as depth and normals."""

    name, labels = "dense", DenseLabels()
    presenter, scoring = DensePresenter, DenseScoring


class CaptionTask(Task):
    """A sentence for the image."""

    name, labels = "caption", CaptionLabels()
    presenter, scoring = CaptionPresenter, CaptionScoring


def task_of(model: EvidenceModel) -> type[Task]:
    """The class of `model.task`."""
    return {task.name: task for task in Task.__subclasses__()}[model.task]

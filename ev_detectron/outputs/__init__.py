"""A model's output as COCO records, PNGs, pictures, polygons and pages."""

from .base import Presenter
from .captions import CaptionPresenter
from .dense_maps import DensePresenter
from .instances import InstancePresenter
from .label_maps import SemSegPresenter

# By `EvidenceModel.task`.
PRESENTERS: dict[str, type[Presenter]] = {
    "instances": InstancePresenter,
    "sem_seg": SemSegPresenter,
    "dense": DensePresenter,
    "caption": CaptionPresenter,
}

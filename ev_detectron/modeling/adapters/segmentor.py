"""Detectron2's `SemanticSegmentor`, with DeepLab's heads or any other that gives logits."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from detectron2.modeling import SemanticSegmentor
from detectron2.modeling.meta_arch.semantic_seg import SemSegFPNHead
from detectron2.projects.deeplab import DeepLabV3PlusHead
from detectron2.structures import ImageList
from torch import Tensor, nn
from torch.nn import functional as F

from ...runtime import Stage
from ..layers.unet import resized
from ..protocol import pixel_beliefs
from ..stages.backbone import normalized_batch, trunk_stages
from ..stages.rcnn import behaves_as
from ..stages.segmentor import segmentor_stages
from ..stages.views import View
from .base import ADAPTER_REGISTRY, StockModel

NO_PIXEL_CLASSIFIER = "its sem_seg_head has no convolution called predictor"


def pixel_classifier(head: nn.Module) -> nn.Conv2d | None:
    """The layer that gives a segmentation head's logits, if it has the usual one."""
    predictor = getattr(head, "predictor", None)
    return predictor if isinstance(predictor, nn.Conv2d) else None


def logits_stage(head: Any, features: Sequence[str]) -> Stage:
    """From the backbone's `features` to the head's (N, classes, height, width) "logits"."""

    def classify(*z: Tensor) -> Tensor:
        maps = dict(zip(features, z, strict=True))
        return head.layers(maps) if _ends_by_resizing(head) else head(maps, None)[0]

    return Stage(features, "logits", classify, [head], heavy=True)


def _ends_by_resizing(head: Any) -> bool:
    """A method can edit the logits of such a head while they are still small."""
    return behaves_as(head, SemSegFPNHead) or behaves_as(head, DeepLabV3PlusHead)


def resize_logits(
    head: Any, logits: Tensor, images: ImageList, row: int, size: Sequence[int]
) -> Tensor:
    """(classes, *size): one image's part of a batch's "logits", enlarged as the head does it."""
    logits, (height, width) = logits[row : row + 1], images.image_sizes[row]
    if _ends_by_resizing(head):
        logits = F.interpolate(
            logits.contiguous(), scale_factor=head.common_stride, mode="bilinear"
        )
    return resized(logits[..., :height, :width], size)[0]


@ADAPTER_REGISTRY.register()
class StockSegmentor(StockModel):
    """`SemanticSegmentor`, over one view of the image or several."""

    task = "sem_seg"
    stock_class = SemanticSegmentor
    early_outputs = ("scores",)

    def __init__(self, network: Any) -> None:
        classifier = network.sem_seg_head.predictor
        super().__init__(network, classifier.out_channels)
        self.latent_features = list(network.backbone.output_shape())
        self.classifiers = [classifier]
        self.set_views(self.views)

    @classmethod
    def mismatch(cls, network: Any) -> str | None:
        if not behaves_as(network, SemanticSegmentor):
            return "it overrides the inference of SemanticSegmentor"
        if (classifier := pixel_classifier(network.sem_seg_head)) is None:
            return NO_PIXEL_CLASSIFIER
        # A single channel is no softmax. `OpaqueModel` reads it as a class against the background.
        return None if classifier.out_channels > 1 else "its sem_seg_head has a single channel"

    def set_views(self, views: Sequence[View]) -> None:
        super().set_views(views)
        self.belief_sets = pixel_beliefs(self.num_classes, views)

    def stages(self) -> list[Stage]:
        head, z = self.stock.sem_seg_head, self.latent_features
        trunk = trunk_stages(partial(normalized_batch, self.stock), self.stock.backbone)
        resize = partial(resize_logits, head)
        return segmentor_stages(trunk, z, [logits_stage(head, z)], self.views, resize)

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

from ..backbone_stages import normalized_batch
from ..graph import Stage
from ..label_maps import logits_at_output_size
from ..protocol import BeliefSet
from ..roi_stages import behaves_as
from .base import StockModel


def pixel_classifier(head: nn.Module) -> nn.Conv2d | None:
    predictor = getattr(head, "predictor", None)
    return predictor if isinstance(predictor, nn.Conv2d) else None


def label_map_stages(head: Any, features: Sequence[str]) -> list[Stage]:
    """From the backbone's `features` to the "scores" of each image, without its padding."""

    # These end by resizing their logits, so a method can edit them while they are small.
    resizes = behaves_as(head, SemSegFPNHead) or behaves_as(head, DeepLabV3PlusHead)

    def classify(*z: Tensor) -> Tensor:
        maps = dict(zip(features, z, strict=True))
        return head.layers(maps) if resizes else head(maps, None)[0]

    def crop(images: ImageList, logits: Tensor) -> list[dict]:
        if resizes:
            logits = F.interpolate(
                logits.contiguous(), scale_factor=head.common_stride, mode="bilinear"
            )
        sized = zip(logits, images.image_sizes, strict=True)
        return [{"sem_seg": one[:, :height, :width]} for one, (height, width) in sized]

    return [
        Stage(features, "logits", classify, [head], heavy=True),
        Stage(["images", "logits"], "scores", crop),
    ]


class StockSegmentor(StockModel):
    task = "sem_seg"

    def __init__(self, network: Any) -> None:
        classifier = network.sem_seg_head.predictor
        super().__init__(network, classifier.out_channels)
        self.latent_features = list(network.backbone.output_shape())
        columns = {index: index for index in range(self.num_classes)}
        self.belief_sets = [BeliefSet("logits", columns, dense=True)]
        self.classifiers = [classifier]

    @classmethod
    def fits(cls, network: Any) -> bool:
        stock = behaves_as(network, SemanticSegmentor)
        return stock and pixel_classifier(network.sem_seg_head) is not None

    def stages(self) -> list[Stage]:
        return [
            Stage(["inputs"], "images", partial(normalized_batch, self.stock)),
            *self.trunk_stages(),
            *label_map_stages(self.stock.sem_seg_head, self.latent_features),
            Stage(["inputs", "scores"], "outputs", logits_at_output_size),
        ]

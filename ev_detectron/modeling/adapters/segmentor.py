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

from ...errors import InputError
from ...runtime import Stage
from ..protocol import BeliefSet
from ..stages.backbone import normalized_batch
from ..stages.label_maps import logits_at_output_size
from ..stages.roi import behaves_as
from ..stages.views import View, mean_over_views, moved_alike, with_suffix
from .base import StockModel


def pixel_classifier(head: nn.Module) -> nn.Conv2d | None:
    predictor = getattr(head, "predictor", None)
    return predictor if isinstance(predictor, nn.Conv2d) else None


def label_map_stages(head: Any, features: Sequence[str]) -> list[Stage]:
    """From the backbone's `features` to the "scores" of each image, without its padding."""

    def classify(*z: Tensor) -> Tensor:
        maps = dict(zip(features, z, strict=True))
        return head.layers(maps) if _ends_by_resizing(head) else head(maps, None)[0]

    def crop(images: ImageList, logits: Tensor) -> list[dict]:
        return [{"sem_seg": scores} for scores in _pixel_logits(head, images, logits)]

    return [
        Stage(features, "logits", classify, [head], heavy=True),
        Stage(["images", "logits"], "scores", crop),
    ]


def _ends_by_resizing(head: Any) -> bool:
    """A method can edit the logits of such a head while they are still small."""
    return behaves_as(head, SemSegFPNHead) or behaves_as(head, DeepLabV3PlusHead)


def _pixel_logits(head: Any, images: ImageList, logits: Tensor) -> list[Tensor]:
    if _ends_by_resizing(head):
        logits = F.interpolate(
            logits.contiguous(), scale_factor=head.common_stride, mode="bilinear"
        )
    sized = zip(logits, images.image_sizes, strict=True)
    return [padded[:, :height, :width] for padded, (height, width) in sized]


class StockSegmentor(StockModel):
    """With several views, the steps see only the input's own, as in `EvidenceDeepLab`."""

    task = "sem_seg"

    def __init__(self, network: Any) -> None:
        classifier = network.sem_seg_head.predictor
        super().__init__(network, classifier.out_channels)
        self.latent_features = list(network.backbone.output_shape())
        self.classifiers = [classifier]
        self.set_views(self.views)

    @classmethod
    def fits(cls, network: Any) -> bool:
        if not behaves_as(network, SemanticSegmentor):
            return False
        # A single channel is no softmax. `OpaqueModel` reads it as a class against the background.
        classifier = pixel_classifier(network.sem_seg_head)
        return classifier is not None and classifier.out_channels > 1

    def set_views(self, views: Sequence[View]) -> None:
        super().set_views(views)
        columns = {index: index for index in range(self.num_classes)}
        suffixes = dict.fromkeys(["", *(view.suffix for view in views)])
        self.belief_sets = [BeliefSet(f"logits{end}", columns, dense=True) for end in suffixes]

    def stages(self) -> list[Stage]:
        classify, crop = label_map_stages(self.stock.sem_seg_head, self.latent_features)
        several = any(view.suffix for view in self.views)
        return [
            Stage(["inputs"], "images", partial(normalized_batch, self.stock)),
            *(self._view_stages(classify) if several else [*self.trunk_stages(), classify, crop]),
            Stage(["inputs", "scores"], "outputs", logits_at_output_size),
        ]

    def _view_stages(self, classify: Stage) -> list[Stage]:
        """From "images" to "scores". A change of z in the input's own view reaches the others."""
        trunk, features = self.trunk_stages(), self.latent_features
        stages = with_suffix(trunk, "_unmoved", shared=["images"])
        stages += [Stage([f"{name}_unmoved"], name, lambda z: z) for name in features]
        stages.append(classify)
        by_view = []
        for view in self.views:
            unmoved = f"_unmoved{view.suffix}"
            images = f"images{unmoved}" if view.suffix else "images"
            by_view += [images, f"logits{view.suffix}"]
            if not view.suffix:
                continue
            stages.append(Stage(["inputs"], images, partial(self._preprocess, view)))
            stages += with_suffix(trunk, unmoved, shared=[])
            for name in features:
                reads = ["images", f"{name}_unmoved", name, images, name + unmoved]
                stages.append(Stage(reads, name + view.suffix, partial(moved_alike, view)))
            stages += with_suffix([classify], view.suffix, shared=[])
        return [*stages, Stage(["images", *by_view], "scores", self._mean_logits)]

    def _preprocess(self, view: View, inputs: list[dict[str, Any]]) -> ImageList:
        pixels = [view.of(record["image"]) for record in inputs]
        images = normalized_batch(self.stock, [{"image": image} for image in pixels])
        # A backbone that pads to a fixed square would cut off the rest.
        side = max(images.tensor.shape[-2:])
        if any(max(size) > side for size in images.image_sizes):
            raise InputError(f"The backbone takes {side} pixels. Set TEST.AUG.MAX_SIZE to that.")
        return images

    def _mean_logits(self, images: ImageList, *by_view: Any) -> list[dict]:
        head, scores = self.stock.sem_seg_head, []
        for row, size in enumerate(images.image_sizes):
            views = zip(by_view[::2], by_view[1::2], strict=True)
            maps = (_pixel_logits(head, padded, logits)[row] for padded, logits in views)
            scores.append({"sem_seg": mean_over_views(self.views, maps, size)})
        return scores

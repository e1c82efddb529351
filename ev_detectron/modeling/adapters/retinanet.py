"""Detectron2's RetinaNet. Every anchor is a region, with a sigmoid for each class."""

from typing import Any

import torch
from detectron2.modeling import RetinaNet
from detectron2.modeling.meta_arch.retinanet import RetinaNetHead
from detectron2.structures import Boxes, ImageList
from torch import Tensor

from ...runtime import Stage
from ..protocol import BeliefSet, class_columns
from ..stages.backbone import trunk_stages
from ..stages.instances import DETECTOR_OUTPUTS, normalized_boxes
from ..stages.rcnn import behaves_as
from .base import ADAPTER_REGISTRY, StockModel


@ADAPTER_REGISTRY.register()
class StockRetinaNet(StockModel):
    """`RetinaNet`. Its stages take one image at a time."""

    stock_class = RetinaNet
    early_outputs = ("detections", "boxes")

    def __init__(self, network: Any) -> None:
        super().__init__(network, network.num_classes)
        self.latent_features = list(network.head_in_features)
        columns = class_columns(self.num_classes)
        beliefs = BeliefSet("anchor_logits", columns, sigmoid=True, boxes="region_boxes")
        self.belief_sets = [beliefs._replace(nms_iou=network.test_nms_thresh)]
        self.classifiers = [network.head.cls_score]

    @classmethod
    def mismatch(cls, network: Any) -> str | None:
        if not behaves_as(network, RetinaNet, "forward_inference"):
            return "it overrides the inference of RetinaNet"
        return None if isinstance(network.head, RetinaNetHead) else "its head is no RetinaNetHead"

    def stages(self) -> list[Stage]:
        stock, z, scored = self.stock, self.latent_features, ["anchor_logits", "anchor_deltas"]
        return [
            *trunk_stages(stock.preprocess_image, stock.backbone),
            Stage(z, "anchors", lambda *maps: stock.anchor_generator(list(maps)), fixed=True),
            Stage(z, scored, self._score, [stock.head], heavy=True),
            Stage(["images", "anchors", "anchor_deltas"], "region_boxes", self._locate),
            Stage(["images", "anchors", *scored], "boxes", self._select),
            Stage(["boxes"], "detections", lambda boxes: boxes),
            DETECTOR_OUTPUTS,
        ]

    def _score(self, *z: Tensor) -> dict[str, Tensor]:
        logits, deltas = self.stock.head(list(z))
        return {
            "anchor_logits": _by_anchor(logits, self.num_classes),
            "anchor_deltas": _by_anchor(deltas, 4),
        }

    def _locate(self, images: ImageList, anchors: list[Boxes], deltas: Tensor) -> Tensor:
        boxes = self.stock.box2box_transform.apply_deltas(deltas, Boxes.cat(anchors).tensor)
        return normalized_boxes(boxes, images.image_sizes[0])

    def _select(
        self, images: ImageList, anchors: list[Boxes], logits: Tensor, deltas: Tensor
    ) -> list[dict]:
        (size,), levels = images.image_sizes, [len(level) for level in anchors]
        scores = [level.sigmoid() for level in logits.split(levels)]
        found = self.stock.inference_single_image(anchors, scores, deltas.split(levels), size)
        return [{"instances": found}]


def _by_anchor(levels: list[Tensor], width: int) -> Tensor:
    return torch.cat([level.permute(0, 2, 3, 1).reshape(-1, width) for level in levels])

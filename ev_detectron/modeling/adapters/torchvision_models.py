"""torchvision's detectors and segmentors."""

from functools import partial
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torchvision.models.detection import FCOS, RetinaNet
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.roi_heads import (
    RoIHeads,
    keypointrcnn_inference,
    maskrcnn_inference,
)
from torchvision.models.detection.ssd import SSD
from torchvision.models.segmentation import FCN, LRASPP, DeepLabV3
from torchvision.transforms.functional import normalize

from ...runtime import Stage
from ..stages.instances import copy_instances, normalized_boxes
from ..stages.label_maps import LEAST_PROBABILITY
from ..stages.rcnn import behaves_as
from .base import ADAPTER_REGISTRY
from .library import LibraryDetector, LibrarySegmentor

# All of torchvision's segmentors were trained on images that were normalised so.
_NORMALIZE = partial(normalize, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
_OVERRIDDEN = "it overrides the inference of torchvision's model"


class TorchvisionDetector(LibraryDetector):
    """The model's own `transform` resizes and normalises the image, and pastes the masks."""

    stock_class: type

    @classmethod
    def mismatch(cls, network: Any) -> str | None:
        return None if behaves_as(network, cls.stock_class) else _OVERRIDDEN

    def trunk_stages(self) -> list[Stage]:
        """From "inputs" to "images", torchvision's `ImageList`, and "features", a dict of maps."""
        return [
            Stage(["inputs"], "images", lambda x: self.stock.transform([self.unit_image(x)])[0]),
            Stage(["images"], "features", self._features, [self.stock.backbone]),
        ]

    def _features(self, images: Any) -> dict[str, Tensor]:
        features = self.stock.backbone(images.tensors)
        return {"0": features} if isinstance(features, Tensor) else features

    def at_output_size(self, detections: Instances, size: tuple[int, int]) -> Instances:
        fields, found = detections.get_fields(), {"boxes": detections.pred_boxes.tensor}
        found |= {
            key: fields[f"pred_{key}"] for key in ("masks", "keypoints") if f"pred_{key}" in fields
        }
        (found,) = self.stock.transform.postprocess([found], [detections.image_size], [size])
        found["boxes"] = Boxes(found["boxes"])
        if "masks" in found:
            found["masks"] = found["masks"][:, 0] > 0.5
        return Instances(size, **fields | {f"pred_{key}": value for key, value in found.items()})


@ADAPTER_REGISTRY.register()
class TorchvisionRCNN(TorchvisionDetector):
    """Faster, Mask and Keypoint R-CNN. Every proposal is a region."""

    stock_class = GeneralizedRCNN
    background_label = 0

    def __init__(self, network: Any) -> None:
        heads = network.roi_heads
        self.nms_iou = heads.nms_thresh
        super().__init__(network, heads.box_predictor.cls_score.out_features)
        self.detections_add_only_masks = not heads.has_keypoint()

    @classmethod
    def mismatch(cls, network: Any) -> str | None:
        if not behaves_as(network.roi_heads, RoIHeads):
            return _OVERRIDDEN
        if not isinstance(getattr(network.roi_heads.box_predictor, "cls_score", None), nn.Linear):
            return "its box_predictor has no linear layer called cls_score"
        return super().mismatch(network)

    def scoring_stages(self) -> list[Stage]:
        made = ["proposals", "label_logits", "deltas", "label_boxes"]
        modules = [self.stock.rpn, self.stock.roi_heads]
        return [*self.trunk_stages(), Stage(["images", "features"], made, self._score, modules)]

    def selecting_stages(self) -> list[Stage]:
        return [
            Stage(["images", "proposals", "final_logits", "deltas"], "boxes", self._select),
            Stage(["features", "boxes"], "detections", self._complete, [self.stock.roi_heads]),
        ]

    def _score(self, images: Any, features: dict[str, Tensor]) -> dict[str, Any]:
        heads, (proposals, _) = self.stock.roi_heads, self.stock.rpn(images, features)
        pooled = heads.box_roi_pool(features, proposals, images.image_sizes)
        logits, deltas = heads.box_predictor(heads.box_head(pooled))
        # With no proposal, the decoded boxes have no dimension for the labels.
        boxes = heads.box_coder.decode(deltas, proposals).reshape(deltas.shape)
        return {
            "proposals": proposals,
            "label_logits": logits.float(),
            "deltas": deltas,
            "label_boxes": normalized_boxes(boxes.float(), images.image_sizes[0]),
        }

    def _select(
        self, images: Any, proposals: list[Tensor], logits: Tensor, deltas: Tensor
    ) -> list[dict]:
        (boxes,), (scores,), (labels,) = self.stock.roi_heads.postprocess_detections(
            logits.to(deltas), deltas, proposals, images.image_sizes
        )
        found = {"boxes": boxes, "scores": scores, "labels": labels}
        return [{"instances": self.instances(found, images.image_sizes[0])}]

    def _complete(self, features: dict[str, Tensor], selected: list[dict]) -> list[dict]:
        """Adds the masks and keypoints."""
        heads, instances = self.stock.roi_heads, copy_instances(selected[0]["instances"])
        boxes, sizes = [instances.pred_boxes.tensor], [instances.image_size]
        if heads.has_mask():
            pooled = heads.mask_roi_pool(features, boxes, sizes)
            labels = instances.pred_classes.new_tensor(self.labels)[instances.pred_classes]
            logits = heads.mask_predictor(heads.mask_head(pooled))
            instances.pred_masks = maskrcnn_inference(logits.float(), [labels])[0]
        if heads.has_keypoint():
            pooled = heads.keypoint_roi_pool(features, boxes, sizes)
            logits = heads.keypoint_predictor(heads.keypoint_head(pooled))
            (points,), (scores,) = keypointrcnn_inference(logits.float(), boxes)
            instances.pred_keypoints = torch.cat([points[..., :2], scores[..., None]], dim=2)
        return [{"instances": instances}]


@ADAPTER_REGISTRY.register()
class TorchvisionRetinaNet(TorchvisionDetector):
    """RetinaNet. Every anchor is a region, with a sigmoid for each label."""

    stock_class = RetinaNet
    sigmoid = True
    detections_add_only_masks = True

    def __init__(self, network: Any) -> None:
        head, self.nms_iou = network.head.classification_head, network.nms_thresh
        super().__init__(network, head.num_classes if self.sigmoid else head.num_columns)

    def scoring_stages(self) -> list[Stage]:
        made = ["head_outputs", "anchors", "label_logits", "label_boxes"]
        score = Stage(["images", "features"], made, self._score, [self.stock.head])
        return [*self.trunk_stages(), score]

    def selecting_stages(self) -> list[Stage]:
        read = ["images", "features", "head_outputs", "anchors", "label_logits", "final_logits"]
        return [
            Stage(read, "boxes", self._select),
            Stage(["boxes"], "detections", lambda boxes: boxes),
        ]

    def _score(self, images: Any, features: dict[str, Tensor]) -> dict[str, Any]:
        maps = list(features.values())
        outputs, (anchors,) = self.stock.head(maps), self.stock.anchor_generator(images, maps)
        boxes = self._decoded(outputs["bbox_regression"][0], anchors)
        return {
            "head_outputs": outputs,
            "anchors": anchors,
            "label_logits": self._logits(outputs),
            "label_boxes": normalized_boxes(boxes.float(), images.image_sizes[0]),
        }

    def _select(
        self,
        images: Any,
        features: dict[str, Tensor],
        outputs: dict[str, Tensor],
        anchors: Tensor,
        plain: Tensor,
        logits: Tensor,
    ) -> list[dict]:
        if not torch.equal(plain, logits):
            outputs = outputs | self._outputs_for(logits, outputs)
        arranged = self._arranged(outputs, anchors, features)
        (found,) = self.stock.postprocess_detections(*arranged, images.image_sizes)
        return [{"instances": self.instances(found, images.image_sizes[0])}]

    def _decoded(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        return self.stock.box_coder.decode_single(deltas, anchors)

    def _logits(self, outputs: dict[str, Tensor]) -> Tensor:
        """(anchors, labels): those of the detections' scores."""
        return outputs["cls_logits"][0].float()

    def _outputs_for(self, logits: Tensor, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Undoes `_logits`."""
        return {"cls_logits": logits[None].to(outputs["cls_logits"])}

    def _arranged(
        self, outputs: dict[str, Tensor], anchors: Tensor, features: dict[str, Tensor]
    ) -> tuple[Any, Any]:
        """The outputs and anchors as `postprocess_detections` takes them: level by level."""
        areas = [feature.shape[2] * feature.shape[3] for feature in features.values()]
        counts = [area * (len(anchors) // sum(areas)) for area in areas]
        by_level = {key: list(values.split(counts, dim=1)) for key, values in outputs.items()}
        return by_level, [list(anchors.split(counts))]


@ADAPTER_REGISTRY.register()
class TorchvisionFCOS(TorchvisionRetinaNet):
    """FCOS, whose score is the geometric mean of a label's sigmoid and the centre-ness."""

    stock_class = FCOS

    def _decoded(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        return self.stock.box_coder.decode(deltas, anchors)

    def _logits(self, outputs: dict[str, Tensor]) -> Tensor:
        labels, centred = (outputs[key][0].float() for key in ("cls_logits", "bbox_ctrness"))
        return (labels.sigmoid() * centred.sigmoid()).sqrt().logit(eps=LEAST_PROBABILITY)

    def _outputs_for(self, logits: Tensor, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        centred = torch.full_like(outputs["bbox_ctrness"], torch.inf)
        labels = logits[None].sigmoid().square().logit().to(centred)
        return {"cls_logits": labels, "bbox_ctrness": centred}


@ADAPTER_REGISTRY.register()
class TorchvisionSSD(TorchvisionRetinaNet):
    """SSD and SSDlite, which have a softmax for each anchor."""

    stock_class = SSD
    sigmoid = False
    background_label = 0

    def _arranged(
        self, outputs: dict[str, Tensor], anchors: Tensor, features: dict[str, Tensor]
    ) -> tuple[Any, Any]:
        return outputs, [anchors]


@ADAPTER_REGISTRY.register()
class TorchvisionSegmentor(LibrarySegmentor):
    """DeepLabV3, FCN and LR-ASPP. They do not resize the image, though a processor may."""

    stock_class = (DeepLabV3, FCN, LRASPP)

    def __init__(self, network: Any) -> None:
        layers = [layer for layer in network.classifier.modules() if isinstance(layer, nn.Conv2d)]
        super().__init__(network, layers[-1].out_channels)
        self.processor = _NORMALIZE

    @classmethod
    def mismatch(cls, network: Any) -> str | None:
        return None if any(behaves_as(network, kind) for kind in cls.stock_class) else _OVERRIDDEN

    def label_map(self, inputs: list[dict]) -> Tensor:
        return self.stock(self.processor(self.unit_image(inputs))[None])["out"].float()

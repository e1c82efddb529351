"""A pretrained DETR as a Detectron2 meta-architecture, with a mask head on its boxes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import FPN, META_ARCH_REGISTRY, build_backbone, build_mask_head
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_convert

from ...errors import InputError, require
from ...evidence import ClassNames
from ...runtime import Activations, Stage, accelerated
from ..layers.detr_loss import set_losses
from ..layers.detr_transformer import DetrDecoder, DetrEncoder
from ..protocol import BeliefSet, class_columns, configured_classes
from ..stages.backbone import normalized_batch, trunk_stages
from ..stages.grid import unpadded
from ..stages.instances import DETECTOR_OUTPUTS, copy_instances
from ..stages.mask_head import mask_logits
from ..trainable import TrainableModel

# The mask head learns on true boxes whose sides are moved by about this fraction of their size.
_BOX_JITTER = 0.05
# At the decoder's low learning rate, a new classifier would take thousands of steps.
_CLASSIFIER_RATE_FACTOR = 10.0


@META_ARCH_REGISTRY.register()
class EvidenceDETR(TrainableModel):
    """DETR's ResNet and encoder stay frozen. The pyramid and the mask head always train."""

    early_outputs = ("detections", "boxes")
    detections_add_only_masks = True

    @configurable
    def __init__(
        self,
        *,
        backbone: FPN,
        mask_pooler: ROIPooler,
        mask_head: nn.Module | None,
        num_classes: int,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        mask_features: Sequence[str],
        class_names: Sequence[str] | ClassNames = (),
        num_queries: int = 100,
        masks_per_image: int = 16,
        score_threshold: float = 0.05,
        detections_per_image: int = 100,
        train_detector: bool = False,
        input_format: str | None = None,
        training_cfg: CfgNode | None = None,
    ) -> None:
        """Build the model from its parts, or from a config.

        Args:
            backbone: the transformer reads its "res5", and the mask head its `mask_features`.
            mask_head: one mask for all classes. None gives boxes alone.
            masks_per_image: the most objects of an image that a training step uses.
            train_detector: whether the decoder and its class and box heads train too.
            training_cfg: see `configure_training`.
        """
        super().__init__()
        self.backbone = backbone
        self.encoder = DetrEncoder(backbone.bottom_up.output_shape()["res5"].channels)
        self.decoder = DetrDecoder(num_queries)
        dim = self.decoder.dim
        self.cls_score = nn.Linear(dim, num_classes + 1)
        self.bbox_pred = nn.Sequential(
            nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, 4)
        )
        for part in (backbone.bottom_up, self.encoder):
            part.requires_grad_(False)
        for part in (self.decoder, self.cls_score, self.bbox_pred):
            part.requires_grad_(train_detector)
        self.train_detector = train_detector
        self.mask_pooler, self.mask_head = mask_pooler, mask_head
        self.mask_features = list(mask_features)
        self.masks_per_image = masks_per_image
        self.score_threshold = score_threshold
        self.detections_per_image = detections_per_image
        self.input_format = input_format
        self.set_pixel_statistics(pixel_mean, pixel_std)
        self.init_evidence(num_classes, class_names=class_names)
        columns = class_columns(num_classes)
        self.belief_sets = [BeliefSet("query_logits", columns, boxes="region_boxes", nms_iou=1)]
        self.classifiers = [self.cls_score]
        self.latent_features = ["queries"]
        self.configure_training(training_cfg)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        backbone, heads, masks = build_backbone(cfg), cfg.MODEL.ROI_HEADS, cfg.MODEL.ROI_MASK_HEAD
        demands = {
            "a ResNet with an FPN, up to res5": isinstance(backbone, FPN)
            and "res5" in backbone.bottom_up.output_shape(),
            "MODEL.ROI_MASK_HEAD.CLS_AGNOSTIC_MASK": masks.CLS_AGNOSTIC_MASK,
            "EVIDENCE.HEADS to be empty": not cfg.EVIDENCE.HEADS,
        }
        require("EvidenceDETR needs ", demands)
        maps = [backbone.output_shape()[name] for name in heads.IN_FEATURES]
        side = masks.POOLER_RESOLUTION
        crop = ShapeSpec(maps[0].channels, side, side)
        return {
            "backbone": backbone,
            "mask_pooler": ROIPooler(
                output_size=side,
                scales=[1 / shape.stride for shape in maps],
                sampling_ratio=masks.POOLER_SAMPLING_RATIO,
                pooler_type=masks.POOLER_TYPE,
            ),
            "mask_head": build_mask_head(cfg, crop) if cfg.MODEL.MASK_ON else None,
            "num_classes": heads.NUM_CLASSES,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "mask_features": heads.IN_FEATURES,
            "class_names": configured_classes(cfg),
            "masks_per_image": heads.BATCH_SIZE_PER_IMAGE,
            "score_threshold": heads.SCORE_THRESH_TEST,
            "detections_per_image": cfg.TEST.DETECTIONS_PER_IMAGE,
            "train_detector": cfg.EVIDENCE.TRAIN.DETR_DETECTOR,
            "input_format": cfg.INPUT.FORMAT,
            "training_cfg": cfg,
        }

    def learning_rate_factors(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.cls_score.parameters(), _CLASSIFIER_RATE_FACTOR)

    def losses(self, values: Activations) -> dict[str, Tensor]:
        """`loss_mask`, and DETR's set losses if the detector trains."""
        if self.mask_head is None and not self.train_detector:
            raise InputError(
                "EvidenceDETR has nothing to train. Set EVIDENCE.TRAIN.DETR_DETECTOR or "
                "MODEL.MASK_ON to True."
            )
        targets = [inputs["instances"] for inputs in values["inputs"]]
        losses = self._detector_losses(values["queries"], targets) if self.train_detector else {}
        if self.mask_head is not None:
            losses |= self._mask_losses(self.mask_head, values, targets)
        # Every process must reach every parameter, whichever levels its boxes fall on.
        unused = sum(0 * values[name].mean() for name in self.backbone.output_shape())
        return {name: loss + unused for name, loss in losses.items()}

    def _detector_losses(self, queries: Tensor, targets: list[Instances]) -> dict[str, Tensor]:
        queries = queries.float().unflatten(0, (len(targets), -1))
        # bfloat16 would place a box's side only to within a few pixels.
        with torch.autocast(queries.device.type, enabled=False):
            return set_losses(self.cls_score(queries), self.bbox_pred(queries).sigmoid(), targets)

    def _mask_losses(
        self, mask_head: nn.Module, values: Activations, targets: list[Instances]
    ) -> dict[str, Tensor]:
        objects = [self._jittered(instances) for instances in targets]
        maps = [values[name].contiguous().float() for name in self.mask_features]
        crops = self.mask_pooler(maps, [instances.proposal_boxes for instances in objects])
        return mask_head(crops, objects)

    def _jittered(self, instances: Instances) -> Instances:
        # An image that has only boxes teaches no masks.
        most = self.masks_per_image if instances.has("gt_masks") else 0
        chosen = instances[torch.randperm(len(instances))[:most]]
        boxes = chosen.gt_boxes.tensor
        sides = (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
        chosen.proposal_boxes = Boxes(boxes + _BOX_JITTER * sides * torch.randn_like(boxes))
        return chosen.to(self.pixel_mean.device)

    def stages(self) -> list[Stage]:
        mask_inputs = ["boxes", "query_boxes", *self.mask_features]
        mask_modules = [self.mask_head] if self.mask_head else []
        return [
            *trunk_stages(partial(normalized_batch, self), self.backbone),
            Stage(["images", "res5"], "memory", self._encode, [self.encoder]),
            Stage(["memory"], "queries", self._decode, [self.decoder]),
            Stage(["queries"], "query_logits", self.cls_score, [self.cls_score]),
            Stage(["queries"], "region_boxes", self._locate, [self.bbox_pred]),
            Stage(["images", "region_boxes"], "query_boxes", _in_pixels),
            Stage(["images", "query_logits", "query_boxes"], "boxes", self._select),
            Stage(mask_inputs, "detections", self._with_masks, mask_modules, heavy=True),
            DETECTOR_OUTPUTS,
        ]

    def _encode(self, images: ImageList, res5: Tensor) -> list[Tensor]:
        return [accelerated(self.encoder)(feature) for feature in unpadded(images, res5)]

    def _decode(self, memory: list[Tensor]) -> Tensor:
        return torch.cat([accelerated(self.decoder)(feature) for feature in memory])

    def _locate(self, queries: Tensor) -> Tensor:
        return box_convert(self.bbox_pred(queries).sigmoid(), "cxcywh", "xyxy").clamp(0, 1).detach()

    def _with_masks(self, selected: list[dict], boxes: list[Boxes], *maps: Tensor) -> list[dict]:
        detections = [copy_instances(image["instances"]) for image in selected]
        if self.mask_head is not None:
            # A query has one mask, whichever classes it is selected with.
            used = [image["queries"].unique(return_inverse=True) for image in selected]
            regions = [
                by_query[queries] for by_query, (queries, _) in zip(boxes, used, strict=True)
            ]
            crops = self.mask_pooler([feature.float() for feature in maps], regions)
            masks = mask_logits(self.mask_head, crops).sigmoid()
            by_image = masks.split(list(map(len, regions)))
            for instances, image_masks, (_, rows) in zip(detections, by_image, used, strict=True):
                instances.pred_masks = image_masks[rows]
        return [{"instances": instances} for instances in detections]

    def _select(self, images: ImageList, logits: Tensor, boxes: list[Boxes]) -> list[dict]:
        """The best pairs of a query and a class."""
        by_image = F.softmax(logits.float(), dim=1)[:, :-1].chunk(len(boxes))
        selected = []
        for scores, image_boxes, size in zip(by_image, boxes, images.image_sizes, strict=True):
            best, pairs = scores.flatten().topk(min(self.detections_per_image, scores.numel()))
            best, pairs = best[best > self.score_threshold], pairs[best > self.score_threshold]
            queries, classes = pairs // self.num_classes, pairs % self.num_classes
            instances = Instances(
                size, pred_boxes=image_boxes[queries], scores=best, pred_classes=classes
            )
            selected.append({"instances": instances, "queries": queries})
        return selected


def _in_pixels(images: ImageList, corners: Tensor) -> list[Boxes]:
    sized = zip(corners.chunk(len(images)), images.image_sizes, strict=True)
    return [
        Boxes(boxes * boxes.new_tensor([width, height] * 2)) for boxes, (height, width) in sized
    ]

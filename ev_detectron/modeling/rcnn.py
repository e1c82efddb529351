"""Mask R-CNN with evidence heads."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, GeneralizedRCNN, StandardROIHeads
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import Boxes, ImageList, Instances, PolygonMasks
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError
from .backbone_stages import backbone_stages
from .fusion import EvidenceFusion, build_fusion, without_evidence
from .graph import Activations, Stage
from .grid import choose_grid, pool_grid
from .heads import EvidenceHeads, build_evidence_heads
from .instances import copy_instances, rescale
from .parameters import eval_mode
from .protocol import BeliefSet, EvidenceModel

# Presence of a class in an image that has no proposal at all.
_NO_REGION_LOG_ODDS = -20.0


@META_ARCH_REGISTRY.register()
class EvidenceRCNN(GeneralizedRCNN, EvidenceModel):
    """`GeneralizedRCNN` plus `evidence_heads`. All other keys and plain inference are stock."""

    # Inherited from Detectron2, which has no type information.
    backbone: Backbone
    proposal_generator: nn.Module
    roi_heads: StandardROIHeads
    vis_period: int
    inference: Callable[..., list[dict]]
    preprocess_image: Callable[..., ImageList]
    visualize_training: Callable[..., None]

    @configurable
    def __init__(
        self,
        *,
        evidence_heads: EvidenceHeads,
        class_names: Sequence[str] = (),
        grid_feature: str = "p5",
        grid_size: int = 14,
        fusion: EvidenceFusion | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            class_names: what tags call the classes. A checkpoint or data set may set them later.
            grid_feature, grid_size: the map behind the heads' "grid" input, and its pooled size.
            fusion: joins evidence to the backbone's outputs, for the multi-modal baseline.
            kwargs: `GeneralizedRCNN`'s arguments.
        """
        super().__init__(**kwargs)
        predictor = getattr(self.roi_heads, "box_predictor", None)
        standard = isinstance(predictor, FastRCNNOutputLayers) and hasattr(
            self.roi_heads, "box_head"
        )
        if not standard or self.proposal_generator is None:
            raise InputError(
                "EvidenceRCNN needs an RPN and MODEL.ROI_HEADS.NAME 'StandardROIHeads', "
                f"not '{type(self.roi_heads).__name__}'."
            )
        self.init_evidence(self.roi_heads.num_classes, evidence_heads, class_names)
        self.fusion = fusion
        self.belief_sets = [BeliefSet("box_logits", range(self.num_classes))]
        self.latent_features = list(self.backbone.output_shape())
        # By backbone output, the value that the detector reads for it.
        self._fused = {name: f"fused_{name}" if fusion else name for name in self.latent_features}
        self.grid_feature = grid_feature
        self.grid_size = grid_size

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        arguments = super().from_config(cfg)
        maps = arguments["backbone"].output_shape()
        grid_feature, grid_shape = choose_grid(cfg, maps, default="p5")
        num_classes = cfg.MODEL.ROI_HEADS.NUM_CLASSES
        head_inputs = {"grid": grid_shape, "presence": ShapeSpec(num_classes)}
        return {
            **arguments,
            "evidence_heads": build_evidence_heads(cfg, head_inputs),
            "class_names": cfg.EVIDENCE.CLASS_NAMES,
            "grid_feature": grid_feature,
            "grid_size": grid_shape.height,
            "fusion": build_fusion(cfg, maps, num_classes),
        }

    def forward(
        self, batched_inputs: list[dict[str, Any]], known: Mapping[str, Any] | None = None
    ) -> Any:
        """
        Args:
            batched_inputs: as for `GeneralizedRCNN`. In training, each dict has "instances",
                "evidence" or both, and adds to the losses that it has labels for.
            known: see `losses`.

        Returns:
            In training, the detector's losses and `loss_<name>` for each head. Otherwise the
            plain predictions: `ConditionedModel` is what applies evidence.
        """
        if self.training:
            return self.losses(batched_inputs, known)
        if self.fusion:
            return self.activations(without_evidence(batched_inputs))["outputs"]
        return self.inference(batched_inputs)

    def losses(
        self, batched_inputs: list[dict[str, Any]], known: Mapping[str, Any] | None = None
    ) -> dict[str, Tensor]:
        values = self.activations(batched_inputs, known)
        losses = self.head_losses(values)
        if self.trains_primary_task():
            losses.update(self._detector_losses(values))
        return losses

    def _detector_losses(self, values: Activations) -> dict[str, Tensor]:
        inputs, images = values["inputs"], values["images"]
        rows = [row for row, record in enumerate(inputs) if "instances" in record]
        targets = [inputs[row]["instances"].to(self.device) for row in rows]
        scale = 1.0
        if not rows:
            # Every process must report the same losses and reach every parameter.
            rows, targets, scale = [0], [_no_objects(images.image_sizes[0]).to(self.device)], 0.0

        features = {name: values[fused] for name, fused in self._fused.items()}
        if len(rows) < len(inputs):
            features = {name: feature[rows] for name, feature in features.items()}
            images = ImageList(images.tensor[rows], [images.image_sizes[row] for row in rows])
        proposals, losses = self.proposal_generator(images, features, targets)
        # ROIAlign needs this dtype and layout, and would convert once for each pooler.
        features = {name: feature.contiguous().float() for name, feature in features.items()}
        losses.update(self.roi_heads(images, features, proposals, targets)[1])
        if scale and self.vis_period > 0 and get_event_storage().iter % self.vis_period == 0:
            self.visualize_training([inputs[row] for row in rows], proposals)
        return {name: scale * loss for name, loss in losses.items()}

    def stages(self) -> list[Stage]:
        heads, z = self.roi_heads, list(self._fused.values())
        box_inputs = [self._fused[name] for name in heads.box_in_features]
        box_outputs = ["box_logits", "box_deltas"]
        mask_modules = [
            child for name, child in heads.named_children() if not name.startswith("box_")
        ]
        return [
            Stage(["inputs"], "images", self.preprocess_image),
            Stage(["images"], "pixels", lambda images: images.tensor),
            *backbone_stages(self.backbone, "pixels"),
            *(self.fusion.stages(self._fused, self.classes) if self.fusion else []),
            Stage(["images", self.grid_feature], "grid", partial(pool_grid, size=self.grid_size)),
            Stage(
                ["images", *z], "proposals", self._propose, [self.proposal_generator], fixed=True
            ),
            Stage(["proposals", *box_inputs], "box_crops", self._crop_boxes),
            Stage(["box_crops"], "box_features", heads.box_head, [heads.box_head]),
            Stage(["box_features"], box_outputs, self._score_boxes, [heads.box_predictor]),
            Stage(["proposals", "box_logits"], "presence", self._presence),
            Stage(["proposals", *box_outputs], "boxes", self._select_boxes),
            Stage(["boxes", *z], "detections", self._add_masks, mask_modules),
            Stage(["inputs", "detections"], "outputs", _at_output_size),
        ]

    def _propose(self, images: ImageList, *z: Tensor) -> list[Instances]:
        # Heads train on the proposals that they will meet at test time, which need no labels.
        with eval_mode(self.proposal_generator), torch.no_grad():
            return self.proposal_generator(images, self._by_name(z))[0]

    def _crop_boxes(self, proposals: list[Instances], *features: Tensor) -> Tensor:
        boxes = [image.proposal_boxes for image in proposals]
        return self.roi_heads.box_pooler([feature.float() for feature in features], boxes)

    def _score_boxes(self, box_features: Tensor) -> dict[str, Tensor]:
        logits, deltas = self.roi_heads.box_predictor(box_features)
        return {"box_logits": logits.float(), "box_deltas": deltas.float()}

    def _presence(self, proposals: list[Instances], box_logits: Tensor) -> Tensor:
        """(N, classes): each class's log-odds against the background, in its best region."""
        background = box_logits[:, -1:]
        if not self.training:
            # It would collect every class's gradient, so that many absent tags would lower the
            # present classes too. Training needs the true gradient, or the logits drift apart.
            background = background.detach()
        log_odds = box_logits[:, :-1] - background
        by_image = log_odds.split([len(image) for image in proposals])
        padded = (F.pad(one, (0, 0, 0, 1), value=_NO_REGION_LOG_ODDS) for one in by_image)
        return torch.stack([one.amax(dim=0) for one in padded])

    def _select_boxes(
        self, proposals: list[Instances], logits: Tensor, deltas: Tensor
    ) -> list[dict]:
        instances, _ = self.roi_heads.box_predictor.inference((logits, deltas), proposals)
        return [{"instances": one} for one in instances]

    def _add_masks(self, boxes: list[dict], *z: Tensor) -> list[dict]:
        """Masks are still relative to their boxes, and boxes to the resized image."""
        instances = [copy_instances(one["instances"]) for one in boxes]
        instances = self.roi_heads.forward_with_given_boxes(self._by_name(z), instances)
        return [{"instances": one} for one in instances]

    def _by_name(self, z: Sequence[Tensor]) -> dict[str, Tensor]:
        return dict(zip(self.latent_features, z, strict=True))


def _at_output_size(inputs: list[dict], detections: list[dict]) -> list[dict]:
    outputs = []
    for record, detected in zip(inputs, detections, strict=True):
        height, width = detected["instances"].image_size
        size = record.get("height", height), record.get("width", width)
        outputs.append({"instances": rescale(detected["instances"], *size)})
    return outputs


def _no_objects(image_size: tuple[int, int]) -> Instances:
    return Instances(
        image_size,
        gt_boxes=Boxes(torch.zeros(0, 4)),
        gt_classes=torch.zeros(0, dtype=torch.int64),
        gt_masks=PolygonMasks([]),
    )

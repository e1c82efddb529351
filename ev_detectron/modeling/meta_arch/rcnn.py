"""Mask R-CNN with evidence heads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, GeneralizedRCNN, StandardROIHeads
from detectron2.structures import Boxes, ImageList, Instances, PolygonMasks
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn import functional as F

from ...domains import Maps
from ...errors import InputError
from ...evidence import ClassNames
from ...runtime import Activations, Stage
from ...runtime.parameters import eval_mode
from ..domain_model import DomainModel
from ..heads import EvidenceHeads, build_evidence_heads
from ..layers.dense_heads import DenseHeads, build_dense_heads
from ..layers.fusion import EvidenceFusion, build_fusion
from ..protocol import configured_classes
from ..stages.backbone import trunk_stages
from ..stages.grid import choose_grid, pool_grid
from ..stages.instances import DETECTOR_OUTPUTS
from ..stages.pasted_masks import paste_on_grid
from ..stages.rcnn import rcnn_stages

# Presence of a class in an image that has no proposal at all.
_NO_REGION_LOG_ODDS = -20.0
# Weaker detections take no part in the energy. There are so many that they would dominate it.
_LEAST_COMPARED_SCORE = 0.3


@META_ARCH_REGISTRY.register()
class EvidenceRCNN(GeneralizedRCNN, DomainModel):
    """`GeneralizedRCNN` plus `evidence_heads`. All other keys and plain inference are stock."""

    early_outputs = ("detections", "boxes")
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
        class_names: Sequence[str] | ClassNames = (),
        grid_feature: str = "p5",
        grid_size: int = 14,
        fusion: EvidenceFusion | None = None,
        dense_heads: DenseHeads | None = None,
        training_cfg: CfgNode | None = None,
        **kwargs: Any,
    ) -> None:
        """Build the model from its parts, or from a config.

        Args:
            class_names: what tags call the classes. A checkpoint or data set may set them later.
            grid_feature, grid_size: the map behind the heads' "grid" input, and its pooled size.
            fusion: joins evidence to the backbone's outputs, for the multi-modal baseline.
            dense_heads: second outputs, such as depth or edges, for consistency and the energy.
            training_cfg: see `configure_training`.
            kwargs: `GeneralizedRCNN`'s arguments.
        """
        super().__init__(**kwargs)
        self.latent_features = list(self.backbone.output_shape())
        # By backbone output, the value that the detector reads for it.
        self._fused = {name: f"fused_{name}" if fusion else name for name in self.latent_features}
        rcnn = rcnn_stages(self.roi_heads, self._fused)
        if rcnn is None or self.proposal_generator is None:
            raise InputError(
                "EvidenceRCNN needs an RPN, and Detectron2's standard, Res5 or cascade heads in "
                f"MODEL.ROI_HEADS.NAME, not '{type(self.roi_heads).__name__}'."
            )
        self.init_evidence(self.roi_heads.num_classes, evidence_heads, class_names)
        self.fusion = fusion
        self.dense_heads = dense_heads or DenseHeads()
        self._rcnn, self.detections_add_only_masks = rcnn, rcnn.adds_only_masks
        self.belief_sets, self.classifiers = [rcnn.beliefs()], rcnn.classifiers
        self.own_domain = "masks" if self.roi_heads.mask_on else ""
        self.grid_feature = grid_feature
        self.grid_size = grid_size
        self.configure_training(training_cfg)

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
            "class_names": configured_classes(cfg),
            "grid_feature": grid_feature,
            "grid_size": grid_shape.height,
            "fusion": build_fusion(cfg, maps, num_classes),
            "dense_heads": build_dense_heads(cfg, maps, num_classes),
            "training_cfg": cfg,
        }

    def forward(
        self, batched_inputs: list[dict[str, Any]], known: Mapping[str, Any] | None = None
    ) -> Any:
        """As `TrainableModel.forward`. A training input's labels are its "instances"."""
        if self.training or self.fusion:
            return DomainModel.forward(self, batched_inputs, known)
        return self.inference(batched_inputs)

    def losses(self, values: Activations) -> dict[str, Tensor]:
        """The detector's losses, and `loss_<name>` for each evidence head and dense head."""
        losses = {**self.head_losses(values), **self.dense_losses(values)}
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
        losses.update(self._region_losses(images, features, proposals, targets))
        if scale and self.vis_period > 0 and get_event_storage().iter % self.vis_period == 0:
            self.visualize_training([inputs[row] for row in rows], proposals)
        return {name: scale * loss for name, loss in losses.items()}

    def _region_losses(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances],
    ) -> dict[str, Tensor]:
        """The ROI heads' losses. The mask loss leaves out images that have only boxes."""
        heads = self.roi_heads
        if not heads.mask_on or all(truth.has("gt_masks") or not len(truth) for truth in targets):
            return heads(images, features, proposals, targets)[1]
        if not isinstance(heads, StandardROIHeads):
            raise InputError(
                f"{type(heads).__name__} cannot learn masks beside a data set that has only boxes. "
                "Take that out of DATASETS.TRAIN, or set MODEL.MASK_ON False."
            )
        heads.mask_on = False
        try:
            regions, losses = heads(images, features, proposals, targets)
        finally:
            heads.mask_on = True
        masked = [image if image.has("gt_masks") else image[:0] for image in regions]
        return losses | heads._forward_mask(features, masked)

    def stages(self) -> list[Stage]:
        return [
            *trunk_stages(self.preprocess_image, self.backbone),
            *(self.fusion.stages(self._fused, self.classes) if self.fusion else []),
            Stage(["images", self.grid_feature], "grid", partial(pool_grid, size=self.grid_size)),
            *self._rcnn.stages(self.proposal_generator),
            Stage(["proposals", "box_logits"], "presence", self._presence),
            DETECTOR_OUTPUTS,
            *self.domain_stages(),
            Stage(["frame", "detections"], "predicted_masks", self._confident_masks),
        ]

    def predicted(self, values: Activations, domain: str) -> Maps:
        if domain == "masks" and "domains" in values["inputs"][0]:
            return self._masks_of_labelled_objects(values)
        return super().predicted(values, domain)

    def _confident_masks(self, frame: Maps, detections: list[dict]) -> Maps:
        found = [image["instances"] for image in detections]
        kept = [image[image.scores > _LEAST_COMPARED_SCORE] for image in found]
        return paste_on_grid(
            frame,
            [image.pred_masks[:, 0].float() for image in kept],
            [image.pred_boxes.tensor / self.dense_heads.stride for image in kept],
            [
                F.one_hot(image.pred_classes, self.num_classes) * image.scores[:, None]
                for image in kept
            ],
        )

    def _masks_of_labelled_objects(self, values: Activations) -> Maps:
        """The heads' masks and class scores in the true boxes, so that each has a target."""
        regions = []
        for record, size in zip(values["inputs"], values["images"].image_sizes, strict=True):
            truth = record.get("instances", _no_objects(size))
            boxes, classes = truth.gt_boxes.to(self.device), truth.gt_classes.to(self.device)
            regions.append(
                Instances(size, proposal_boxes=boxes, pred_boxes=boxes, pred_classes=classes)
            )
        known = {name: values[name] for name in self._fused.values()}
        known |= {"proposals": regions, "boxes": [{"instances": image} for image in regions]}
        with eval_mode(self.roi_heads):
            inferred = self.activations(values["inputs"], known)
            class_logits = inferred["box_logits"]
            masks = torch.cat([image["instances"].pred_masks for image in inferred["detections"]])
        mask_logits = masks[:, 0].float().logit(eps=1e-6)
        scores = self.belief_sets[0].probabilities(class_logits)[:, :-1]
        counts = list(map(len, regions))
        with torch.autocast(masks.device.type, enabled=False):
            pasted = paste_on_grid(
                values["frame"],
                mask_logits.sigmoid().split(counts),
                [image.pred_boxes.tensor / self.dense_heads.stride for image in regions],
                scores.split(counts),
            )
        return replace(pasted, logits=[mask_logits, class_logits])

    def _presence(self, proposals: list[Instances], box_logits: Tensor) -> Tensor:
        """(N, classes): each class's log-odds against the background, in its best region."""
        background = box_logits[:, -1:]
        if not self.training:
            # It would collect every class's gradient, so that many absent tags would lower the
            # present classes too. Training needs the true gradient, or the logits drift apart.
            background = background.detach()
        log_odds = box_logits[:, :-1] - background
        by_image = log_odds.split([len(image) for image in proposals])
        padded = (F.pad(scores, (0, 0, 0, 1), value=_NO_REGION_LOG_ODDS) for scores in by_image)
        return torch.stack([scores.amax(dim=0) for scores in padded])


def _no_objects(image_size: tuple[int, int]) -> Instances:
    return Instances(
        image_size,
        gt_boxes=Boxes(torch.zeros(0, 4)),
        gt_classes=torch.zeros(0, dtype=torch.int64),
        gt_masks=PolygonMasks([]),
    )

"""DeepLabV3 and V3+ with evidence heads."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, SemanticSegmentor
from detectron2.projects.deeplab import DeepLabV3Head, DeepLabV3PlusHead
from detectron2.structures import ImageList
from torch import Tensor, nn
from torch.nn import functional as F

from ...config import without_crop
from ...errors import require
from ...evidence import ClassNames
from ...runtime import Activations, Stage, accelerated
from ..domain_model import DomainModel, on_grid
from ..heads import EvidenceHeads, build_evidence_heads
from ..layers.dense_heads import DenseHeads, build_dense_heads
from ..layers.fusion import EvidenceFusion, build_fusion
from ..protocol import configured_classes, pixel_beliefs
from ..stages.backbone import common_stride, normalized_batch, trunk_stages
from ..stages.grid import choose_grid, pool_grid, unpadded
from ..stages.label_maps import (
    balanced_cross_entropy,
    pixel_presence,
    resize_unpadded,
)
from ..stages.segmentor import segmentor_stages
from ..stages.views import View, build_views

_HEADS = ("DeepLabV3PlusHead", "DeepLabV3Head")


@META_ARCH_REGISTRY.register()
class EvidenceDeepLab(SemanticSegmentor, DomainModel):
    """`SemanticSegmentor` with a DeepLab head, plus `evidence_heads`. Its other keys are stock.

    z is "aspp", the encoder's output. A training input's labels are its "sem_seg".
    """

    task = own_domain = "sem_seg"
    early_outputs = ("scores",)
    # `SemanticSegmentor` comes first among the bases, and has a `forward` too.
    forward = DomainModel.forward
    # Inherited from Detectron2, which has no type information.
    backbone: Backbone
    sem_seg_head: DeepLabV3Head | DeepLabV3PlusHead

    @configurable
    def __init__(
        self,
        *,
        evidence_heads: EvidenceHeads,
        class_names: Sequence[str] | ClassNames = (),
        grid_feature: str = "aspp",
        grid_size: int = 14,
        fusion: EvidenceFusion | None = None,
        dense_heads: DenseHeads | None = None,
        views: Sequence[View] = (View(),),
        loss_stride: int = 1,
        class_balance: float = 0.0,
        input_dropout: float = 0.0,
        input_format: str | None = None,
        training_cfg: CfgNode | None = None,
        **kwargs: Any,
    ) -> None:
        """Build the model from its parts, or from a config.

        Args:
            class_names, grid_feature, grid_size, input_format: as for `EvidenceRCNN`.
            fusion: joins evidence to ASPP's output, for the multi-modal baseline.
            dense_heads: second outputs, such as depth or edges, for consistency and the energy.
            views: the scales and flips whose logits are averaged.
            loss_stride: the training loss scores one label in this many, down and across.
            class_balance: the exponent by which that loss favours a batch's rare classes.
            input_dropout: the fraction of the backbone's channels that the head loses in training.
            training_cfg: see `configure_training`.
            kwargs: `SemanticSegmentor`'s arguments.
        """
        super().__init__(**kwargs)
        self.init_evidence(self.sem_seg_head.predictor.out_channels, evidence_heads, class_names)
        self.fusion = fusion
        self.dense_heads = dense_heads or DenseHeads()
        self.views = list(views)
        self.classifiers = [self.sem_seg_head.predictor]
        self.belief_sets = pixel_beliefs(self.num_classes, views)
        self.latent_features = ["aspp"]
        self.grid_feature = grid_feature
        self.grid_size = grid_size
        self.loss_stride = loss_stride
        self.class_balance = class_balance
        self.input_dropout = nn.Dropout2d(input_dropout)
        self.input_format = input_format
        self._divisibility = common_stride(self.backbone)
        self.configure_training(training_cfg)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head = cfg.MODEL.SEM_SEG_HEAD
        _check_head(head)
        arguments = super().from_config(without_crop(cfg))
        nn.init.normal_(arguments["sem_seg_head"].predictor.weight, std=head.PREDICTOR_INIT_STD)

        aspp = ShapeSpec(head.ASPP_CHANNELS)
        features = arguments["backbone"].output_shape()
        maps = {"aspp": aspp, **features}
        grid_feature, grid_shape = choose_grid(cfg, maps, default="aspp")
        head_inputs = {"grid": grid_shape, "presence": ShapeSpec(head.NUM_CLASSES)}
        return {
            **arguments,
            "evidence_heads": build_evidence_heads(cfg, head_inputs),
            "class_names": configured_classes(cfg),
            "grid_feature": grid_feature,
            "grid_size": grid_shape.height,
            "fusion": build_fusion(cfg, {"encoded": aspp}, head.NUM_CLASSES),
            "dense_heads": build_dense_heads(cfg, features, head.NUM_CLASSES, cls.own_domain),
            "views": build_views(cfg),
            "loss_stride": head.LOSS_STRIDE,
            "class_balance": head.CLASS_BALANCE,
            "input_dropout": head.INPUT_DROPOUT,
            "input_format": cfg.INPUT.FORMAT,
            "training_cfg": cfg,
        }

    def losses(self, values: Activations) -> dict[str, Tensor]:
        """`loss_sem_seg`, and `loss_<name>` for each evidence head and dense head."""
        losses = {**self.head_losses(values), **self.dense_losses(values)}
        if self.trains_primary_task():
            losses["loss_sem_seg"] = self._pixel_loss(values)
        return losses

    def _pixel_loss(self, values: Activations) -> Tensor:
        head, inputs, logits = self.sem_seg_head, values["inputs"], values["logits"]
        labels = {
            row: record["sem_seg"] for row, record in enumerate(inputs) if "sem_seg" in record
        }
        rows = [row for row in labels if (labels[row] != head.ignore_value).any()]
        if not rows:
            # Cross-entropy over no pixel is NaN, and every process must reach every parameter.
            return 0 * logits.sum()
        padded = values["images"].tensor.shape[-2:]
        targets = logits.new_full((len(rows), 1, *padded), head.ignore_value)
        for target, row in zip(targets, rows, strict=True):
            target[0, : labels[row].shape[0], : labels[row].shape[1]] = labels[row]
        size = [max(1, side // self.loss_stride) for side in padded]
        targets = F.interpolate(targets, size, mode="nearest-exact")[:, 0].long()
        logits = F.interpolate(logits[rows], size, mode="bilinear").contiguous()
        if self.class_balance:
            loss = balanced_cross_entropy(logits, targets, head.ignore_value, self.class_balance)
            return head.loss_weight * loss
        return head.loss_weight * head.loss(logits, targets)

    def stages(self) -> list[Stage]:
        encoder, decoder = self._encoder_stages(), self._decoder_stages()
        return [
            *segmentor_stages(encoder, self.latent_features, decoder, self.views, resize_unpadded),
            Stage(["images", self.grid_feature], "grid", partial(pool_grid, size=self.grid_size)),
            Stage(["images", "logits"], "presence", self._presence),
            *self.domain_stages(),
            on_grid("sem_seg", "logits"),
        ]

    def _encoder_stages(self) -> list[Stage]:
        head, top = self.sem_seg_head, self.sem_seg_head.in_features[-1]
        aspp = head.aspp if isinstance(head, DeepLabV3Head) else head.decoder[top]["project_conv"]
        fusion = self.fusion
        encoded = "encoded" if fusion else "aspp"
        preprocess = partial(normalized_batch, self, divisibility=self._divisibility)
        return [
            *trunk_stages(preprocess, self.backbone),
            Stage([top], encoded, nn.Sequential(self.input_dropout, aspp), [aspp], heavy=True),
            *(fusion.stages({"encoded": "aspp"}, self.classes) if fusion else []),
        ]

    def _decoder_stages(self) -> list[Stage]:
        head, stages, previous = self.sem_seg_head, [], "aspp"
        for name in head.in_features[-2::-1]:
            level = head.decoder[name]
            join = partial(self._join, level)
            stages.append(Stage([previous, name], f"decoded_{name}", join, [level], heavy=True))
            previous = f"decoded_{name}"
        classify = Stage(
            [previous], "logits", lambda z: head.predictor(z).float(), [head.predictor]
        )
        return [*stages, classify]

    def _join(self, level: nn.ModuleDict, coarse: Tensor, fine: Tensor) -> Tensor:
        """One level of the V3+ decoder."""
        fine = accelerated(level["project_conv"])(self.input_dropout(fine))
        coarse = F.interpolate(coarse, fine.shape[-2:], mode="bilinear")
        return accelerated(level["fuse_conv"])(torch.cat([fine, coarse], dim=1))

    def _presence(self, images: ImageList, logits: Tensor) -> Tensor:
        maps = unpadded(images, logits)
        return torch.stack(
            [pixel_presence(scores, detach_rivals=not self.training) for scores in maps]
        )


def _check_head(head: CfgNode) -> None:
    demands = {
        f"NAME must be one of {_HEADS}, not '{head.NAME}'": head.NAME in _HEADS,
        "NUM_CLASSES must be 2 or more, with the background": head.NUM_CLASSES >= 2,
        "LOSS_STRIDE must be 1 or more": head.LOSS_STRIDE >= 1,
        "INPUT_DROPOUT must be from 0 to under 1": 0 <= head.INPUT_DROPOUT < 1,
        "CLASS_BALANCE needs the LOSS_TYPE cross_entropy": (
            not head.CLASS_BALANCE or head.LOSS_TYPE == "cross_entropy"
        ),
        "CONVS_DIM must equal ASPP_CHANNELS in DeepLabV3Head": (
            head.NAME != "DeepLabV3Head" or head.CONVS_DIM == head.ASPP_CHANNELS
        ),
    }
    require("MODEL.SEM_SEG_HEAD.", demands)

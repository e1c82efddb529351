"""DeepLabV3 and V3+ with evidence heads."""

from collections.abc import Mapping, Sequence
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
from ...runtime import Activations, Stage
from ..domain_model import DomainModel, on_grid
from ..heads import EvidenceHeads, build_evidence_heads
from ..layers.dense_heads import DenseHeads, build_dense_heads
from ..layers.fusion import EVIDENCE_INPUT, EvidenceFusion, build_fusion
from ..protocol import BeliefSet, configured_classes
from ..stages.backbone import backbone_stages, common_stride
from ..stages.grid import choose_grid, pool_grid, unpadded
from ..stages.label_maps import (
    balanced_cross_entropy,
    logits_at_output_size,
    move_map,
    pixel_presence,
)
from ..stages.views import View, build_views, moved_alike, with_suffix

_HEADS = ("DeepLabV3PlusHead", "DeepLabV3Head")


@META_ARCH_REGISTRY.register()
class EvidenceDeepLab(SemanticSegmentor, DomainModel):
    """`SemanticSegmentor` with a DeepLab head, plus `evidence_heads`. Its other keys are stock.

    z is "aspp", the encoder's output. With several views, the steps see only the input's own, and
    the weights or the change of z that they arrive at serve all of them.
    """

    task = own_domain = "sem_seg"
    # Inherited from Detectron2, which has no type information.
    backbone: Backbone
    pixel_mean: Tensor
    pixel_std: Tensor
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
        """
        Args:
            class_names, grid_feature, grid_size, input_format: as for `EvidenceRCNN`.
            fusion: joins evidence to ASPP's output, for the multi-modal baseline.
            dense_heads: second outputs, such as depth or edges, for consistency and the energy.
            views: the scales and flips whose logits are averaged.
            loss_stride: the training loss scores one label in this many, down and across.
            class_balance: the exponent by which that loss favours a batch's rare classes.
            input_dropout: the share of the backbone's channels that the head loses in training.
            training_cfg: see `configure_training`.
            kwargs: `SemanticSegmentor`'s arguments.
        """
        super().__init__(**kwargs)
        self.init_evidence(self.sem_seg_head.predictor.out_channels, evidence_heads, class_names)
        self.fusion = fusion
        self.dense_heads = dense_heads or DenseHeads()
        self.views = list(views)
        columns = {index: index for index in range(self.num_classes)}
        self.classifiers = [self.sem_seg_head.predictor]
        self.belief_sets = [
            BeliefSet(f"logits{suffix}", columns, dense=True)
            for suffix in dict.fromkeys(["", *(view.suffix for view in views)])
        ]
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

    def forward(
        self, batched_inputs: list[dict[str, Any]], known: Mapping[str, Any] | None = None
    ) -> Any:
        """
        Args:
            batched_inputs: as for `SemanticSegmentor`. In training, each dict has "sem_seg",
                "evidence" or both, and adds to the losses that it has labels for.
            known: see `activations`.

        Returns:
            In training, `loss_sem_seg` and `loss_<name>` for each head. Otherwise, for each image,
            "sem_seg": its plain logits, (classes, height, width).
        """
        if self.training:
            return self.training_losses(batched_inputs, known)
        return self.activations([self.plain_inputs(one) for one in batched_inputs])["outputs"]

    def losses(self, values: Activations) -> dict[str, Tensor]:
        losses = {**self.head_losses(values), **self.dense_losses(values)}
        if self.trains_primary_task():
            losses["loss_sem_seg"] = self._pixel_loss(values)
        return losses

    def _pixel_loss(self, values: Activations) -> Tensor:
        head, inputs, logits = self.sem_seg_head, values["inputs"], values["logits"]
        labels = {row: one["sem_seg"] for row, one in enumerate(inputs) if "sem_seg" in one}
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
        stages = [
            Stage(["inputs"], "images", partial(self._preprocess, View())),
            *encoder,
            Stage(["unmoved_aspp"], "aspp", lambda z: z),
            *decoder,
            Stage(["images", self.grid_feature], "grid", partial(pool_grid, size=self.grid_size)),
            Stage(["images", "logits"], "presence", self._presence),
            *self.domain_stages(),
            on_grid("sem_seg", "logits"),
        ]
        for view in self.views:
            if suffix := view.suffix:
                reads = [
                    "images",
                    "unmoved_aspp",
                    "aspp",
                    f"images{suffix}",
                    f"unmoved_aspp{suffix}",
                ]
                stages += [
                    Stage(["inputs"], f"images{suffix}", partial(self._preprocess, view)),
                    *with_suffix(encoder, suffix, shared=[EVIDENCE_INPUT]),
                    Stage(reads, f"aspp{suffix}", partial(moved_alike, view)),
                    *with_suffix(decoder, suffix, shared=[]),
                ]
        by_view = [name + view.suffix for view in self.views for name in ("images", "logits")]
        return [
            *stages,
            Stage(["images", *by_view], "scores", self._mean_logits),
            Stage(["inputs", "scores"], "outputs", logits_at_output_size),
        ]

    def _encoder_stages(self) -> list[Stage]:
        head, top = self.sem_seg_head, self.sem_seg_head.in_features[-1]
        aspp = head.aspp if isinstance(head, DeepLabV3Head) else head.decoder[top]["project_conv"]
        fusion = self.fusion
        encoded = "encoded" if fusion else "unmoved_aspp"
        return [
            Stage(["images"], "pixels", lambda images: images.tensor),
            *backbone_stages(self.backbone, "pixels"),
            Stage([top], encoded, lambda x: aspp(self.input_dropout(x)), [aspp], heavy=True),
            *(fusion.stages({"encoded": "unmoved_aspp"}, self.classes) if fusion else []),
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
        fine = level["project_conv"](self.input_dropout(fine))
        coarse = F.interpolate(coarse, fine.shape[-2:], mode="bilinear")
        return level["fuse_conv"](torch.cat([fine, coarse], dim=1))

    def _preprocess(self, view: View, inputs: list[dict[str, Any]]) -> ImageList:
        images = (view.of(one["image"].to(self.device)) for one in inputs)
        normalized = [(image - self.pixel_mean) / self.pixel_std for image in images]
        return ImageList.from_tensors(normalized, self._divisibility)

    def _presence(self, images: ImageList, logits: Tensor) -> Tensor:
        maps = unpadded(images, logits)
        return torch.stack([pixel_presence(one, own_gradient=not self.training) for one in maps])

    def _mean_logits(self, images: ImageList, *by_view: Any) -> list[dict]:
        """Logits for each pixel of the input image."""
        scores = []
        for row, size in enumerate(images.image_sizes):
            maps = (
                move_map(logits[row], own, row, size, flip=view.flip)
                for view, own, logits in zip(self.views, by_view[::2], by_view[1::2], strict=True)
            )
            total = sum(maps, next(maps))
            scores.append({"sem_seg": total / len(self.views) if self.views[1:] else total})
        return scores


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

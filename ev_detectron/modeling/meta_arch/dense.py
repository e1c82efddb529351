"""Networks from an image to dense domains, such as depth and normals."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from torch import Tensor

from ...domains import Maps, get_domain
from ...errors import require
from ...evidence import ClassNames
from ...runtime import Activations, Stage
from ..domain_model import DomainModel
from ..layers.dense_heads import DenseHeads, build_dense_heads
from ..layers.unet import resized
from ..protocol import BeliefSet, class_columns, configured_classes
from ..stages.backbone import common_stride, normalized_batch, trunk_stages
from ..stages.instances import output_size


@META_ARCH_REGISTRY.register()
class DenseModel(DomainModel):
    """UNets, or heads on a backbone. If "sem_seg" is among its domains, that takes evidence.

    A training input's labels are its "domains", as `Maps`. An output has each domain's
    (channels, height, width) values. "sem_seg" holds logits, as in Detectron2.
    """

    task = "dense"
    early_outputs = ("scores",)

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone | None,
        dense_heads: DenseHeads,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        num_classes: int = 0,
        class_names: Sequence[str] | ClassNames = (),
        input_format: str | None = None,
        training_cfg: CfgNode | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.dense_heads, self.input_format = backbone, dense_heads, input_format
        self.set_pixel_statistics(pixel_mean, pixel_std)
        self.has_classes = num_classes > 0
        self.init_evidence(num_classes, class_names=class_names)
        self.latent_features = dense_heads.in_features
        if "sem_seg" in dense_heads.domains:
            self.belief_sets = [BeliefSet("dense_sem_seg", class_columns(num_classes), dense=True)]
            self.classifiers = list(dense_heads.decoders["sem_seg"].children())[-1:]
        self._divisibility = common_stride(backbone) if backbone else 1
        self.configure_training(training_cfg)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options = cfg.MODEL.DENSE
        demands = {
            "MODEL.DENSE.DOMAINS, such as [depth, normals]": options.DOMAINS,
            "MODEL.DENSE.NUM_CLASSES to be 0 or more": options.NUM_CLASSES >= 0,
            "EVIDENCE.HEADS to be empty": not cfg.EVIDENCE.HEADS,
        }
        require("DenseModel needs ", demands)
        backbone = build_backbone(cfg) if options.NETWORK == "heads" else None
        features = backbone.output_shape() if backbone else {}
        return {
            "backbone": backbone,
            "dense_heads": build_dense_heads(cfg, features, options.NUM_CLASSES),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "num_classes": options.NUM_CLASSES,
            "class_names": configured_classes(cfg),
            "input_format": cfg.INPUT.FORMAT,
            "training_cfg": cfg,
        }

    def losses(self, values: Activations) -> dict[str, Tensor]:
        """`loss_<domain>` for each domain."""
        # DistributedDataParallel needs a gradient for every trained layer of the backbone.
        unread = set(self.backbone.output_shape() if self.backbone else ())
        maps = [values[name] for name in sorted(unread - set(self.latent_features))]
        reached = sum(0 * feature.sum() for feature in maps if feature.requires_grad)
        return {name: loss + reached for name, loss in self.dense_losses(values).items()}

    def stages(self) -> list[Stage]:
        logits = [f"dense_{name}" for name in self.dense_heads.domains]
        preprocess = partial(normalized_batch, self, divisibility=self._divisibility)
        return [
            *trunk_stages(preprocess, self.backbone),
            *self.domain_stages(),
            Stage(["frame", *logits], "scores", self._unpadded),
            Stage(["inputs", "scores"], "outputs", _at_output_size),
        ]

    def _unpadded(self, frame: Maps, *logits: Tensor) -> list[dict]:
        """For each image, each domain's logits on the grid."""
        sizes = torch.stack([frame.valid[:, 0, :, 0].sum(1), frame.valid[:, 0, 0].sum(1)], dim=1)
        by_domain = dict(zip(self.dense_heads.domains, logits, strict=True))
        return [
            {name: batch[row, :, :height, :width] for name, batch in by_domain.items()}
            for row, (height, width) in enumerate(sizes.tolist())
        ]


def values_at(domain: str, logits: Tensor, height: int, width: int) -> Tensor:
    """One image's (C, height, width) output for `domain`, from its (C, h, w) logits."""
    logits = resized(logits[None], (height, width))
    return (logits if domain == "sem_seg" else get_domain(domain).activate(logits))[0]


def _at_output_size(inputs: list[dict], scores: list[dict]) -> list[dict]:
    outputs = []
    for record, by_domain in zip(inputs, scores, strict=True):
        size = output_size(record, record["image"].shape[1:])
        outputs.append({name: values_at(name, logits, *size) for name, logits in by_domain.items()})
    return outputs

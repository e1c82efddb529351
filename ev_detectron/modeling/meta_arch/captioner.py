"""Show, Attend and Tell as the primary task, with evidence heads."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from torch import Tensor

from ...errors import InputError
from ...evidence import ClassNames, Evidence
from ...runtime import Activations, Stage
from ..heads import CaptionHead, EvidenceHeads, build_evidence_heads
from ..layers.class_neck import ClassNeck
from ..protocol import BeliefSet, class_columns, configured_classes
from ..stages.backbone import normalized_batch, trunk_stages
from ..stages.grid import choose_grid, pool_grid
from ..trainable import TrainableModel


@META_ARCH_REGISTRY.register()
class EvidenceCaptioner(TrainableModel):
    """A backbone, and the caption head's decoder on it. z is "grid", which that attends to.

    A training input's labels are its "captions". An output has "caption" and "log_probability".
    """

    task = "caption"
    label_keys = ("captions",)

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        captioner: CaptionHead,
        evidence_heads: EvidenceHeads,
        num_classes: int,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        grid_feature: str,
        grid_size: int = 14,
        neck: ClassNeck | None = None,
        beam_width: int = 3,
        distinct_pairs: bool = False,
        class_names: Sequence[str] | ClassNames = (),
        input_format: str | None = None,
        training_cfg: CfgNode | None = None,
    ) -> None:
        """Build the model from its parts, or from a config.

        Args:
            num_classes: how many classes tags can name.
            neck: comes between the pooled map and "grid", and offers "presence" too.
            distinct_pairs: whether a caption may not repeat a pair of words.
            grid_feature, grid_size, class_names, input_format, training_cfg: as for `EvidenceRCNN`.
        """
        super().__init__()
        heads = [captioner, *evidence_heads.values()]
        if any(isinstance(head, CaptionHead) for head in heads[1:]):
            raise InputError(
                "A captioner takes no captions as evidence. Remove it from EVIDENCE.HEADS."
            )
        if not neck and any(head.in_feature == "presence" for head in heads):
            raise InputError(
                "A captioner has 'presence' only with MODEL.CAPTIONER.NECK_DIM above 0."
            )
        if neck and neck.tag_forcing and all(head.in_feature != "presence" for head in heads[1:]):
            raise InputError("MODEL.CAPTIONER.TAG_FORCING needs a tag head on 'presence'.")
        if beam_width < 1:
            raise InputError("MODEL.CAPTIONER.BEAM_WIDTH must be 1 or more.")
        self.backbone, self.neck, self.captioner = backbone, neck, captioner
        self.init_evidence(num_classes, evidence_heads, class_names)
        columns = class_columns(num_classes)
        self.belief_sets = [BeliefSet("presence", columns, sigmoid=True)] if neck else []
        self.classifiers = [neck.classifier] if neck else []
        self.latent_features = ["presence", "grid"] if neck else ["grid"]
        self.grid_feature, self.grid_size = grid_feature, grid_size
        self.beam_width, self.distinct_pairs = beam_width, distinct_pairs
        self.input_format = input_format
        self.set_pixel_statistics(pixel_mean, pixel_std)
        self.configure_training(training_cfg)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        if cfg.EVIDENCE.MULTIMODAL.INPUT:
            raise InputError("EVIDENCE.MULTIMODAL is for EvidenceRCNN and EvidenceDeepLab.")
        options, backbone = cfg.MODEL.CAPTIONER, build_backbone(cfg)
        maps = backbone.output_shape()
        grid_feature, grid = choose_grid(cfg, maps, default=list(maps)[-1])
        neck = None
        if options.NECK_DIM:
            neck = ClassNeck(
                channels=grid.channels,
                num_classes=options.NUM_CLASSES,
                dim=options.NECK_DIM,
                dropout=options.NECK_DROPOUT,
                tag_forcing=options.TAG_FORCING,
            )
            grid = ShapeSpec(options.NECK_DIM, grid.height, grid.width)
        head_inputs = {"grid": grid, "presence": ShapeSpec(options.NUM_CLASSES)}
        return {
            "backbone": backbone,
            "captioner": CaptionHead(cfg, head_inputs),
            "evidence_heads": build_evidence_heads(cfg, head_inputs),
            "num_classes": options.NUM_CLASSES,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "grid_feature": grid_feature,
            "grid_size": grid.height,
            "neck": neck,
            "beam_width": options.BEAM_WIDTH,
            "distinct_pairs": options.DISTINCT_PAIRS,
            "class_names": configured_classes(cfg),
            "input_format": cfg.INPUT.FORMAT,
            "training_cfg": cfg,
        }

    def prepare(self, training_records: Sequence[dict[str, Any]]) -> None:
        """Build or extend the vocabulary from the training captions."""
        captioner = self.captioner
        captions = [text for record in training_records for text in record.get("references", [])]
        if captioner.vocabulary.is_empty:
            if not captions:
                raise InputError("DATASETS.TRAIN has no captions for the captioner to learn from.")
            captioner.prepare([Evidence(captions=[text]) for text in captions], self.classes)
        elif all(weight.requires_grad for weight in captioner.parameters()):
            captioner.vocabulary.extend(captions, captioner.min_word_count)

    def losses(self, values: Activations) -> dict[str, Tensor]:
        """`loss_caption`, and `loss_<name>` for each head."""
        batched_inputs = values["inputs"]
        if self.neck:
            evidence = (Evidence.parse(record.get("evidence")) for record in batched_inputs)
            values = self.neck.with_tags(values, list(map(self.classes.resolve, evidence)))
        captions = (Evidence(captions=record.get("captions", [])) for record in batched_inputs)
        targets = [self.captioner.training_target(texts, self.classes) for texts in captions]
        # DistributedDataParallel needs a gradient for the trunk from every batch.
        reached = 0 * sum(values[name].sum() for name in self.latent_features)
        loss = self.captioner.batch_loss(values, targets) + reached
        return {"loss_caption": loss, **self.head_losses(values)}

    def stages(self) -> list[Stage]:
        pool = partial(pool_grid, size=self.grid_size)
        return [
            *trunk_stages(partial(normalized_batch, self), self.backbone),
            Stage(["images", self.grid_feature], "pooled" if self.neck else "grid", pool),
            *(self.neck.stages() if self.neck else []),
            Stage([self.captioner.in_feature], "outputs", self._describe, [self.captioner]),
        ]

    def _describe(self, features: Tensor) -> list[dict[str, Any]]:
        found = (
            self.captioner.generate(image_features, self.beam_width, self.distinct_pairs)
            for image_features in features
        )
        return [{"caption": caption, "log_probability": score} for caption, score in found]

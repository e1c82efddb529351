"""An R-CNN's inference after its backbone, from "proposals" to "detections"."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from detectron2.modeling import StandardROIHeads
from detectron2.modeling.roi_heads import CascadeROIHeads, FastRCNNOutputLayers, Res5ROIHeads
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference_single_image
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from ...errors import InputError
from ...runtime import Stage, accelerated
from ...runtime.parameters import eval_mode
from ..protocol import BeliefSet, class_columns
from .instances import copy_instances, normalized_boxes
from .mask_head import is_stock_mask_head, mask_logits

_FIRST_CANDIDATES = 3000


def behaves_as(module: nn.Module, stock: type, *methods: str) -> bool:
    """Whether `module` is a `stock`, with those methods as Detectron2 wrote them."""
    return isinstance(module, stock) and all(
        getattr(type(module), name) is getattr(stock, name) and name not in vars(module)
        for name in ("forward", *methods)
    )


class RCNNStages:
    """An R-CNN with one box head, on pooled features (FPN) or on res5 (C4).

    Attributes:
        classifiers: the layers that give the class logits.
        adds_only_masks: whether the heads predict nothing but masks for given boxes.
    """

    def __init__(self, heads: Any, features: Mapping[str, str]) -> None:
        """Wrap Detectron2's ROI heads.

        Args:
            features: by backbone output, the value of the graph that the heads read for it.
        """
        self.heads, self._features = heads, features
        self.classifiers = [predictor.cls_score for predictor in _predictors(heads)]
        parts = (name for name, _ in heads.named_children())
        self.adds_only_masks = all(p.startswith(("box_", "mask_", "res5", "pooler")) for p in parts)
        self._predictor = _predictors(heads)[-1]
        # Detectron2's main branch can score each class by itself.
        self._sigmoid = getattr(self._predictor, "use_sigmoid_ce", False)

    def beliefs(self) -> BeliefSet:
        """The class logits of each proposal."""
        columns = class_columns(self.heads.num_classes)
        beliefs = BeliefSet("box_logits", columns, sigmoid=self._sigmoid, boxes="region_boxes")
        return beliefs._replace(nms_iou=self._predictor.test_nms_thresh)

    def stages(self, generator: nn.Module | None) -> list[Stage]:
        """To "boxes" and "detections". Without a proposal generator, inputs have "proposals"."""
        z = list(self._features.values())
        propose, proposers = partial(self._propose, generator), [generator] if generator else []
        mask_modules = [
            child for name, child in self.heads.named_children() if not name.startswith("box_")
        ]
        return [
            Stage(
                ["inputs", "images", *z], "proposals", propose, proposers, fixed=True, heavy=True
            ),
            *self._box_stages(),
            Stage(
                ["boxes", *z],
                "detections",
                self._masks,
                mask_modules,
                heavy=True,
                faster_run=self._masks_of_their_class,
            ),
        ]

    def _propose(
        self, generator: nn.Module | None, inputs: list[dict], images: ImageList, *z: Tensor
    ) -> list[Instances]:
        if generator is None:
            if any("proposals" not in record for record in inputs):
                raise InputError(
                    "This model has no proposal generator, so each input needs 'proposals'. The "
                    "commands read none: use `with_evidence`, or a model with an RPN."
                )
            return [record["proposals"].to(images.device) for record in inputs]
        # Evidence heads train on the proposals of test time, which need no labels.
        with eval_mode(generator), torch.no_grad():
            return generator(images, dict(zip(self._features, z, strict=True)), None)[0]

    def _box_stages(self) -> list[Stage]:
        heads, scored = self.heads, ["box_logits", "box_deltas"]
        if pools_last := isinstance(heads, Res5ROIHeads):
            read, pooler, trunk = heads.in_features, heads.pooler, heads.res5
        else:
            read, pooler, trunk = heads.box_in_features, heads.box_pooler, heads.box_head

        def describe(crops: Tensor) -> Tensor:
            features = accelerated(trunk, regions=True)(crops)
            return features.mean(dim=[2, 3]) if pools_last else features

        def crop(proposals: list[Instances], *maps: Tensor) -> Tensor:
            return pooler(
                [level.float() for level in maps], [image.proposal_boxes for image in proposals]
            )

        return [
            Stage(
                ["proposals", *(self._features[name] for name in read)],
                "box_crops",
                crop,
                heavy=True,
            ),
            Stage(["box_crops"], "box_features", describe, [trunk], heavy=True),
            Stage(["box_features"], scored, self._score, [self._predictor]),
            Stage(["proposals", "box_deltas"], "region_boxes", self._locate),
            Stage(["proposals", *scored], "boxes", self._select),
        ]

    def _score(self, box_features: Tensor) -> dict[str, Tensor]:
        logits, deltas = self._predictor(box_features)
        return {"box_logits": logits.float(), "box_deltas": deltas.float()}

    def _locate(self, proposals: list[Instances], deltas: Tensor) -> Tensor:
        boxes = torch.cat(self._predictor.predict_boxes((None, deltas), proposals))
        return _clipped_boxes(proposals, boxes)

    def _select(self, proposals: list[Instances], logits: Tensor, deltas: Tensor) -> list[dict]:
        predictor, predictions = self._predictor, (logits, deltas)
        boxes = predictor.predict_boxes(predictions, proposals)
        scores = predictor.predict_probs(predictions, proposals)
        return _detections(predictor, boxes, scores, proposals)

    def _masks(self, boxes: list[dict], *z: Tensor) -> list[dict]:
        """Masks are still relative to their boxes, and boxes to the resized image."""
        features = dict(zip(self._features, z, strict=True))
        instances = [copy_instances(image["instances"]) for image in boxes]
        return [{"instances": i} for i in self.heads.forward_with_given_boxes(features, instances)]

    def _masks_of_their_class(self, boxes: list[dict], *z: Tensor) -> list[dict]:
        """As `_masks`, without computing each detection's masks for all the other classes."""
        heads = self.heads
        is_stock = all(
            getattr(getattr(heads, name, None), "__func__", None) is getattr(StandardROIHeads, name)
            for name in ("forward_with_given_boxes", "_forward_mask")
        )
        if not (
            is_stock
            and self.adds_only_masks
            and heads.mask_on
            and heads.mask_pooler
            and is_stock_mask_head(heads.mask_head)
        ):
            return self._masks(boxes, *z)
        features = dict(zip(self._features, z, strict=True))
        instances = [copy_instances(image["instances"]) for image in boxes]
        maps = [features[name] for name in heads.mask_in_features]
        crops = heads.mask_pooler(maps, [found.pred_boxes for found in instances])
        classes = torch.cat([found.pred_classes for found in instances])
        masks = mask_logits(heads.mask_head, crops, classes).sigmoid()
        for found, image_masks in zip(
            instances, masks.split(list(map(len, instances))), strict=True
        ):
            found.pred_masks = image_masks
        return [{"instances": found} for found in instances]


class _CascadeStages(RCNNStages):
    """The beliefs are the mean of those of the cascade's heads."""

    def _box_stages(self) -> list[Stage]:
        heads, scored = self.heads, ["mean_scores", "mean_logits", "last_boxes"]
        read = [self._features[name] for name in heads.box_in_features]
        return [
            Stage(
                ["proposals", *read],
                scored,
                self._refine,
                [heads.box_head, heads.box_predictor],
                heavy=True,
            ),
            Stage(["mean_logits"], "box_logits", lambda logits: logits),
            Stage(["proposals", "last_boxes"], "region_boxes", _clipped_boxes),
            Stage(
                ["proposals", "mean_scores", "last_boxes", "box_logits"],
                "boxes",
                self._select_refined,
                edit_flags=["box_logits"],
            ),
        ]

    def _refine(self, proposals: list[Instances], *maps: Tensor) -> dict[str, Tensor]:
        heads, sizes, scores = self.heads, [image.image_size for image in proposals], []
        for index, predictor in enumerate(heads.box_predictor):
            predictions = heads._run_stage(list(maps), proposals, index)
            scores.append(torch.cat(predictor.predict_probs(predictions, proposals)))
            boxes = predictor.predict_boxes(predictions, proposals)
            # This clips in place, and the last head's boxes are clipped when they are selected.
            proposals = heads._create_proposals_from_boxes(list(map(torch.clone, boxes)), sizes)
        mean = sum(scores[1:], scores[0]) * (1.0 / len(scores))
        logits = mean.logit(eps=1e-7) if self._sigmoid else mean.clamp(min=1e-30).log()
        return {
            "mean_scores": mean,
            "mean_logits": logits,
            "last_boxes": torch.cat(boxes),
        }

    def _select_refined(
        self,
        proposals: list[Instances],
        scores: Tensor,
        boxes: Tensor,
        logits: Tensor,
        edited: bool,
    ) -> list[dict]:
        # Plain inference keeps `scores`, as going through the logits would round them.
        if edited:
            scores = logits.sigmoid() if self._sigmoid else logits.softmax(dim=1)
        counts = [len(image) for image in proposals]
        return _detections(
            self._predictor, boxes.clone().split(counts), scores.split(counts), proposals
        )


def _detections(
    predictor: Any, boxes: Sequence[Tensor], scores: Sequence[Tensor], proposals: list[Instances]
) -> list[dict]:
    return [
        {"instances": _best_detections(predictor, image_boxes, image_scores, regions.image_size)}
        for image_boxes, image_scores, regions in zip(boxes, scores, proposals, strict=True)
    ]


def _best_detections(
    predictor: Any, boxes: Tensor, scores: Tensor, size: tuple[int, int]
) -> Instances:
    """Detectron2's thresholding and NMS for one image, which a low threshold makes slow.

    A weaker box suppresses no better one. So if the best candidates fill the list, the rest would
    change nothing.
    """
    least, most = predictor.test_score_thresh, predictor.test_topk_per_image

    def select(threshold: float) -> Instances:
        return fast_rcnn_inference_single_image(
            boxes=boxes,
            scores=scores,
            image_shape=size,
            score_thresh=threshold,
            nms_thresh=predictor.test_nms_thresh,
            topk_per_image=most,
        )[0]

    first = max(_FIRST_CANDIDATES, 10 * most)
    if most > 0 and int((scores[:, :-1] > least).sum()) > 2 * first:
        cut = scores[:, :-1].nan_to_num(0).flatten().topk(first, sorted=False).values.min().item()
        if len(found := select(cut)) == most:
            return found
    return select(least)


def _clipped_boxes(proposals: list[Instances], boxes: Tensor) -> Tensor:
    """Normalised boxes, clipped to the image as they are when NMS sees them."""
    return normalized_boxes(boxes, proposals[0].image_size).clamp(0, 1)


def rcnn_stages(heads: Any, features: Mapping[str, str]) -> RCNNStages | None:
    """The stages for these ROI heads, or None if they do not infer as Detectron2's do."""
    methods = ("inference", "predict_boxes", "predict_probs")
    if not all(behaves_as(layer, FastRCNNOutputLayers, *methods) for layer in _predictors(heads)):
        return None
    if behaves_as(heads, CascadeROIHeads, "_forward_box"):
        return _CascadeStages(heads, features)
    plain = behaves_as(heads, StandardROIHeads, "_forward_box")
    if plain or behaves_as(heads, Res5ROIHeads, "_shared_roi_transform"):
        return RCNNStages(heads, features)
    return None


def _predictors(heads: Any) -> Sequence[Any]:
    predictor = getattr(heads, "box_predictor", None)
    return list(predictor) if isinstance(predictor, nn.ModuleList) else [predictor]

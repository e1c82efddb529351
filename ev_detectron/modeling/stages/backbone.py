"""Cutting a backbone into stages, so that only those after an adapted layer run again."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from detectron2.modeling import FPN, Backbone, ResNet
from detectron2.structures import ImageList
from torch import Tensor, nn
from torch.nn import functional as F

from ...runtime import Stage
from ..layers.detr_backbone import EncodedResNet
from ..layers.dinov2 import DINOv2

_stage = partial(Stage, heavy=True, batched=True)


def common_stride(backbone: Backbone) -> int:
    """The least common multiple of the backbone's strides and its size divisibility."""
    strides = [shape.stride for shape in backbone.output_shape().values()]
    return math.lcm(backbone.size_divisibility or 1, *strides)


def normalized_batch(model: Any, inputs: list[dict[str, Any]], divisibility: int = 0) -> ImageList:
    """The inputs' images as a padded batch, normalised by the model's pixel statistics.

    Args:
        divisibility: what to pad to a multiple of. By default, what its `backbone` asks for.
    """
    images = (record["image"].to(model.pixel_mean.device) for record in inputs)
    normalized = [(image - model.pixel_mean) / model.pixel_std for image in images]
    if divisibility:
        return ImageList.from_tensors(normalized, divisibility)
    # Detectron2's main branch has these constraints, and v0.6 does not.
    names = ["padding_constraints"] if hasattr(Backbone, "padding_constraints") else []
    constraints = {name: getattr(model.backbone, name) for name in names}
    return ImageList.from_tensors(normalized, model.backbone.size_divisibility, **constraints)


def trunk_stages(
    preprocess: Callable[[list[dict[str, Any]]], ImageList], backbone: Backbone | None
) -> list[Stage]:
    """From "inputs" to "images", their (N, C, H, W) "pixels", and the backbone's outputs."""
    return [
        Stage(["inputs"], "images", preprocess),
        Stage(["images"], "pixels", lambda images: images.tensor),
        *(backbone_stages(backbone, "pixels") if backbone else []),
    ]


def backbone_stages(backbone: Backbone, source: str) -> list[Stage]:
    """Stages from the image tensor named `source` to each of the backbone's outputs."""
    outputs = list(backbone.output_shape())
    # Exact types: a subclass may have a forward of its own.
    if type(backbone) is ResNet:
        names = ["stem", *backbone.stage_names]
        parts = [backbone.stem, *backbone.stages]
        return [
            _stage([read], name, part, [part])
            for read, name, part in zip([source, *names], names, parts, strict=False)
        ]
    if type(backbone) is EncodedResNet:
        return [
            *backbone_stages(backbone.resnet, source),
            _stage(["res5"], "encoded", backbone.encode, [backbone.encoder]),
            Stage(["res5", "encoded"], "joined", backbone.join, batched=True),
        ]
    # A bottom-up network that names its outputs as the pyramid does stays in one stage with it.
    if type(backbone) is FPN and not set(backbone.bottom_up.output_shape()) & set(outputs):
        return [*backbone_stages(backbone.bottom_up, source), *_pyramid_stages(backbone)]
    # A back end would convert a module whole, and DINOv2 says itself which part is worth it.
    run = backbone.__call__ if type(backbone) is DINOv2 else backbone
    return [_stage([source], outputs, run, [backbone])]


def _pyramid_stages(fpn: FPN) -> list[Stage]:
    """A stage for each level, so that a loss on p5 leaves the large levels alone."""
    outputs, count = list(fpn.output_shape()), len(fpn.in_features)
    levels = zip(
        fpn.in_features[::-1],
        outputs[:count][::-1],
        fpn.lateral_convs,
        fpn.output_convs,
        strict=True,
    )
    stages: list[Stage] = []
    above: list[str] = []
    for feature, name, lateral, output in levels:
        merge = partial(_merge, lateral, fpn._fuse_type == "avg")
        stages.append(_stage([feature, *above], f"merged_{name}", merge, [lateral]))
        above = [f"merged_{name}"]
        stages.append(_stage(above, name, output, [output]))
    if top := fpn.top_block:

        def extend(feature: Tensor) -> dict[str, Tensor]:
            return dict(zip(outputs[count:], top(feature), strict=True))

        stages.append(_stage([top.in_feature], outputs[count:], extend, [top]))
    return stages


def _merge(lateral: nn.Module, average: bool, feature: Tensor, *above: Tensor) -> Tensor:
    merged = lateral(feature)
    if not above:
        return merged
    merged = F.interpolate(above[0], scale_factor=2.0, mode="nearest").add_(merged)
    return merged.div_(2) if average else merged

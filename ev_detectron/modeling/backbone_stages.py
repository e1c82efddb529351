"""Cutting a backbone into stages, so that only those after an adapted layer run again."""

import copy
import math
from typing import Any

from detectron2.modeling import FPN, Backbone, ResNet
from detectron2.structures import ImageList
from torch import Tensor, nn

from .graph import Stage


def common_stride(backbone: Backbone) -> int:
    """Images padded to a multiple of this fill whole cells of every output."""
    strides = [shape.stride for shape in backbone.output_shape().values()]
    return math.lcm(backbone.size_divisibility or 1, *strides)


def normalized_batch(model: Any, inputs: list[dict[str, Any]], divisibility: int = 0) -> ImageList:
    """The images, by the `pixel_mean` and `pixel_std` of `model`.

    Args:
        divisibility: what to pad to a multiple of. By default, what its `backbone` asks for.
    """
    images = (one["image"].to(model.pixel_mean.device) for one in inputs)
    normalized = [(image - model.pixel_mean) / model.pixel_std for image in images]
    return ImageList.from_tensors(normalized, divisibility or model.backbone.size_divisibility)


def backbone_stages(backbone: Backbone, source: str) -> list[Stage]:
    """Stages from the image tensor named `source` to each of the backbone's outputs."""
    outputs = list(backbone.output_shape())
    # Exact types: a subclass may have a forward of its own.
    if type(backbone) is ResNet:
        names = ["stem", *backbone.stage_names]
        blocks = [backbone.stem, *backbone.stages]
        return [
            Stage([read], name, block, [block])
            for read, name, block in zip([source, *names], names, blocks, strict=False)
        ]
    if type(backbone) is FPN:
        inputs = list(backbone.bottom_up.output_shape())
        top_down = _without_bottom_up(backbone)

        def run(*features: Tensor) -> dict[str, Tensor]:
            return top_down(dict(zip(inputs, features, strict=True)))

        # A bottom-up network that names its outputs as the pyramid does stays in one stage with it.
        if not set(inputs) & set(outputs):
            below = backbone_stages(backbone.bottom_up, source)
            return [*below, Stage(inputs, outputs, run, [top_down])]
    return [Stage([source], outputs, backbone, [backbone])]


def _without_bottom_up(fpn: FPN) -> nn.Module:
    """A view of `fpn` that shares its layers, and takes features where it takes an image."""
    view = copy.copy(fpn)
    view._modules = {**fpn._modules, "bottom_up": nn.Identity()}
    return view

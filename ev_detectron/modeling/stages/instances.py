"""Bringing detections to an output size without touching them, as they may be shared."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.modeling.postprocessing import detector_postprocess
from detectron2.structures import BitMasks, Instances
from torch import Tensor
from torch.nn import functional as F

from ...runtime import Stage


def copy_instances(instances: Instances) -> Instances:
    return Instances(instances.image_size, **instances.get_fields())


def _as_binary(masks: Tensor) -> Tensor:
    return masks if masks.dtype == torch.bool else masks > 0.5


def with_boxes(instances: Instances) -> Instances:
    """On the device of their scores, and with their masks' boxes if they have no real ones.

    Mask2Former gives boxes of zeros, on the CPU.
    """
    instances = instances.to(instances.scores.device)
    masks, boxes = (instances.get_fields().get(name) for name in ("pred_masks", "pred_boxes"))
    pasted = isinstance(masks, Tensor) and masks.dim() == 3
    if pasted and (boxes is None or not boxes.tensor.any()):
        instances.pred_boxes = BitMasks(_as_binary(masks)).get_bounding_boxes().to(masks.device)
    return instances


def as_shares(boxes: Tensor, size: Sequence[int]) -> Tensor:
    """(regions, 4 * any) corners, as shares of an image's height and width."""
    return boxes.detach() / boxes.new_tensor([size[1], size[0]] * (boxes.shape[1] // 2))


def rescale(instances: Instances, height: int, width: int) -> Instances:
    """Boxes scaled and masks pasted for an image of this size. Stock code scales in place."""
    own = copy_instances(instances)
    own.pred_boxes = own.pred_boxes.clone()
    if own.has("pred_keypoints"):
        own.pred_keypoints = own.pred_keypoints.clone()
    if not own.has("pred_masks") or own.pred_masks.dim() == 4:
        return detector_postprocess(own, height, width)
    # A model that shows only its outputs has pasted its masks already.
    own.whole_masks = own.get_fields().pop("pred_masks")
    own = detector_postprocess(own, height, width)
    masks = _as_binary(own.get_fields().pop("whole_masks"))[:, None].to(torch.uint8)
    own.pred_masks = F.interpolate(masks, (height, width), mode="nearest-exact")[:, 0].bool()
    return own


def output_size(record: Mapping[str, Any], default: Sequence[int]) -> tuple[int, int]:
    """The height and width that an input asks for, or else `default`."""
    return record.get("height", default[0]), record.get("width", default[1])


def at_output_size(inputs: list[dict], detections: list[dict]) -> list[dict]:
    """A detector's "outputs", from its "detections"."""
    outputs = []
    for record, detected in zip(inputs, detections, strict=True):
        size = output_size(record, detected["instances"].image_size)
        outputs.append({"instances": rescale(detected["instances"], *size)})
    return outputs


DETECTOR_OUTPUTS = Stage(["inputs", "detections"], "outputs", at_output_size)

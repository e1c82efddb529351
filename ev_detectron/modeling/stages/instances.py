"""Operations on detections that leave the originals unchanged, as they may be shared."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.modeling.postprocessing import detector_postprocess
from detectron2.structures import BitMasks, Instances
from torch import Tensor
from torch.nn import functional as F

from ...runtime import Stage


def copy_instances(instances: Instances) -> Instances:
    """A shallow copy: setting its fields leaves `instances` unchanged."""
    return Instances(instances.image_size, **instances.get_fields())


def _as_binary(masks: Tensor) -> Tensor:
    return masks if masks.dtype == torch.bool else masks > 0.5


def with_boxes(instances: Instances) -> Instances:
    """A copy on the device of its scores, with its masks' boxes if it has no real ones.

    Mask2Former gives boxes of zeros, on the CPU.
    """
    instances = instances.to(instances.scores.device)
    masks, boxes = (instances.get_fields().get(name) for name in ("pred_masks", "pred_boxes"))
    pasted = isinstance(masks, Tensor) and masks.dim() == 3
    if pasted and (boxes is None or not boxes.tensor.any()):
        instances.pred_boxes = BitMasks(_as_binary(masks)).get_bounding_boxes().to(masks.device)
    return instances


def normalized_boxes(boxes: Tensor, size: Sequence[int]) -> Tensor:
    """(regions, 4 * any) corners from 0 to 1, from those in pixels of a (height, width) image."""
    return boxes.detach() / boxes.new_tensor([size[1], size[0]] * (boxes.shape[1] // 2))


def rescale(instances: Instances, height: int, width: int) -> Instances:
    """A copy for an image of this size in pixels, with its boxes scaled and masks pasted."""
    scaled = copy_instances(instances)
    scaled.pred_boxes = scaled.pred_boxes.clone()
    if scaled.has("pred_keypoints"):
        scaled.pred_keypoints = scaled.pred_keypoints.clone()
    if not scaled.has("pred_masks") or scaled.pred_masks.dim() == 4:
        return detector_postprocess(scaled, height, width)
    # A model that shows only its outputs has pasted its masks already.
    scaled.whole_masks = scaled.get_fields().pop("pred_masks")
    scaled = detector_postprocess(scaled, height, width)
    masks = _as_binary(scaled.get_fields().pop("whole_masks"))[:, None].to(torch.uint8)
    scaled.pred_masks = F.interpolate(masks, (height, width), mode="nearest-exact")[:, 0].bool()
    return scaled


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

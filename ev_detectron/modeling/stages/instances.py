"""Operations on detections that leave the originals unchanged, as they may be shared."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.modeling.postprocessing import detector_postprocess
from detectron2.structures import BitMasks, Instances
from torch import Tensor

from ...runtime import Stage

# Weights in fifteenths keep a bilinear sum within a byte, and never give a tie.
_STEPS = 15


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
    # A refiner, or a model that shows only its outputs, has pasted its masks already.
    scaled.whole_masks = scaled.get_fields().pop("pred_masks")
    scaled = detector_postprocess(scaled, height, width)
    masks = _as_binary(scaled.get_fields().pop("whole_masks"))
    if masks.shape[1:] == (height, width):
        scaled.pred_masks = masks
        return scaled
    # NumPy's zeros take no memory until they are written, and most of a mask never is.
    shape = len(masks), height, width
    scaled.pred_masks = (
        torch.from_numpy(np.zeros(shape, bool)) if masks.is_cpu else masks.new_zeros(shape)
    )
    for target, mask in zip(scaled.pred_masks, masks, strict=True):
        top, left, pixels = resized_mask(mask, height, width)
        target[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    return scaled


def resized_mask(mask: Tensor, height: int, width: int) -> tuple[int, int, Tensor]:
    """An (H, W) mask at another size: the top, left and booleans of a rectangle that holds it.

    The resizing is bilinear, in whole numbers. So masks that share no pixel still share none.
    """
    values, starts = _as_binary(mask).to(torch.uint8), []
    occupied = [values.amax(dim=other).nonzero()[:, 0] for other in (1, 0)]
    if not len(occupied[0]):
        return 0, 0, values[:0, :0].bool()
    values = values.T.contiguous()
    for axis in (1, 0):
        old, new = mask.shape[axis], (height, width)[axis]
        places = ((torch.arange(new, device=mask.device) + 0.5) * (old / new) - 0.5).clamp(
            0, old - 1
        )
        near = (places > occupied[axis][0] - 1) & (places < occupied[axis][-1] + 1)
        starts.append(int(near.byte().argmax()))
        lower, weights = places[near].long(), (places[near].frac() * _STEPS).round().byte()[:, None]
        above = values.index_select(0, (lower + 1).clamp(max=old - 1)).mul_(weights)
        values = values.index_select(0, lower).mul_(_STEPS - weights).add_(above)
        values = values.T.contiguous() if axis else values
    return starts[1], starts[0], values > _STEPS**2 // 2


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

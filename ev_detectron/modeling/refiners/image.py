"""An image that a refiner has encoded, and the masks that it gives to a detector's boxes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from detectron2.structures.boxes import matched_pairwise_iou
from torch import Tensor

from ..stages.instances import copy_instances, normalized_boxes, rescale
from .base import MaskRefiner
from .calibration import UNCLAIMED, calibration_features
from .labels import Candidates
from .masks import Mask, overlaps

# The longer side of the masks before they are resized to the output.
_MASK_SIDE = 1024
# A close-up costs a pass of the encoder, so only the best likely detections get one.
_CLOSE_UP_SCORE, _MOST_CLOSE_UPS = 0.5, 12
_MOST_KEPT_MASKS = 500

# Corners from 0 to 1.
Box = tuple[float, ...]


def rgb_photo(inputs: Mapping[str, Any], input_format: str) -> Tensor:
    """An input's "refiner_photo", or else its "image", which is in `input_format`."""
    if (photo := inputs.get("refiner_photo")) is None:
        photo = inputs["image"].float().round().clamp(0, 255).byte().expand(3, -1, -1)
        photo = photo.flip(0) if input_format == "BGR" else photo
    return photo.cpu()


def mask_size(inputs: Mapping[str, Any]) -> tuple[int, int]:
    """The height and width at which an input's masks are made."""
    height, width = inputs["image"].shape[-2:]
    if "height" in inputs and "width" in inputs:
        scale = min(_MASK_SIDE / max(inputs["height"], inputs["width"]), 1)
        height, width = (max(round(inputs[side] * scale), 1) for side in ("height", "width"))
    return height, width


class RefinerImage(NamedTuple):
    """The refiner's features of one image, and its answers so far, which further evidence reuses.

    Attributes:
        photo: (3, H, W) RGB bytes on the CPU.
        size: the height and width of its masks.
        masks: by box, its mask and that mask's predicted IoU.
        close_ups: by box, a sharper mask, or None if the box needs none.
    """

    refiner: MaskRefiner
    photo: Tensor
    features: list[Tensor]
    size: tuple[int, int]
    masks: dict[Box, tuple[Mask, float]]
    close_ups: dict[Box, Mask | None]

    def candidates(
        self, detected: Instances, claims: Mapping[int, int], box_weights: Mapping[int, float]
    ) -> Candidates:
        """Segment detections, which are best first.

        Args:
            claims: by class, PRESENT or COUNTED.
            box_weights: by class, how far a box moves towards its mask's, if not half way.
        """
        detected = copy_instances(detected)
        detected.get_fields().pop("pred_masks", None)
        # This also clips the boxes, and drops the empty ones.
        instances = rescale(detected, *self.size)
        detector_boxes, scores = instances.pred_boxes, instances.scores.detach().float().cpu()
        boxes = list(map(tuple, normalized_boxes(detector_boxes.tensor.cpu(), self.size).tolist()))
        segmented = self.segment(boxes)
        sharper = self._close_ups(boxes[: int((scores >= _CLOSE_UP_SCORE).sum())])
        masks = [sharper.get(box) or mask for box, (mask, _) in zip(boxes, segmented, strict=True)]
        # A close-up keeps the first estimate, so that one calibration serves photos of any size.
        predicted_ious = np.array([iou for _, iou in segmented])

        mask_boxes = Boxes(detector_boxes.tensor.new_tensor([mask.box for mask in masks]))
        box_ious = matched_pairwise_iou(detector_boxes, mask_boxes).cpu().numpy()
        classes = instances.pred_classes.cpu().numpy()
        # The errors of the two boxes are partly independent.
        weights = mask_boxes.tensor.new_tensor([box_weights.get(i, 0.5) for i in classes])[:, None]
        instances.pred_boxes = Boxes(
            detector_boxes.tensor * (1 - weights) + mask_boxes.tensor * weights
        )
        with_better = np.tril(overlaps(masks) * (classes[:, None] == classes), -1)
        features = calibration_features(
            scores.numpy(), predicted_ious, box_ious, with_better.max(axis=1, initial=0)
        )
        claimed = np.array([claims.get(index, UNCLAIMED) for index in classes.tolist()], int)
        return Candidates(instances, masks, features, claimed)

    def segment(self, boxes: Sequence[Box]) -> list[tuple[Mask, float]]:
        """Each box's mask, and that mask's predicted IoU."""
        if len(self.masks) > _MOST_KEPT_MASKS:
            # Gradient steps move the boxes, so each new piece of evidence adds to them.
            self.masks.clear()
            self.close_ups.clear()
        if new := [box for box in dict.fromkeys(boxes) if box not in self.masks]:
            segments = self.refiner.segment(self.features, torch.tensor(new))
            for box, segment in zip(new, segments, strict=True):
                self.masks[box] = Mask.from_segment(segment, box, self.size), segment.predicted_iou
        return [self.masks[box] for box in boxes]

    def _close_ups(self, boxes: Sequence[Box]) -> dict[Box, Mask]:
        found: dict[Box, Mask] = {}
        for box in boxes:
            if len(found) == _MOST_CLOSE_UPS:
                break
            if box not in self.close_ups:
                closer = self.refiner.close_up(self.photo, box)
                self.close_ups[box] = Mask.from_segment(closer, box, self.size) if closer else None
            if mask := self.close_ups[box]:
                found[box] = mask
        return found

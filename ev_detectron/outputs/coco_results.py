"""Detections as COCO result dicts."""

import math
from typing import Any

import numpy as np
import pycocotools.mask as mask_util
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.structures import Instances

from ..evidence import ClassNames
from ..modeling.stages.instances import copy_instances, rescale

# A hundred masks of a large photo would take gigabytes, so resizing goes by this many pixels.
_RESIZED_PIXELS = 50_000_000


def coco_results(
    detections: Instances, image: dict[str, Any], classes: ClassNames
) -> list[dict[str, Any]]:
    """One dict for each detection, with an XYWH box in pixels and an RLE mask.

    Args:
        detections: in the frame of the model's input. Masks are best not yet pasted.
        image: has the "image_id", "height" and "width" to give results for.
    """
    height, width = image["height"], image["width"]
    detections, chunk = copy_instances(detections.to("cpu")), max(1, len(detections))
    if detections.has("pred_masks"):
        if detections.pred_masks.dim() == 4:
            detections.box_masks = detections.get_fields().pop("pred_masks")
        else:
            chunk = max(1, _RESIZED_PIXELS // (height * width))
    results = []
    for start in range(0, len(detections), chunk):
        scaled = rescale(detections[start : start + chunk], height, width)
        found = instances_to_coco_json(scaled, image["image_id"])
        if scaled.has("box_masks"):
            pairs = zip(scaled.box_masks.numpy(), scaled.pred_boxes.tensor.tolist(), strict=True)
            for result, (mask, box) in zip(found, pairs, strict=True):
                result["segmentation"] = encode_box_mask(mask[0], box, height, width)
        results += found
    for result in results:
        result["category_id"] = classes.category_ids[result["category_id"]]
    return results


def encode_box_mask(mask: np.ndarray, box: list[float], height: int, width: int) -> dict[str, Any]:
    """The RLE of what Detectron2 would paste, with no work for the pixels outside the box."""
    left, across = _bilinear_weights(box[0], box[2], width, mask.shape[1])
    top, down = _bilinear_weights(box[1], box[3], height, mask.shape[0])
    by_column = across @ mask.T @ down.T >= 0.5
    changes = np.diff(by_column, axis=1, prepend=False, append=False)
    columns, rows = np.divmod(np.flatnonzero(changes), changes.shape[1])
    bounds, repeats = np.unique((left + columns) * height + top + rows, return_counts=True)
    # A run that ends with one column may go on in the next.
    bounds = bounds[(repeats == 1) & (bounds < height * width)]
    runs = np.diff(bounds, prepend=0, append=height * width)
    rle = mask_util.frPyObjects({"size": [height, width], "counts": runs.tolist()}, height, width)
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def _bilinear_weights(start: float, end: float, pixels: int, bins: int) -> tuple[int, np.ndarray]:
    """Along one axis: the first pixel of the box, and the (pixels, bins) weights from there on."""
    first, last = max(math.floor(start) - 1, 0), min(math.ceil(end) + 1, pixels)
    places = (np.arange(first, last) + 0.5 - start) / (end - start) * bins - 0.5
    return first, (1 - abs(places[:, None] - np.arange(bins))).clip(min=0).astype(np.float32)


def encode_mask(mask: np.ndarray) -> dict[str, Any]:
    """The RLE of an (H, W) boolean mask, fit for JSON."""
    rle = mask_util.encode(np.asfortranarray(mask).view(np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}

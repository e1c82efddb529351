"""Detections as COCO result dicts."""

import copy
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pycocotools.mask as mask_util
import torch
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.structures import Instances
from torch import Tensor

from ..evidence import ClassNames
from ..modeling.stages.instances import copy_instances, rescale, resized_mask


def coco_results(
    detections: Instances,
    image: dict[str, Any],
    classes: ClassNames,
    *,
    mask_size: Sequence[int] | None = None,
) -> list[dict[str, Any]]:
    """One dict for each detection, with an XYWH box in pixels and an RLE mask.

    Args:
        detections: in a frame of any size, with masks that are pasted or not.
        image: has the "image_id", "height" and "width" to give results for.
        mask_size: another height and width for the masks. If it is empty, they are left out.
    """
    height, width = image["height"], image["width"]
    detections = copy_instances(detections.to("cpu"))
    # A hundred whole masks of a large photo would take gigabytes.
    masks = detections.get_fields().pop("pred_masks", None)
    detections.source_rows = torch.arange(len(detections))
    scaled = rescale(detections, height, width)
    results = instances_to_coco_json(scaled, image["image_id"])
    size = (height, width) if mask_size is None else mask_size
    if masks is not None and size:
        scaled.pred_boxes.scale(size[1] / width, size[0] / height)
        rows = zip(scaled.source_rows.tolist(), scaled.pred_boxes.tensor.tolist(), strict=True)
        for result, (row, box) in zip(results, rows, strict=True):
            result["segmentation"] = _encode_at_size(masks[row].detach(), box, *size)
    for result in results:
        result["category_id"] = classes.category_ids[result["category_id"]]
    return results


def _encode_at_size(mask: Tensor, box: list[float], height: int, width: int) -> dict[str, Any]:
    """The RLE of what `rescale` would paste, with no work for the pixels far from the object."""
    if mask.dim() == 2:
        bits = np.packbits((mask if mask.dtype == torch.bool else mask > 0.5).numpy()).tobytes()
        return copy.deepcopy(_encode_pasted(bits, tuple(mask.shape), height, width))
    left, across = _bilinear_weights(box[0], box[2], width, mask.shape[2])
    top, down = _bilinear_weights(box[1], box[3], height, mask.shape[1])
    return _encode_part(across @ mask[0].numpy().T @ down.T >= 0.5, left, top, height, width)


# Evidence leaves most of an image's masks as they were.
@lru_cache(256)
def _encode_pasted(bits: bytes, shape: tuple[int, int], height: int, width: int) -> dict[str, Any]:
    mask = np.unpackbits(np.frombuffer(bits, np.uint8), count=math.prod(shape)).reshape(shape)
    left, top, pixels = resized_mask(torch.from_numpy(mask.view(bool)).T, width, height)
    return _encode_part(pixels.numpy(), left, top, height, width)


def _encode_part(
    by_column: np.ndarray, left: int, top: int, height: int, width: int
) -> dict[str, Any]:
    """The RLE of a mask that has no pixels but these (columns, rows) booleans."""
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

"""Detections as COCO result dicts."""

from typing import Any

from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.structures import Instances

from ...evidence import ClassNames
from ...modeling.instances import rescale

# A hundred masks of a large photo would take gigabytes, so pasting goes by this many pixels.
_PASTED_PIXELS = 50_000_000


def coco_results(
    detections: Instances, image: dict[str, Any], classes: ClassNames
) -> list[dict[str, Any]]:
    """
    Args:
        detections: in the frame of the model's input, with masks not yet pasted.
        image: has the "image_id", "height" and "width" to give results for.
    """
    height, width = image["height"], image["width"]
    chunk = max(1, _PASTED_PIXELS // (height * width))
    results = []
    for start in range(0, len(detections), chunk):
        pasted = rescale(detections[start : start + chunk], height, width)
        results += instances_to_coco_json(pasted.to("cpu"), image["image_id"])
    for result in results:
        result["category_id"] = classes.category_ids[result["category_id"]]
    return results

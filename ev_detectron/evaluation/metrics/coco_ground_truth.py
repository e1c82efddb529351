"""An evaluation set's objects in COCO's format."""

from typing import TYPE_CHECKING, Any

import pycocotools.mask as mask_util
from detectron2.structures import BoxMode

from ...data.files.coco.geometry import as_rle
from ...data.files.images import read_image

if TYPE_CHECKING:
    from ..evaluation_set import EvaluationSet


def ground_truth(data: "EvaluationSet") -> dict[str, Any]:
    """A COCO data set dict made from the records, so that it can never be out of date."""
    images = []
    annotations: list[dict[str, Any]] = []
    for record in data.labelled:
        if "height" in record and "width" in record:
            height, width = record["height"], record["width"]
        else:
            height, width = read_image(record["file_name"], "L").shape[:2]
        images.append({"id": record["image_id"], "height": int(height), "width": int(width)})
        for annotation in record["annotations"]:
            annotations.append(
                {
                    # From 1: pycocotools takes a match with id 0 for no match.
                    "id": len(annotations) + 1,
                    "image_id": record["image_id"],
                    "category_id": data.classes.category_ids[annotation["category_id"]],
                    **geometry(annotation, height, width),
                }
            )
    names = zip(data.classes.category_ids, data.classes.names, strict=True)
    categories = [{"id": category_id, "name": name} for category_id, name in names]
    return {"info": {}, "images": images, "categories": categories, "annotations": annotations}


def geometry(annotation: dict[str, Any], height: int, width: int) -> dict[str, Any]:
    """A record's object as COCO's "bbox", "area", "iscrowd" and, in RLE, "segmentation"."""
    box = [float(side) for side in annotation["bbox"]]
    box = BoxMode.convert(box, annotation["bbox_mode"], BoxMode.XYWH_ABS)
    fields = {"bbox": box, "area": box[2] * box[3], "iscrowd": int(annotation.get("iscrowd", 0))}
    shape = annotation.get("segmentation")
    if shape is None and fields["iscrowd"]:
        # A crowd only excuses the detections on it, and its box serves for that.
        left, top, right, bottom = box[0], box[1], box[0] + box[2], box[1] + box[3]
        shape = [[left, top, right, top, right, bottom, left, bottom]]
    if shape is not None:
        shape = as_rle(shape, height, width)
        counts = shape["counts"] if isinstance(shape["counts"], str) else shape["counts"].decode()
        fields["segmentation"] = {"size": list(shape["size"]), "counts": counts}
        fields["area"] = float(mask_util.area(shape))
    fields["area"] = float(annotation.get("area") or fields["area"])
    return fields

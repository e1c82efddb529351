"""The images that a model is scored on, with their evidence and ground truth."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pycocotools.mask as mask_util
from detectron2.config import CfgNode
from detectron2.structures import BoxMode

from ..conditioning import ConditionedModel
from ..data import build_test_loader, dataset_classes, load_test_records
from ..data.images import read_image
from ..errors import InputError
from ..modeling import EvidenceModel


def check_classes(model: EvidenceModel, dataset_name: str) -> None:
    """Labels in another order than the model's would train or score in silence."""
    classes = dataset_classes(dataset_name)
    if not (names := classes.names):
        return
    if not model.classes:
        model.set_classes(classes, f"The data set '{dataset_name}'")
    if not model.classes.matches(names):
        raise InputError(
            f"The data set '{dataset_name}' has {len(names)} classes ({', '.join(names[:4])}...), "
            f"and the model has {len(model.classes)} ({', '.join(model.classes.names[:4])}...). "
            "They must be the same, in the same order. "
            "If only the spelling differs, set EVIDENCE.CLASS_NAMES to the data set's names."
        )


class EvaluationSet:
    """A registered data set as `EVIDENCE.TEST` presents it, without the model's training images."""

    def __init__(
        self, cfg: CfgNode, name: str, model: EvidenceModel, also_trained_on: Collection[str] = ()
    ) -> None:
        self.name = name
        self.oracle_tags: bool = cfg.EVIDENCE.TEST.ORACLE_TAGS
        trained_on = [*model.provenance.get("training_images", []), *also_trained_on]
        self.records, self.left_out = load_test_records(cfg, name, trained_on)
        check_classes(model, name)
        if len({record["image_id"] for record in self.records}) < len(self.records):
            raise InputError(f"Images of the data set '{name}' share an image_id.")
        self.classes = dataset_classes(name) or model.classes
        self._cfg = cfg

    @property
    def description(self) -> str:
        captions = max(len(record["evidence"].captions) for record in self.records)
        tagged = any(r["evidence"].to_dict().keys() - {"captions", "extra"} for r in self.records)
        kinds = {
            f"{captions} caption{'s' * (captions > 1)}": captions,
            "oracle tags" if self.oracle_tags else "tags": tagged,
            "extra evidence": any(record["evidence"].extra for record in self.records),
        }
        evidence = " and ".join(kind for kind, used in kinds.items() if used) or "no evidence"
        note = f", {self.left_out} training images left out" if self.left_out else ""
        return f"{self.name} ({len(self.records)} images{note}), with {evidence}"

    def check(self, conditioned: ConditionedModel) -> None:
        """Refuse bad evidence now, not hours into the run."""
        for record in self.records:
            try:
                conditioned.check(record["evidence"])
            except InputError as error:
                raise InputError(
                    f"Data set '{self.name}', {record['file_name']}: {error}"
                ) from None

    def batches(self) -> Iterable[list[dict[str, Any]]]:
        return build_test_loader(self._cfg, self.records)

    @property
    def labelled(self) -> list[dict[str, Any]]:
        """The records that can be scored."""
        return [record for record in self.records if "annotations" in record]

    @property
    def has_masks(self) -> bool:
        return all("segmentation" in a for record in self.labelled for a in record["annotations"])

    def ground_truth(self) -> dict[str, Any]:
        """A COCO data set dict made from the records, so that it can never be out of date."""
        images = []
        annotations: list[dict[str, Any]] = []
        for record in self.labelled:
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
                        "category_id": self.classes.category_ids[annotation["category_id"]],
                        **_geometry(annotation, height, width),
                    }
                )
        names = zip(self.classes.category_ids, self.classes.names, strict=True)
        categories = [{"id": category_id, "name": name} for category_id, name in names]
        return {"info": {}, "images": images, "categories": categories, "annotations": annotations}


def _geometry(annotation: dict[str, Any], height: int, width: int) -> dict[str, Any]:
    box = [float(side) for side in annotation["bbox"]]
    box = BoxMode.convert(box, annotation["bbox_mode"], BoxMode.XYWH_ABS)
    geometry = {"bbox": box, "area": box[2] * box[3], "iscrowd": int(annotation.get("iscrowd", 0))}
    if (shape := annotation.get("segmentation")) is not None:
        if isinstance(shape, np.ndarray):
            shape = mask_util.encode(np.asfortranarray(shape, dtype=np.uint8))
        elif isinstance(shape, list):
            shape = mask_util.merge(mask_util.frPyObjects([list(p) for p in shape], height, width))
        elif isinstance(shape["counts"], list):
            shape = mask_util.frPyObjects(shape, height, width)
        counts = shape["counts"] if isinstance(shape["counts"], str) else shape["counts"].decode()
        geometry["segmentation"] = {"size": list(shape["size"]), "counts": counts}
        geometry["area"] = float(mask_util.area(shape))
    geometry["area"] = float(annotation.get("area", geometry["area"]))
    return geometry

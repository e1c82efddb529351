"""From records to model inputs."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper, detection_utils
from detectron2.data import transforms as T

from ..evidence import ClassNames, Evidence
from .coco import Record
from .images import read_image


def _read(record: Record, image_format: str) -> np.ndarray:
    size = (record["width"], record["height"]) if "width" in record and "height" in record else None
    return read_image(record["file_name"], image_format, size)


def _tensor(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(image.transpose(2, 0, 1).copy())


class TestMapper:
    """Passes on the image, its identity and its evidence. No ground truth reaches the model."""

    __test__ = False

    def __init__(self, cfg: CfgNode) -> None:
        self.image_format = cfg.INPUT.FORMAT
        self.resize = T.AugmentationList(detection_utils.build_augmentation(cfg, is_train=False))

    def __call__(self, record: Record) -> dict[str, Any]:
        return {
            **self.from_array(_read(record, self.image_format)),
            "file_name": record["file_name"],
            "image_id": record.get("image_id"),
            "evidence": Evidence.parse(record.get("evidence")),
        }

    def from_array(self, image: np.ndarray) -> dict[str, Any]:
        resized = T.AugInput(image)
        self.resize(resized)
        return {"image": _tensor(resized.image), "height": image.shape[0], "width": image.shape[1]}


class TrainMapper:
    """Detectron2's training mapper, with evidence that is true of the augmented image."""

    def __init__(self, cfg: CfgNode, classes: ClassNames) -> None:
        self._stock = DatasetMapper(cfg, is_train=True)
        self._stock_for_bitmasks = DatasetMapper(cfg, is_train=True, instance_mask_format="bitmask")
        self._without_crop = T.AugmentationList(
            detection_utils.build_augmentation(cfg, is_train=True)
        )
        self._classes = classes
        self._num_captions = cfg.EVIDENCE.TRAIN.NUM_CAPTIONS

    def __call__(self, record: Record) -> dict[str, Any]:
        evidence = Evidence.parse(record.get("evidence"))
        drawn = np.random.permutation(len(evidence.captions))[: self._num_captions]
        evidence = replace(evidence, captions=[evidence.captions[index] for index in drawn])

        image = T.AugInput(_read(record, self._stock.image_format))
        # Without boxes there is no telling which tags a crop would leave true.
        labelled = "annotations" in record
        transforms = (self._stock.augmentations if labelled else self._without_crop)(image)
        inputs = {"file_name": record["file_name"], "image": _tensor(image.image)}
        if labelled:
            inputs["annotations"] = copy.deepcopy(record["annotations"])
            shapes = (
                a.get("segmentation", []) for a in record["annotations"] if not a.get("iscrowd")
            )
            polygons = all(isinstance(shape, list) for shape in shapes)
            stock = self._stock if polygons else self._stock_for_bitmasks
            stock._transform_annotations(inputs, transforms, image.image.shape[:2])
            visible = set(inputs["instances"].gt_classes.tolist())
            evidence = self._with_tags_of(visible, record["annotations"], evidence)
        return {**inputs, "evidence": evidence}

    def _with_tags_of(
        self, visible: set[int], annotations: list[dict], given: Evidence
    ) -> Evidence:
        boxed = {a["category_id"] for a in annotations if not a.get("iscrowd")}
        crowds = {a["category_id"] for a in annotations if a.get("iscrowd")}
        # Crowds and tagged classes without a box may or may not have survived a crop.
        unknown = crowds | (self._classes.resolve(given).present - boxed)
        absent = set(range(len(self._classes))) - visible - unknown
        names = self._classes.names
        return replace(
            given,
            tags=[names[index] for index in sorted(visible)],
            absent_tags=[names[index] for index in sorted(absent)],
            tags_exhaustive=False,
            counts={},
        )

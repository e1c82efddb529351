"""From records to model inputs."""

import copy
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper, detection_utils
from detectron2.data import transforms as T
from PIL import Image

from ..config import READY_WEIGHTS, masks_source
from ..errors import InputError
from ..evidence import ClassNames, Evidence
from .domain_labels import DomainLabels, TrackedInput
from .files.coco import Record
from .files.images import read_image
from .files.label_files import labels_of
from .objects import single_objects
from .record_evidence import with_gathered_evidence
from .restoration import restored

# The longer side of the photo that a mask refiner takes its close-ups from.
_REFINER_SIDE = 2048


def _read(record: Record, image_format: str) -> np.ndarray:
    size = (record["width"], record["height"]) if "width" in record and "height" in record else None
    image = read_image(record["file_name"], image_format, size)
    return cv2.GaussianBlur(image, (0, 0), record["blur"]) if record.get("blur") else image


def _tensor(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(image.transpose(2, 0, 1).copy())


def refiner_photo(image: Image.Image) -> torch.Tensor:
    """An RGB image as (3, h, w) bytes, shrunk if it is larger than a refiner can use."""
    return _tensor(np.asarray(_shrunk(image)))


def _shrunk(image: Image.Image) -> Image.Image:
    scale = min(_REFINER_SIDE / max(image.size), 1)
    width, height = (max(round(side * scale), 1) for side in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR)


class TestMapper:
    """Passes on the image, its identity and its evidence. No ground truth reaches the model.

    For a mask refiner it adds the `refiner_photo`, which may be sharper than the model's "image".
    """

    __test__ = False

    def __init__(self, cfg: CfgNode) -> None:
        self.image_format = cfg.INPUT.FORMAT
        self._resize = detection_utils.build_augmentation(cfg, is_train=False)[0]
        self._refines = masks_source(cfg, cfg.MODEL.WEIGHTS.startswith(READY_WEIGHTS)) != "model"
        # The layers that `learn` adds read that photo too.
        self._refines |= "EVIDENCE" in cfg and bool(
            cfg.EVIDENCE.LEARNED.OLD_CLASSES or cfg.MODEL.PATCHES.HEADS
        )
        options = cfg.EVIDENCE.PHOTOS if "EVIDENCE" in cfg else {}
        self._restores = options.get("RESTORE", False)
        self._most_enlargement = options.get("MAX_ENLARGEMENT") or math.inf

    def __call__(self, record: Record) -> dict[str, Any]:
        return {
            **self.from_array(_read(record, self.image_format)),
            "file_name": record["file_name"],
            "image_id": record.get("image_id"),
            "evidence": with_gathered_evidence(record)["evidence"],
        }

    def from_array(self, image: np.ndarray) -> dict[str, Any]:
        """Resize an (H, W, C) array in `image_format` to an input whose "image" is (C, h, w)."""
        if self._restores:
            return self.from_pillow(self._as_pillow(image))
        height, width = image.shape[:2]
        resized = self._resizing(height, width).apply_image(image)
        inputs = {"image": _tensor(resized), "height": height, "width": width}
        if self._refines:
            inputs["refiner_photo"] = refiner_photo(self._as_pillow(image))
        return inputs

    def from_pillow(self, image: Image.Image) -> dict[str, Any]:
        """As `from_array` for an RGB Pillow image, which is resized first to save memory."""
        resize, size = self._resizing(image.height, image.width), image.size
        small = image = self.prepared(image)
        if isinstance(resize, T.ResizeTransform):
            small = image.resize((resize.new_w, resize.new_h), resize.interp)
        pixels = detection_utils.convert_PIL_to_numpy(small, self.image_format)
        inputs = {"image": _tensor(pixels), "height": size[1], "width": size[0]}
        return {**inputs, "refiner_photo": refiner_photo(image)} if self._refines else inputs

    def prepared(self, image: Image.Image) -> Image.Image:
        """An RGB image as `EVIDENCE.PHOTOS.RESTORE` has it. A large one may come back smaller."""
        return restored(_shrunk(image)) if self._restores else image

    def _as_pillow(self, image: np.ndarray) -> Image.Image:
        rgb = detection_utils.convert_image_to_rgb(image, self.image_format)
        return Image.fromarray(rgb.astype(np.uint8, copy=False))

    def _resizing(self, height: int, width: int) -> T.Transform:
        resize = self._resize.get_transform(np.empty((height, width, 0)))
        if isinstance(resize, T.ResizeTransform):
            if (most := self._most_enlargement) < resize.new_h / height:
                resize.new_h, resize.new_w = round(most * height), round(most * width)
            # A very thin image would be resized to no rows or no columns.
            resize.new_h, resize.new_w = max(resize.new_h, 1), max(resize.new_w, 1)
        return resize


class BaseTrainMapper:
    """Augments an image, and gives it labels and evidence that are true of the result."""

    def __init__(self, cfg: CfgNode, classes: ClassNames, domains: Sequence[str] = ()) -> None:
        """Build the config's augmentation.

        Args:
            domains: the output's "domains" gets labels for these, or labels to derive them from.
        """
        self._classes = classes
        self._domain_labels = DomainLabels(cfg, domains, len(classes)) if domains else None
        self._image_format = cfg.INPUT.FORMAT
        self._num_captions = cfg.EVIDENCE.TRAIN.NUM_CAPTIONS
        # Images without boxes or label maps are not cropped, as that could falsify their evidence.
        self._without_crop = T.AugmentationList(
            detection_utils.build_augmentation(cfg, is_train=True)
        )

    def __call__(self, record: Record) -> dict[str, Any]:
        evidence = with_gathered_evidence(record)["evidence"]
        # Augmentation moves the objects, so only their classes still hold.
        shown = [entry["class"] for entry in evidence.objects if "class" in entry]
        evidence = replace(evidence, tags=[*evidence.tags, *shown], objects=[], absent_objects=[])
        evidence = replace(evidence, captions=self._sample_captions(evidence.captions))
        image = TrackedInput(_read(record, self._image_format))
        labels = self.augment(image, record, evidence)
        if self._domain_labels:
            labels["domains"] = self._domain_labels(record, image, labels)
        inputs = {"file_name": record["file_name"], "image": _tensor(image.image)}
        return {**inputs, "evidence": evidence, **labels}

    def augment(self, image: T.AugInput, record: Record, evidence: Evidence) -> dict[str, Any]:
        """Augment `image` in place. Return its labels, and new "evidence" if they give tags."""
        self._without_crop(image)
        return {}

    def _sample_captions(self, captions: Sequence[str]) -> list[str]:
        drawn = np.random.permutation(len(captions))[: self._num_captions]
        return [captions[index] for index in drawn]

    def _with_tags(
        self, given: Evidence, visible: set[int], labelled: set[int], unsure: Collection[int] = ()
    ) -> Evidence:
        """Replace the tags with those that are true of the augmented image.

        Args:
            visible, labelled: the classes with labels after and before the augmentation.
        """
        # A tagged class without a label may or may not have survived a crop.
        unknown = {*unsure, *self._classes.resolve(given).present - labelled}
        background, names = self._classes.background, self._classes.names
        absent = set(range(len(names))) - visible - unknown - background
        return replace(
            given,
            tags=[names[index] for index in sorted(visible - background)],
            absent_tags=[names[index] for index in sorted(absent)],
            tags_exhaustive=False,
            counts={},
        )


class InstanceTrainMapper(BaseTrainMapper):
    """Adds "instances", as Detectron2's mapper does."""

    def __init__(self, cfg: CfgNode, classes: ClassNames, domains: Sequence[str] = ()) -> None:
        super().__init__(cfg, classes, domains)
        self._stock = DatasetMapper(cfg, is_train=True)
        self._stock_for_bitmasks = DatasetMapper(cfg, is_train=True, instance_mask_format="bitmask")

    def augment(self, image: T.AugInput, record: Record, evidence: Evidence) -> dict[str, Any]:
        if "annotations" not in record:
            return super().augment(image, record, evidence)
        objects = single_objects(record)
        polygons = all(isinstance(obj.get("segmentation", []), list) for obj in objects)
        stock = self._stock if polygons else self._stock_for_bitmasks
        labels = {"annotations": copy.deepcopy(record["annotations"])}
        transforms = stock.augmentations(image)
        stock._transform_annotations(labels, transforms, image.image.shape[:2])

        visible = set(labels["instances"].gt_classes.tolist())
        boxed = {obj["category_id"] for obj in objects}
        # Detectron2 drops crowds, so nothing says whether a crop kept them.
        crowds = {obj["category_id"] for obj in record["annotations"] if obj.get("iscrowd")}
        return {**labels, "evidence": self._with_tags(evidence, visible, boxed, crowds)}


class SemSegTrainMapper(BaseTrainMapper):
    """Adds "sem_seg", with DeepLab's augmentation: resize, crop, flip."""

    def __init__(self, cfg: CfgNode, classes: ClassNames, domains: Sequence[str] = ()) -> None:
        super().__init__(cfg, classes, domains)
        self._ignore_value = cfg.MODEL.SEM_SEG_HEAD.IGNORE_VALUE
        if 0 <= self._ignore_value < len(classes):
            raise InputError("MODEL.SEM_SEG_HEAD.IGNORE_VALUE must not be the index of a class.")
        resize, *flip = self._without_crop.augs
        options, crop = cfg.INPUT.CROP, []
        if options.ENABLED:
            max_area, void = options.SINGLE_CATEGORY_MAX_AREA, len(classes)
            crop = [T.RandomCrop_CategoryAreaConstraint(options.TYPE, options.SIZE, max_area, void)]
        self._with_crop = T.AugmentationList([resize, *crop, *flip])
        self._crops_domains = T.AugmentationList([resize, *[c.crop_aug for c in crop], *flip])

    def augment(self, image: T.AugInput, record: Record, evidence: Evidence) -> dict[str, Any]:
        if "sem_seg_file_name" not in record:
            if not self._domain_labels or evidence:
                return super().augment(image, record, evidence)
            self._crops_domains(image)
            return {}
        void = len(self._classes)
        labels = labels_of(record, void)
        # Detectron2 resizes these two types only.
        image.sem_seg = labels.astype(np.uint8 if void < 256 else np.float32)
        self._with_crop(image)
        indices = torch.from_numpy(image.sem_seg.astype(np.int64))
        visible = set(indices.flatten().bincount()[:void].nonzero().flatten().tolist())
        return {
            "sem_seg": indices.masked_fill_(indices == void, self._ignore_value),
            "evidence": self._with_tags(evidence, visible, record["sem_seg_classes"]),
        }


class CaptionTrainMapper(BaseTrainMapper):
    """Adds "captions" to learn from. Tags come from the objects, and nothing is cropped."""

    def augment(self, image: T.AugInput, record: Record, evidence: Evidence) -> dict[str, Any]:
        super().augment(image, record, evidence)
        if "annotations" in record:
            present = {annotation["category_id"] for annotation in record["annotations"]}
            evidence = self._with_tags(evidence, present, present)
        return {
            "captions": self._sample_captions(record.get("references", [])),
            "evidence": evidence,
        }

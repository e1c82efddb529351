"""How records hold the ground truth of each primary task."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog

from ..errors import InputError
from ..evidence import ClassNames
from .class_matching import without_classes
from .datasets.register import set_thing_classes
from .files.coco import Record
from .files.images import image_size
from .files.label_files import labels_of
from .mapper import BaseTrainMapper, CaptionTrainMapper, InstanceTrainMapper, SemSegTrainMapper
from .objects import check_crowds, check_masks, drop_empty_objects, single_objects


class Labels:
    """How records hold one task's ground truth.

    Attributes:
        key: the entry of a record that has this task's label.
        mapper: the class that maps training records.
        count_key: the config key for the number of classes.
        are_objects, are_label_maps: whether the labels are instances, or semantic label maps.
        are_domains: whether they are read by domain, so that `key` alone says nothing.
    """

    key: str
    count_key: str
    mapper: type[BaseTrainMapper]
    are_objects = are_label_maps = are_domains = False

    def classes(self, name: str) -> ClassNames:
        """A data set's classes. Empty if it names none, or reads them only when it loads."""
        metadata = MetadataCatalog.get(name)
        id_map = metadata.get("thing_dataset_id_to_contiguous_id", {})
        return ClassNames(metadata.get("thing_classes", []), sorted(id_map, key=id_map.get))

    def prepare(self, records: list[Record], name: str, num_classes: int) -> None:
        """Check and complete a data set's records, in place."""
        classes = self.classes(name)
        placeholders = MetadataCatalog.get(name).get("placeholder_classes")
        # A model that has room for every category keeps Detectron2's numbering.
        if placeholders and num_classes not in (0, len(classes)):
            set_thing_classes(name, without_classes(records, classes, placeholders))

    def prepare_for_training(self, data_sets: Sequence[list[Record]], cfg: CfgNode) -> None:
        """Check and complete the records of all the training sets, in place."""

    def present(self, record: Record) -> set[int] | None:
        """The classes that the ground truth shows, or None if it does not tell."""
        if "annotations" not in record:
            return None
        return {annotation["category_id"] for annotation in record["annotations"]}


class InstanceLabels(Labels):
    """Boxes and masks, in Detectron2's "annotations"."""

    key = "annotations"
    count_key = "MODEL.ROI_HEADS.NUM_CLASSES"
    mapper = InstanceTrainMapper
    are_objects = True

    def prepare(self, records: list[Record], name: str, num_classes: int) -> None:
        super().prepare(records, name, num_classes)
        class_names, metadata = self.classes(name).names, MetadataCatalog.get(name)
        drop_empty_objects(records, class_names, name)
        if metadata.get("crowds") != "ignore" and not metadata.get("public"):
            check_crowds(records, class_names, name)

    def prepare_for_training(self, data_sets: Sequence[list[Record]], cfg: CfgNode) -> None:
        if cfg.MODEL.MASK_ON:
            check_masks(data_sets)
        for record in (record for records in data_sets for record in records):
            if not single_objects(record) and cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
                # Stock Detectron2 drops the image. Only the detector need skip it.
                record.pop("annotations", None)


class PixelLabels(Labels):
    """A label map for semantic segmentation."""

    key = "sem_seg_file_name"
    count_key = "MODEL.SEM_SEG_HEAD.NUM_CLASSES"
    mapper = SemSegTrainMapper
    are_label_maps = True

    def classes(self, name: str) -> ClassNames:
        return ClassNames(MetadataCatalog.get(name).get("stuff_classes", []))

    def prepare(self, records: list[Record], name: str, num_classes: int) -> None:
        """Reads every label map, so that a bad one stops a run at its start."""
        metadata = MetadataCatalog.get(name)
        ignore_label = metadata.get("ignore_label", 255)
        num_classes = len(self.classes(name)) or num_classes
        seen: set[int] = set()
        for record in (record for record in records if PixelLabels.key in record):
            record.update(ignore_label=ignore_label, first_label=metadata.get("first_label", 0))
            if colours := metadata.get("label_colours"):
                record["label_colours"] = colours
            labels = labels_of(record, num_classes)
            values = set(np.bincount(labels.ravel()).nonzero()[0].tolist())
            record["height"], record["width"] = labels.shape
            record["sem_seg_classes"] = values - {num_classes}
            seen |= values
        if num_classes == 2 and seen == {0, num_classes}:
            raise InputError(
                f"The label maps of '{name}' hold only 0 and {ignore_label}, which means void. "
                "Save the second class as 1."
            )

    def present(self, record: Record) -> set[int] | None:
        return record.get("sem_seg_classes")


class DenseLabels(PixelLabels):
    """Per-pixel labels by domain, such as depth, and perhaps a label map."""

    key = "domain_files"
    count_key = "MODEL.DENSE.NUM_CLASSES"
    are_label_maps, are_domains = False, True

    def prepare(self, records: list[Record], name: str, num_classes: int) -> None:
        for record in records:
            # Some domains follow from the image alone, so every record has labels.
            record.setdefault(self.key, {})
            if not num_classes:
                record.pop(PixelLabels.key, None)
            if MetadataCatalog.get(name).get("public"):
                record["width"], record["height"] = image_size(record["file_name"])
        super().prepare(records, name, num_classes)


class CaptionLabels(Labels):
    """Reference captions. Classes and tags come from the objects, if there are any."""

    key = "references"
    count_key = "MODEL.CAPTIONER.NUM_CLASSES"
    mapper = CaptionTrainMapper

    def prepare(self, records: list[Record], name: str, num_classes: int) -> None:
        """Move the captions out of the evidence, as a captioner is scored on them."""
        super().prepare(records, name, num_classes)
        for record in records:
            if captions := record["evidence"].captions:
                record[self.key] = captions
                record["evidence"] = replace(record["evidence"], captions=[])

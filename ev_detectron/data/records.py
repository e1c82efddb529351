"""A data set's records, checked and made ready for training or for evaluation."""

import logging
import os
from collections.abc import Collection
from dataclasses import replace

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils.file_io import PathManager

from ..errors import InputError
from ..evidence import ClassNames, Evidence
from .coco import Record
from .register import check_registered

logger = logging.getLogger(__name__)


def dataset_classes(name: str) -> ClassNames:
    """Empty where the data set names no classes, or has yet to load and learn them."""
    metadata = MetadataCatalog.get(name)
    id_map = metadata.get("thing_dataset_id_to_contiguous_id", {})
    return ClassNames(metadata.get("thing_classes", []), sorted(id_map, key=id_map.get))


def load_records(name: str) -> list[Record]:
    """Copies of the records, with `evidence` as an `Evidence`. Every image must exist."""
    check_registered(name)
    try:
        records = [dict(record) for record in DatasetCatalog.get(name)]
    except FileNotFoundError as error:
        raise InputError(
            f"The data set '{name}' needs {error.filename}, which does not exist. "
            "DETECTRON2_DATASETS sets the folder of the built-in data sets."
        ) from None
    if not records:
        raise InputError(f"The data set '{name}' has no images.")
    if missing := [r["file_name"] for r in records if not PathManager.isfile(r["file_name"])]:
        raise InputError(f"{len(missing)} images of '{name}' do not exist, such as {missing[0]}.")

    classes = dataset_classes(name)
    for index, record in enumerate(records):
        record.setdefault("image_id", index)
        try:
            record["evidence"] = Evidence.parse(record.get("evidence"))
            if classes:
                classes.resolve(record["evidence"])
        except InputError as error:
            raise InputError(f"Data set '{name}', {record['file_name']}: {error}") from None
    return records


def image_key(record: Record) -> str:
    """Identifies an image of a public data set, wherever its file is kept."""
    return f"{os.path.basename(record['file_name'])} {record.get('width')}x{record.get('height')}"


def load_training_records(cfg: CfgNode) -> tuple[list[Record], list[str]]:
    """The records of `DATASETS.TRAIN` that have a label, and the keys of the public ones."""
    if not cfg.DATASETS.TRAIN:
        raise InputError("DATASETS.TRAIN names no data set.")
    records, public = [], []
    for name in cfg.DATASETS.TRAIN:
        for record in load_records(name):
            objects = [a for a in record.get("annotations", []) if not a.get("iscrowd")]
            if cfg.MODEL.MASK_ON and not all("segmentation" in one for one in objects):
                raise InputError(
                    f"Data set '{name}', {record['file_name']}: an object has no segmentation. "
                    "To train on boxes alone, set MODEL.MASK_ON False."
                )
            if not objects and cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
                # Stock Detectron2 drops the image. Only the detector need skip it.
                record.pop("annotations", None)
            if "annotations" in record or (record["evidence"] and cfg.EVIDENCE.HEADS):
                records.append(record)
                if MetadataCatalog.get(name).get("public"):
                    public.append(image_key(record))
    if not records:
        raise InputError(f"No image of {list(cfg.DATASETS.TRAIN)} has a label to train on.")
    return records, public


def load_test_records(
    cfg: CfgNode, name: str, training_images: Collection[str] = ()
) -> tuple[list[Record], int]:
    """The records with the evidence that `EVIDENCE.TEST` asks for, and how many were left out."""
    options = cfg.EVIDENCE.TEST
    if options.NUM_CAPTIONS < 0:
        raise InputError("EVIDENCE.TEST.NUM_CAPTIONS must be 0 or more.")
    everything = load_records(name)
    seen = set(training_images) if options.SKIP_TRAINING_IMAGES else set()
    records = [record for record in everything if image_key(record) not in seen]
    if not records:
        raise InputError(
            f"The weights were trained on every image of '{name}'. To score it all the same, "
            "set EVIDENCE.TEST.SKIP_TRAINING_IMAGES False."
        )
    if left_out := len(everything) - len(records):
        logger.warning(f"Left out {left_out} images of '{name}' that the weights were trained on.")

    class_names = dataset_classes(name).names
    for record in records:
        evidence = record["evidence"]
        evidence = replace(evidence, captions=evidence.captions[: options.NUM_CAPTIONS])
        if options.ORACLE_TAGS and "annotations" in record:
            present = sorted({annotation["category_id"] for annotation in record["annotations"]})
            tags = [class_names[index] for index in present]
            evidence = replace(evidence, tags=tags, absent_tags=[], counts={}, tags_exhaustive=True)
        record["evidence"] = evidence
    return records, left_out

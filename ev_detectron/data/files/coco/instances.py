"""A COCO instances file, as Detectron2's records."""

import logging
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from detectron2.data.datasets import load_coco_json
from detectron2.structures import BoxMode

from ....errors import InputError
from ...objects import confident_objects
from ..image_paths import upright_size
from .categories import Categories
from .evidence import Record, add_image_evidence
from .geometry import read_geometry
from .image_entries import read_images
from .label_studio import is_from_label_studio, turn_upright
from .values import Entry, as_flag, as_id, entries, read_json, reading

logger = logging.getLogger(__name__)


class InstancesFile(NamedTuple):
    """A file's classes, and a record for each of its images in the order of their ids."""

    categories: Categories
    records: list[Record]


def load_instances(path: str, image_root: str, dataset_name: str) -> list[Record]:
    """Detectron2's records for one of COCO's own files, which need no mending."""
    with reading(path, "instances"):
        # COCO's AP by object size needs the area.
        return load_coco_json(path, image_root, dataset_name, ["area"])


def read_instances(
    path: str, image_root: str, *, min_score: float | None = None, crowds: str = ""
) -> InstancesFile:
    """Read a user's file. What it leaves out is worked out, and what cannot be is named.

    An image is opened only if the file lacks its size, or is Label Studio's. Each object has a
    "bbox", "area", "iscrowd" and class index, and the file's id for it as "source_id".

    Args:
        min_score, crowds: as for `register_coco_evidence`.
    """
    with reading(path, "instances"):
        data = read_json(path)
        for key in ("images", "categories"):
            if not data.get(key):
                raise KeyError(key)
        images = read_images(data, image_root)
        # VIA repeats a region for each of its attributes.
        annotations = [annotation for annotation, _ in groupby(entries(data, "annotations"))]
        used = {as_id(annotation.get("category_id")) for annotation in annotations}
        categories = Categories(entries(data, "categories"), used, path)
        for record, _ in images.values():
            record["annotations"] = []
            if "width" not in record:
                record["width"], record["height"] = upright_size(record["file_name"])

        strays, with_bad_polygons = [], []
        for annotation in confident_objects(annotations, min_score):
            if (image_id := as_id(annotation.get("image_id"))) not in images:
                strays.append(annotation)
                continue
            record, _ = images[image_id]
            try:
                geometry, is_whole = read_geometry(annotation, record["height"], record["width"])
                record["annotations"].append(geometry | _fields(annotation, categories, crowds))
            except InputError as error:
                raise InputError(f"{_place(annotation, record)}: {error}") from None
            if not is_whole:
                with_bad_polygons.append(_place(annotation, record))

        records = sorted((record for record, _ in images.values()), key=lambda r: r["image_id"])
        if is_from_label_studio(data):
            turn_upright(records)
        _report_strays(strays, records, path)
        if with_bad_polygons:
            logger.warning(
                f"{path}: {len(with_bad_polygons)} object(s) lose a polygon that has under three "
                f"points or an odd count of numbers, such as {with_bad_polygons[0]}."
            )
        _check_pixel_units(records)
        add_image_evidence(images.values(), categories.names_by_id, path)
    return InstancesFile(categories, records)


def _fields(annotation: Entry, categories: Categories, crowds: str) -> Entry:
    """All that an object has beside its geometry."""
    if "segments_info" in annotation:
        raise InputError("it is panoptic. Export the labels as COCO instances.")
    is_crowd = as_flag(annotation, "iscrowd") and crowds != "objects"
    found: Entry = {
        "bbox_mode": BoxMode.XYWH_ABS,
        "category_id": categories.index(annotation.get("category_id")),
        # A crowd is COCO's way to keep a region out of training and scores.
        "iscrowd": int(is_crowd or as_flag(annotation, "ignore")),
        "source_id": as_id(annotation.get("id")),
    }
    if keypoints := annotation.get("keypoints"):
        # As in Detectron2, x and y move from a pixel's index to its centre.
        found["keypoints"] = [float(v) + 0.5 * (i % 3 != 2) for i, v in enumerate(keypoints)]
    return found


def _subject(annotation: Entry) -> str:
    return "an annotation" if annotation.get("id") is None else f"annotation {annotation['id']}"


def _place(annotation: Entry, record: Record) -> str:
    return f"{_subject(annotation)} of {record['file_name']}"


def _report_strays(strays: Sequence[Entry], records: Sequence[Record], path: str) -> None:
    if not strays:
        return
    example = f"{_subject(strays[0])}, whose image_id is {strays[0].get('image_id')!r}"
    if not any(record["annotations"] for record in records):
        raise InputError(f"no object is of an image that it lists. The first is {example}.")
    logger.warning(
        f"{path}: left out {len(strays)} object(s) of images that it does not list, such as "
        f"{example}."
    )


def _check_pixel_units(records: Sequence[Record]) -> None:
    """Converters from YOLO's format may leave fractions, which would train on specks."""
    objects = [annotation for record in records for annotation in record["annotations"]]
    if all(max(obj["bbox"]) <= 1 for obj in objects) and any(o["bbox"][2] for o in objects):
        raise InputError("its boxes are fractions of the image's size. COCO's are in pixels.")

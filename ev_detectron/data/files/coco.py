"""COCO-format instances and captions, as records that carry evidence."""

import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detectron2.data.datasets import load_coco_json

from ...errors import InputError
from ...evidence import Evidence
from ...evidence.evidence import FIELD_NAMES
from ...evidence.readers.file_names import normalize_file_name
from ...evidence.readers.tables import coco_file_name, lvis_absent_tags
from ..objects import confident_objects

Record = dict[str, Any]
PLACES_KEY = "evidence_places"
# COCO's AP by object size needs it.
_EXTRA_KEYS = ["area"]


@contextmanager
def _reading(path: str, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not a COCO {kind} file: {cause}.") from None


def load_instances(path: str, image_root: str, dataset_name: str) -> list[Record]:
    """Detectron2's records for an instances file."""
    with _reading(path, "instances"):
        return load_coco_json(path, image_root, dataset_name, _EXTRA_KEYS)


def load_user_instances(
    path: str,
    image_root: str,
    dataset_name: str,
    *,
    min_score: float | None = None,
    crowds_as_objects: bool = False,
) -> list[Record]:
    """As `load_instances`, for files as labelling tools write them, with evidence in `images`."""
    with _reading(path, "instances"), tempfile.TemporaryDirectory() as folder:
        data = json.loads(Path(path).read_bytes())
        images = {image["id"]: image for image in data["images"]}
        if len(images) < len(data["images"]):
            raise InputError("two images share an id.")
        for image in images.values():
            image["file_name"] = coco_file_name(image).replace("\\", "/")
        data["annotations"] = confident_objects(data.get("annotations", []), min_score)
        for number, annotation in enumerate(data["annotations"], start=1):
            annotation.update(id=number, source_id=annotation.get("id"))
            _tidy_geometry(annotation)
            if crowds_as_objects:
                annotation["iscrowd"] = 0
        # Detectron2's loader takes only a path, and drops the fields of `images`.
        tidied = Path(folder, Path(path).name)
        tidied.write_text(json.dumps(data))
        records = load_coco_json(str(tidied), image_root, dataset_name, [*_EXTRA_KEYS, "source_id"])
        names = {category["id"]: category["name"] for category in data["categories"]}
        for record in records:
            image = images[record["image_id"]]
            _add_image_fields(record, image)
            if negative := lvis_absent_tags(image, names):
                place = f"{path}, image {image['id']}"
                merge_evidence(record, Evidence(absent_tags=negative), [place])
    return records


def _tidy_geometry(annotation: dict[str, Any]) -> None:
    if isinstance(polygons := annotation.get("segmentation"), list):
        # Detectron2 would drop the whole object, box and all, for a polygon of two points.
        annotation["segmentation"] = [p for p in polygons if len(p) >= 6 and len(p) % 2 == 0]
    if not annotation["bbox"] and not annotation.get("segmentation"):
        annotation["bbox"] = [0, 0, 0, 0]


def _add_image_fields(record: Record, image: dict[str, Any]) -> None:
    # Labelling tools keep their own notes in `extra`, so ours counts only inside `evidence`.
    fields = {name: image[name] for name in FIELD_NAMES if name in image and name != "extra"}
    try:
        for evidence in (fields, image.get("evidence"), {"captions": image.get("caption")}):
            merge_evidence(record, Evidence.parse(evidence))
    except InputError as error:
        raise InputError(f"image {image['id']}: {error}") from None


def add_captions(records: list[Record], path: str, image_root: str) -> None:
    """Add a captions file. Images that only it lists become records without `annotations`."""
    with _reading(path, "captions"):
        data = json.loads(Path(path).read_bytes())
        captions = defaultdict(list)
        for annotation in data["annotations"]:
            captions[annotation["image_id"]].append(annotation["caption"])
        images = {image["id"]: image for image in data.get("images", [])}
        by_id = {record["image_id"]: record for record in records}
        # Separate exports may number their images differently, so match by name where possible.
        by_name = {normalize_file_name(record["file_name"]): record for record in records}
        for image_id, texts in captions.items():
            if image_id in images:
                image = images[image_id]
                file_name = os.path.join(image_root, image["file_name"].replace("\\", "/"))
                record = by_name.get(normalize_file_name(file_name))
                if record is None:
                    if image_id in by_id:
                        raise InputError(
                            f"image {image_id} is {file_name} here, but "
                            f"{by_id[image_id]['file_name']} in the instances file."
                        )
                    size = {key: image[key] for key in ("height", "width") if key in image}
                    record = {"file_name": file_name, "image_id": image_id, **size}
                    records.append(record)
            elif (record := by_id.get(image_id)) is None:
                raise InputError(f"a caption is for image {image_id!r}, which no file lists.")
            merge_evidence(record, Evidence(captions=texts))


def merge_evidence(record: Record, evidence: Evidence, places: Sequence[str] = ()) -> None:
    """Add evidence to a record, in place.

    Args:
        places: the rows of a file that it came from. Tags from files may match no class.
    """
    if places:
        record[PLACES_KEY] = [*record.get(PLACES_KEY, []), *places]
    record["evidence"] = Evidence.parse(record.get("evidence")).merge(evidence).to_dict()

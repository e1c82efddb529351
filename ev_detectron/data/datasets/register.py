"""Registering data sets whose records carry evidence."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from ...errors import InputError, require, suggestion
from ...evidence import ClassNames, Evidence, gather_evidence
from ...evidence.readers.file_names import FileIndex
from ...evidence.readers.rows import Columns
from ...evidence.readers.sources import BESIDE_IMAGES, list_images
from ..files.class_files import read_class_file, without_void
from ..files.coco import Record, add_captions, merge_evidence, read_instances
from ..files.coco.values import as_id
from ..files.image_paths import list_files
from ..files.images import IMAGE_SUFFIXES
from ..files.label_files import pair_files, read_lines

logger = logging.getLogger(__name__)

EvidenceSource = str | os.PathLike[str] | Mapping[Any, Any] | Callable[[Record], Any]


def add_evidence(
    dataset_name: str, source: EvidenceSource, columns: Mapping[str, str] | None = None
) -> None:
    """Add evidence to the records of a registered data set. Nothing is read until it loads.

    Args:
        source: whatever `predict --evidence` takes, a mapping from file name or image id to
            evidence, or a function from a record to its evidence or None. A file name is any
            ending of the record's path that only one record has.
        columns: for a file, its own columns by field, such as {"tags": "Objects"}.
    """
    check_registered(dataset_name)
    load = DatasetCatalog.pop(dataset_name)
    DatasetCatalog.register(
        dataset_name, lambda: _with_evidence(load(), source, dataset_name, Columns(columns))
    )


def check_registered(dataset_name: str) -> None:
    """Raise an `InputError` unless a data set of this name is registered."""
    if dataset_name not in DatasetCatalog:
        raise InputError(
            f"The data set '{dataset_name}' is not registered."
            f"{suggestion(dataset_name, DatasetCatalog.list())} Name its files under "
            "EVIDENCE.DATASETS, or register it in a module and pass --import MODULE."
        )


def _with_evidence(
    records: list[Record], source: EvidenceSource, name: str, columns: Columns
) -> list[Record]:
    records = [dict(record) for record in records]
    if callable(source):
        for record in records:
            merge_evidence(record, Evidence.parse(source(record)))
        return records

    root = MetadataCatalog.get(name).get("image_root", ".")
    paths = [record["file_name"] for record in records]
    names = [os.path.relpath(path, root) for path in paths]
    if not isinstance(source, Mapping):
        # One file may serve several splits, so only a file that matches nothing is a mistake.
        found = gather_evidence([source], paths, names, columns)
        for row, evidence in found.evidence.items():
            merge_evidence(records[row], evidence, found.places[row])
        for note in found.notes():
            logger.warning(f"{source}: {note}")
        return records

    files, matched = FileIndex(paths, names), 0
    by_id = {as_id(record.get("image_id")): index for index, record in enumerate(records)}
    for key, evidence in source.items():
        index = files.find(key) if isinstance(key, str) else None
        if (index := by_id.get(as_id(key)) if index is None else index) is not None:
            merge_evidence(records[index], Evidence.parse(evidence))
            matched += 1
    if records and not matched:
        raise InputError(f"The evidence names no image of '{name}', such as {paths[0]}.")
    return records


def register_coco_evidence(
    name: str,
    *,
    images: str,
    instances: str = "",
    captions: str = "",
    evidence: str = "",
    columns: Mapping[str, str] | None = None,
    min_score: float | None = None,
    crowds: str = "",
) -> None:
    """Register a data set from COCO-format files.

    Args:
        images: the folder that the files' `file_name`s are relative to.
        instances: an instances file. Its `images` may hold evidence fields.
        captions: a captions file. It may list images that `instances` does not.
        evidence, columns: see `add_evidence`. Given alone, a file also lists the images.
        min_score: leave out the objects whose `score` is lower. Without it, a file that holds weak
            detections is refused.
        crowds: "objects" takes those with `iscrowd` 1 for ordinary objects, and "ignore" leaves
            them out of training and scores. By default, a class that is mostly crowds is refused.
    """
    check_unregistered(name)
    valid_score = min_score is None or (isinstance(min_score, int | float) and 0 <= min_score <= 1)
    valid_crowds = crowds in ("", "objects", "ignore")
    demands = {
        "needs a MIN_SCORE from 0 to 1": valid_score,
        f"takes 'objects' or 'ignore' for CROWDS, not {crowds!r}": valid_crowds,
    }
    require(f"The data set '{name}' ", demands)
    if not (instances or captions or evidence):
        raise InputError(f"The data set '{name}' needs an instances, captions or evidence file.")

    def load() -> list[Record]:
        require_paths(name, images, instances, captions)
        records, reader = [], Columns(columns)
        if instances:
            records = load_coco_file(name, instances, images, min_score=min_score, crowds=crowds)
        if captions:
            add_captions(records, captions, images)
        if not instances and not captions:
            for image_id, file_name in enumerate(_image_names(images, evidence, reader)):
                records.append({"file_name": os.path.join(images, file_name), "image_id": image_id})
        return _with_evidence(records, evidence, name, reader) if evidence else records

    DatasetCatalog.register(name, load)
    MetadataCatalog.get(name).set(image_root=images, evaluator_type="coco", crowds=crowds)


def load_coco_file(
    name: str, path: str, images: str, *, min_score: float | None = None, crowds: str = ""
) -> list[Record]:
    """Read an instances file, and its classes into the data set's metadata."""
    categories, records = read_instances(path, images, min_score=min_score, crowds=crowds)
    set_thing_classes(name, ClassNames(categories.names, categories.ids), categories.placeholders)
    return records


def set_thing_classes(name: str, classes: ClassNames, placeholders: Sequence[int] = ()) -> None:
    """Set the classes that the records last loaded from a data set are numbered by.

    Args:
        placeholders: the indices of those that a model need not have.
    """
    replace_metadata(
        name,
        thing_classes=classes.names,
        thing_dataset_id_to_contiguous_id={key: i for i, key in enumerate(classes.category_ids)},
        placeholder_classes=placeholders,
    )


def replace_metadata(name: str, **values: Any) -> None:
    """As `Metadata.set`, which refuses to change a value, though a file may be read again."""
    vars(MetadataCatalog.get(name)).update(values)


def _image_names(images: str, evidence: str, columns: Columns) -> list[str]:
    if evidence not in BESIDE_IMAGES:
        return list_images(evidence, columns)
    return sorted(map(str, list_files(images, IMAGE_SUFFIXES)))


def register_label_maps(
    name: str,
    *,
    images: str,
    labels: str,
    classes: str | Sequence[str] = (),
    split: str = "",
    ignore_label: int = 255,
    captions: str = "",
    evidence: str = "",
    columns: Mapping[str, str] | None = None,
) -> None:
    """Register a semantic segmentation data set from a folder of images and one of label PNGs.

    Args:
        labels: holds a palette or grey PNG of class indices for each image, under the same name
            or with "_mask" added. With CVAT's class file, the PNGs may hold its colours.
        classes: the names in order, or a text file with one a line, or the class file of
            labelme, CVAT or Roboflow. By default, the model's.
        split: a text file that lists the images to take, one a line. By default, all.
        ignore_label: the value of void pixels.
        captions, evidence, columns: as for `register_coco_evidence`.
    """
    check_unregistered(name)
    set_label_map_metadata(name, images, classes, ignore_label)

    def load() -> list[Record]:
        require_paths(name, images, labels, captions)
        records = load_label_maps(name, images, labels, classes, split)
        if captions:
            # The file may serve other splits too, so images that only it lists are not added.
            add_captions(list(records), captions, images)
        return records

    DatasetCatalog.register(name, load)
    if evidence:
        add_evidence(name, evidence, columns)


def set_label_map_metadata(
    name: str, images: str, classes: str | Sequence[str], ignore_label: int
) -> None:
    """Set the metadata that needs no file. See `register_label_maps` for the arguments."""
    if not isinstance(ignore_label, int):
        raise InputError(f"The ignore label of '{name}' must be a number, not {ignore_label!r}.")
    metadata = MetadataCatalog.get(name)
    metadata.set(image_root=images, ignore_label=ignore_label, evaluator_type="sem_seg")
    if not isinstance(classes, str) and classes:
        metadata.stuff_classes = without_void([str(entry) for entry in classes])


def load_label_maps(
    name: str, images: str, labels: str, classes: str | Sequence[str] = (), split: str = ""
) -> list[Record]:
    """Pair images with the PNGs in `labels`. If `classes` is a file, read it into the metadata."""
    class_file, metadata = classes if isinstance(classes, str) else "", MetadataCatalog.get(name)
    require_paths(name, images, labels, class_file, split)
    if class_file:
        names, colours = read_class_file(class_file, metadata.ignore_label)
        replace_metadata(name, stuff_classes=names, label_colours=colours)
    return pair_files(images, labels, read_lines(split) if split else None)


def check_unregistered(name: str) -> None:
    """Raise an `InputError` if a data set of this name is registered."""
    if name in DatasetCatalog:
        raise InputError(f"A data set named '{name}' is already registered. Choose another name.")


def require_paths(name: str, *paths: str, advice: str = "") -> None:
    """Raise an `InputError` that lists the missing paths of a data set. Empty ones are skipped."""
    if missing := [os.path.abspath(path) for path in paths if path and not os.path.exists(path)]:
        listing = "".join(f"\n  {path}" for path in missing)
        raise InputError(
            f"The data set '{name}' needs these, which do not exist:{listing}\n{advice}".strip()
        )

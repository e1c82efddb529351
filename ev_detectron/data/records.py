"""A data set's records, checked and made ready for training or for evaluation."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils.file_io import PathManager

from ..errors import InputError
from ..evidence import ClassNames, Evidence, WordFilter
from .class_matching import without_classes
from .datasets.register import check_registered
from .files.coco import IMAGE_PLACE_KEY, PLACES_KEY, Record, read_instances
from .files.domain_files import origins
from .labels import InstanceLabels, Labels
from .objects import check_crowds, drop_empty_objects
from .record_evidence import with_gathered_evidence

logger = logging.getLogger(__name__)
_INSTANCES = InstanceLabels()
# The name of the data set that a training record is from.
DATASET_KEY = "dataset_name"


def load_records(name: str, labels: Labels = _INSTANCES, num_classes: int = 0) -> list[Record]:
    """Copies of the records, with `evidence` as an `Evidence`. Every image must exist.

    Args:
        labels, num_classes: those of the model that the records are for.
    """
    check_registered(name)
    try:
        records = [dict(record) for record in DatasetCatalog.get(name)]
    except FileNotFoundError as error:
        raise InputError(
            f"The data set '{name}' needs {error.filename}, which does not exist. "
            "DETECTRON2_DATASETS sets the folder of the built-in data sets."
        ) from None
    _check_images_and_evidence(records, name)
    labels.prepare(records, name, num_classes)
    return records


def read_coco_labels(
    path: str | os.PathLike[str],
    images: str | os.PathLike[str],
    *,
    min_score: float | None = None,
    crowds: str = "",
) -> tuple[list[str], list[Record]]:
    """Read a COCO instances file as training does, with no config and without registering it.

    Args:
        images: the folder of its images.
        min_score, crowds: as for `register_coco_evidence`.

    Returns:
        The class names, and Detectron2's records as `load_records` gives them. An object's
        "category_id" is an index into the names.
    """
    path = os.fspath(path)
    categories, records = read_instances(path, str(images), min_score=min_score, crowds=crowds)
    _check_images_and_evidence(records, path)
    names = without_classes(records, ClassNames(categories.names), categories.placeholders).names
    drop_empty_objects(records, names, path)
    if crowds != "ignore":
        check_crowds(records, names, path)
    return list(names), records


def _check_images_and_evidence(records: list[Record], name: str) -> None:
    """Refuse missing images, and make each record's `evidence` an `Evidence`, in place."""
    if not records:
        raise InputError(f"The data set '{name}' has no images.")
    if missing := [r["file_name"] for r in records if not PathManager.isfile(r["file_name"])]:
        raise InputError(f"{len(missing)} images of '{name}' do not exist, such as {missing[0]}.")

    for index, record in enumerate(records):
        record.setdefault("image_id", index)
        try:
            records[index] = with_gathered_evidence(record)
        except InputError as error:
            raise InputError(f"Data set '{name}', {record['file_name']}: {error}") from None


def skip_unknown_words(records: Sequence[Record], classes: ClassNames, source: str) -> None:
    """Drop, in place, the tags from files that match no class."""
    word_filter, tagged = WordFilter(classes), False
    classes.read_keywords(tag for record in records for tag in record["evidence"].tags)
    for record in records:
        if places := [*record.get(IMAGE_PLACE_KEY, []), *record.get(PLACES_KEY, [])]:
            record["evidence"], _ = word_filter(record["evidence"], places)
            tagged |= bool(record["evidence"])
    # The tags in a COCO file may all be notes, such as "batch 7". An evidence file's may not.
    if word_filter.skipped and not tagged and any(PLACES_KEY in record for record in records):
        raise InputError(
            f"No tag of {source} names one of the model's classes. {word_filter.summary()}"
        )
    if word_filter.skipped:
        logger.warning(f"{source}: {word_filter.summary()}")


def image_key(record: Record) -> str:
    """Identifies an image of a public data set, wherever its file is kept."""
    return f"{os.path.basename(record['file_name'])} {record.get('width')}x{record.get('height')}"


def load_training_records(
    cfg: CfgNode, labels: Labels = _INSTANCES, num_classes: int = 0
) -> tuple[list[Record], list[str]]:
    """Load the labelled records of `DATASETS.TRAIN`, and the `image_key`s of the public ones."""
    if not cfg.DATASETS.TRAIN:
        raise InputError("DATASETS.TRAIN names no data set.")
    records, public = [], []
    data_sets = [load_records(name, labels, num_classes) for name in cfg.DATASETS.TRAIN]
    labels.prepare_for_training(data_sets, cfg)
    for name, data_set in zip(cfg.DATASETS.TRAIN, data_sets, strict=True):
        for record in data_set:
            for_heads = record["evidence"] or labels.present(record) is not None
            for_task = labels.key in record and not labels.are_domains
            for_dense_heads = origins(record, cfg.MODEL.DENSE.DOMAINS)
            if for_task or for_dense_heads or (for_heads and cfg.EVIDENCE.HEADS):
                records.append({**record, DATASET_KEY: name})
                if MetadataCatalog.get(name).get("public"):
                    public.append(image_key(record))
    if not records:
        raise InputError(f"No image of {list(cfg.DATASETS.TRAIN)} has a label to train on.")
    return records, public


def check_domains(records: Sequence[Record], groups: Iterable[Sequence[str]], source: str) -> None:
    """Check that some record has labels for all the domains of each group, and that files exist."""
    for group in groups:
        if not any(all(origins(record, [name]) for name in group) for record in records):
            raise InputError(
                f"No image of {source} has labels for {' and '.join(group)}, or labels to derive "
                "them from."
            )
        for record in records:
            files = record.get("domain_files", {})
            for name in origins(record, group) & set(files):
                if not PathManager.isfile(path := files[name]["file_name"]):
                    raise InputError(f"The {name} label {path} does not exist.")


def load_test_records(
    cfg: CfgNode,
    name: str,
    training_images: Collection[str] = (),
    labels: Labels = _INSTANCES,
    num_classes: int = 0,
) -> tuple[list[Record], int]:
    """Load a test set, with as many captions as `EVIDENCE.TEST` asks for.

    Returns:
        The records, and the number left out because their `image_key` is in `training_images`.
    """
    options = cfg.EVIDENCE.TEST
    if options.NUM_CAPTIONS < 0:
        raise InputError("EVIDENCE.TEST.NUM_CAPTIONS must be 0 or more.")
    all_records = load_records(name, labels, num_classes)
    seen = set(training_images) if options.SKIP_TRAINING_IMAGES else set()
    records = [record for record in all_records if image_key(record) not in seen]
    if not records:
        raise InputError(
            f"The weights were trained on every image of '{name}'. To score it all the same, "
            "set EVIDENCE.TEST.SKIP_TRAINING_IMAGES False."
        )
    if left_out := len(all_records) - len(records):
        logger.warning(f"Left out {left_out} images of '{name}' that the weights were trained on.")

    for record in records:
        evidence = record["evidence"]
        record["evidence"] = replace(evidence, captions=evidence.captions[: options.NUM_CAPTIONS])
    return records, left_out


def oracle_counts(record: Record) -> dict[int, int]:
    """Count the record's objects by class index. A class that has a crowd is left out."""
    objects = record.get("annotations", [])
    crowds = {annotation["category_id"] for annotation in objects if annotation.get("iscrowd")}
    counts = Counter(annotation["category_id"] for annotation in objects)
    return {index: count for index, count in sorted(counts.items()) if index not in crowds}


def oracle_evidence(
    record: Record, labels: Labels, classes: ClassNames, *, counted: bool = False
) -> Evidence:
    """The exhaustive tags of the record's ground truth, if it has any, and perhaps its counts."""
    if (present := labels.present(record)) is None:
        return Evidence()
    counts = oracle_counts(record) if counted else {}
    return Evidence(
        tags=[classes.names[index] for index in sorted(present - classes.background)],
        counts={classes.names[index]: count for index, count in counts.items()},
        tags_exhaustive=True,
    )


def add_oracle_tags(
    record: Record, labels: Labels, classes: ClassNames, *, counted: bool = False
) -> None:
    """Replace the record's tags and counts with its `oracle_evidence`, if it has any."""
    if oracle := oracle_evidence(record, labels, classes, counted=counted):
        given = record["evidence"]
        record["evidence"] = replace(
            given, tags=oracle.tags, absent_tags=[], counts=oracle.counts, tags_exhaustive=True
        )

"""Renumbering a data set's classes as a model has them."""

import logging
from collections.abc import Collection, Sequence
from itertools import count

from ..errors import InputError
from ..evidence import ClassNames
from ..evidence.text.words import fold
from .files.coco import Record
from .files.label_files import CLASS_INDICES_KEY

logger = logging.getLogger(__name__)


def match_by_name(
    records: Sequence[Record], classes: ClassNames, names: Sequence[str], dataset: str
) -> ClassNames:
    """Renumber, in place, records of `classes` for a model with the classes `names`.

    Returns:
        The model's classes, with the data set's category ids for those that it lists.
    """
    exact = {name: index for index, name in enumerate(names)}
    folded = {fold(name): index for index, name in enumerate(names)}
    indices = [exact.get(name, folded.get(fold(name))) for name in classes.names]
    used = {obj["category_id"] for record in records for obj in record.get("annotations", [])}
    used = used.union(*(record.get("sem_seg_classes", ()) for record in records))
    unknown = [name for name, index in zip(classes.names, indices, strict=True) if index is None]
    labelled = [classes.names[index] for index in sorted(used) if indices[index] is None]
    if labelled or len(unknown) == len(classes):
        raise InputError(
            f"The data set '{dataset}' has {len(classes)} classes, and the model lacks "
            f"{_listing(labelled or unknown)}. The model has {len(names)}: {_listing(names)}. "
            "If only the spelling differs, set EVIDENCE.CLASS_NAMES to the data set's names, in "
            "the model's order."
        )
    renumber(records, indices)
    ids = dict(zip(indices, classes.category_ids, strict=True))
    if unlisted := [name for index, name in enumerate(names) if index not in ids]:
        logger.warning(
            f"'{dataset}' does not list the model's {_listing(unlisted)}, so its images are taken "
            "to show none."
        )
    fresh = count(max(classes.category_ids) + 1)
    return ClassNames(names, [ids[i] if i in ids else next(fresh) for i in range(len(names))])


def without_classes(
    records: Sequence[Record], classes: ClassNames, dropped: Collection[int]
) -> ClassNames:
    """Take out the classes of these indices, which have no labels. Renumbers `records` in place."""
    if not dropped:
        return classes
    kept = [index for index in range(len(classes)) if index not in dropped]
    positions = {index: position for position, index in enumerate(kept)}
    renumber(records, [positions.get(index) for index in range(len(classes))])
    return ClassNames([classes.names[i] for i in kept], [classes.category_ids[i] for i in kept])


def renumber(records: Sequence[Record], indices: Sequence[int | None]) -> None:
    """Give each label the class at its own class's position in `indices`."""
    for record in records:
        if "annotations" in record:
            # The objects may belong to a registered data set, which must stay as it is.
            record["annotations"] = [
                {**obj, "category_id": indices[obj["category_id"]]} for obj in record["annotations"]
            ]
        if "sem_seg_classes" in record:
            record["sem_seg_classes"] = {indices[index] for index in record["sem_seg_classes"]}
        record[CLASS_INDICES_KEY] = indices


def _listing(names: Sequence[str]) -> str:
    listed = ", ".join(f"'{name}'" for name in names[:5])
    return f"{listed} and {len(names) - 5} more" if len(names) > 5 else listed

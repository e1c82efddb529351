"""Evidence on records, and in the entries of a COCO file's `images`."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from ....errors import InputError
from ....evidence import Evidence
from ....evidence.evidence import FIELD_NAMES
from ....evidence.readers.tables import lvis_absent_tags
from .values import Entry

logger = logging.getLogger(__name__)

Record = dict[str, Any]
# Where a record's evidence came from: rows of evidence files, and its entry in a COCO file.
PLACES_KEY = "evidence_places"
IMAGE_PLACE_KEY = "evidence_image_place"
# Labelling tools keep their own notes in `extra`, so ours counts only inside `evidence`.
_DIRECT_FIELDS = {name: name for name in FIELD_NAMES if name != "extra"} | {"caption": "captions"}
_KEYS = {*_DIRECT_FIELDS, "evidence", "neg_category_ids"}


def merge_evidence(record: Record, evidence: Evidence, places: Sequence[str] = ()) -> None:
    """Add evidence to a record, in place.

    Args:
        places: the rows of a file that it came from. Tags from files may match no class.
    """
    if places:
        record[PLACES_KEY] = [*record.get(PLACES_KEY, []), *places]
    record["evidence"] = Evidence.parse(record.get("evidence")).merge(evidence).to_dict()


def add_image_evidence(
    pairs: Iterable[tuple[Record, Entry]], names: dict[Any, str], path: str
) -> None:
    """Give each record the evidence fields of its entry in `images`.

    Args:
        names: class names by category id.
    """
    skipped = []
    for record, image in pairs:
        if _KEYS.isdisjoint(image):
            continue
        found = []
        for key in (key for key in _DIRECT_FIELDS if key in image):
            try:
                found.append(Evidence.parse({_DIRECT_FIELDS[key]: image[key]}))
            except InputError as error:
                # A tool may use the same key for something else.
                skipped.append(f"image {record['image_id']}: {error}")
        try:
            found.append(Evidence.parse(image.get("evidence")))
            if image.get("neg_category_ids"):
                found.append(Evidence(absent_tags=lvis_absent_tags(image, names)))
            for evidence in filter(None, found):
                merge_evidence(record, evidence)
                record[IMAGE_PLACE_KEY] = [f"{path}, image {record['image_id']}"]
        except InputError as error:
            raise InputError(f"image {record['image_id']}: {error}") from None
    if skipped:
        logger.warning(
            f"{path}: skipped {len(skipped)} field(s) of images that are no evidence, such as in "
            f"{skipped[0]}"
        )

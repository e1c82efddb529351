"""Evidence made wrong on purpose, by image id, to see what that costs."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..evidence import ClassNames, Evidence, Tags

Records = Sequence[dict[str, Any]]


def swapped_evidence(records: Records) -> dict[Any, Evidence]:
    """Each image gets the evidence of the next in a shuffled ring, so none keeps its own."""
    ring = np.random.default_rng(0).permutation(len(records))
    pairs = zip(ring, np.roll(ring, 1), strict=True)
    # Another image's clicks need not even lie in this one.
    words = [replace(record["evidence"], objects=[], absent_objects=[]) for record in records]
    return {records[taker]["image_id"]: words[giver] for taker, giver in pairs}


def with_wrong_tags(records: Records, classes: ClassNames, count: int) -> dict[Any, Evidence]:
    """`count` classes that each image is known to lack are tagged as present (section 4.2)."""

    def change(tags: Tags, order: list[int]) -> Tags:
        wrong = [index for index in order if index in tags.absent][:count]
        return Tags(tags.present.union(wrong), tags.absent.difference(wrong))

    return _retagged(records, classes, change)


def with_missing_tags(
    records: Records, classes: ClassNames, count: int, *, ruled_out: bool
) -> dict[Any, Evidence]:
    """Each image loses `count` of its tags, but keeps at least one.

    Args:
        ruled_out: the list still claims to be exhaustive. Otherwise it rules out nothing.
    """

    def change(tags: Tags, order: list[int]) -> Tags:
        missing = [index for index in order if index in tags.present][1 : count + 1]
        absent = tags.absent.union(missing) if ruled_out else frozenset()
        return Tags(tags.present.difference(missing), absent)

    return _retagged(records, classes, change)


def class_order(record: dict[str, Any], classes: ClassNames) -> list[int]:
    """One random order an image, so that a larger count adds to the errors of a smaller one."""
    generator = np.random.default_rng(zlib.crc32(str(record["image_id"]).encode()))
    return [i for i in generator.permutation(len(classes)).tolist() if i not in classes.background]


def _retagged(
    records: Records, classes: ClassNames, change: Callable[[Tags, list[int]], Tags]
) -> dict[Any, Evidence]:
    if not any(record["evidence"].tags_exhaustive for record in records):
        raise InputError("Studies of wrong and missing tags need exhaustive ones: --oracle-tags.")
    changed = {}
    for record in records:
        evidence = record["evidence"]
        if evidence.tags_exhaustive:
            tags = change(classes.resolve(evidence), class_order(record, classes))
            shown = {classes.find(entry.get("class", "")) for entry in evidence.objects}
            present, absent = (
                [classes.names[index] for index in sorted(known)]
                for known in (tags.present, tags.absent - shown)
            )
            evidence = replace(
                evidence, tags=present, absent_tags=absent, counts={}, tags_exhaustive=False
            )
        changed[record["image_id"]] = evidence
    return changed

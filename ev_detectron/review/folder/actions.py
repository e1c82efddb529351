"""What each action on the page adds to an image's correction."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import InputError
from ...evidence import Evidence
from ...evidence.objects import Entry, parse_objects
from ...evidence.readers.rows import split_counts, split_tags
from .labels import Label

# Fields of `Evidence`.
Fields = dict[str, Any]


def add(evidence: Evidence, entry: Entry) -> Fields:
    """A click or a box. It is the last of `objects`."""
    (entry,) = parse_objects("objects", [entry])
    spots = entry.get("points") or [entry["bbox"]]

    def is_elsewhere(other: Entry) -> bool:
        return not any(spot in (other.get("points") or [other["bbox"]]) for spot in spots)

    absent = [
        e for e in evidence.absent_objects if is_elsewhere(e) or {"points", "bbox"} <= e.keys()
    ]
    if not all(map(is_elsewhere, evidence.objects)):
        raise InputError("You have added an object at that very spot. Select it to change it.")
    return {"objects": [*evidence.objects, entry], "absent_objects": absent}


def delete(evidence: Evidence, label: Label) -> Fields:
    """A person's object is rejected too, or the model's label that it replaced would return."""
    objects = [entry for row, entry in enumerate(evidence.objects) if row != label.row]
    return {"objects": objects, "absent_objects": [*evidence.absent_objects, _rejection(label)]}


def relabel(evidence: Evidence, label: Label, name: str) -> Fields:
    """Another class for the same pixels."""
    entry = _entry(evidence, label) | {"class": name}
    return _with_entry(evidence, label, entry) | {
        "absent_objects": [*evidence.absent_objects, _rejection(label)]
    }


def repair(evidence: Evidence, label: Label, point: Sequence[int], *, inside: bool) -> Fields:
    """A further point on the label's object, or off it. It overrules an earlier one there."""
    entry, point = _entry(evidence, label), list(point)
    for key in ("points", "outside"):
        entry[key] = [other for other in entry.get(key, ()) if other != point]
    entry["points" if inside else "outside"].append(point)
    entry["bbox"] = None if entry["points"] else entry.get("bbox", label.bbox)
    return _with_entry(evidence, label, entry)


def describe(words: Mapping[str, Any]) -> Fields:
    """From what was typed into the page's fields. "dog=2" among the tags is a count."""
    if "captions" in words:
        return {"captions": str(words["captions"]).splitlines()}
    typed = split_tags(str(words.get("tags", "")))
    counts = split_counts(",".join(word for word in typed if "=" in word))
    tags = [word for word in typed if "=" not in word]
    return {
        "tags": tags,
        "counts": counts,
        "absent_tags": split_tags(str(words.get("absent_tags", ""))),
        "tags_exhaustive": bool(words.get("tags_exhaustive")),
    }


def _entry(evidence: Evidence, label: Label) -> Entry:
    if label.row is not None:
        return dict(evidence.objects[label.row])
    return {"class": label.name, "bbox": label.bbox, "segmentation": label.rle}


def _with_entry(evidence: Evidence, label: Label, entry: Entry) -> Fields:
    objects, absent = list(evidence.objects), list(evidence.absent_objects)
    if label.row is None:
        return {"objects": [*objects, entry], "absent_objects": [*absent, _rejection(label)]}
    objects[label.row] = entry
    return {"objects": objects, "absent_objects": absent}


def _rejection(label: Label) -> Entry:
    left, top, width, height = label.bbox
    bbox = [left, top, max(width, 1), max(height, 1)]
    return {"class": label.name, "points": [label.point], "bbox": bbox}

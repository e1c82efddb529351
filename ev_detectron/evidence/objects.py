"""Objects that a person has pointed at: the entries of `objects` and `absent_objects`."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, suggestion

MAX_OBJECTS, MAX_POINTS, MAX_MASK_PIXELS = 1000, 100, 120_000_000
ENTRY_KEYS = ("class", "points", "outside", "bbox", "segmentation")

Entry = dict[str, Any]
Point = tuple[float, float]


def parse_objects(field: str, value: Any) -> list[Entry]:
    """The distinct entries as plain JSON values, without empty keys. Raises `InputError`."""
    entries = [value] if isinstance(value, Mapping) else value
    if not isinstance(entries, list | tuple):
        raise InputError(f"'{field}' must be a list of dicts: {reprlib.repr(value)}.")
    if len(entries) > MAX_OBJECTS:
        raise InputError(f"'{field}' holds more than the limit of {MAX_OBJECTS:,}.")
    keys = ENTRY_KEYS if field == "objects" else ("class", "points", "bbox")
    parsed = (_entry(f"{field}[{i}]", entry, keys) for i, entry in enumerate(entries))
    return list({repr(entry): entry for entry in parsed}.values())


def _entry(place: str, given: Any, keys: Sequence[str]) -> Entry:
    if not isinstance(given, Mapping):
        raise InputError(f"{place} must be a dict with 'points' or 'bbox': {reprlib.repr(given)}.")
    for key in (key for key in given if key not in keys):
        raise InputError(f"{place} cannot have the key '{key}'.{suggestion(str(key), keys)}")
    entry: Entry = {}
    if (name := given.get("class")) is not None:
        if not isinstance(name, str):
            raise InputError(f"{place}: 'class' must be a name, not {reprlib.repr(name)}.")
        entry["class"] = name.strip()
    for key in ("points", "outside"):
        if given.get(key) is not None:
            demand = f"{place}: '{key}' must be a list of up to {MAX_POINTS} [x, y] pairs"
            entry[key] = _rows(given[key], 2, MAX_POINTS, demand)
    if given.get("bbox") is not None:
        demand = f"{place}: 'bbox' must be [x, y, width, height], with sides above 0"
        entry["bbox"] = next(iter(_rows(given["bbox"], 4, 1, demand)), [])
        if min(entry["bbox"][2:], default=1) <= 0:
            raise InputError(f"{demand}: {entry['bbox']}.")
    if given.get("segmentation") is not None:
        entry["segmentation"] = _rle(place, given["segmentation"])
    if not entry.get("points") and not entry.get("bbox"):
        raise InputError(f"{place} needs 'points' or 'bbox'.")
    return {key: value for key, value in entry.items() if value}


def _rows(value: Any, length: int, most: int, demand: str) -> list[list[float]]:
    """Rows of finite numbers, from lists, an array or a tensor. A single row may stand alone."""
    try:
        rows = np.array(value.tolist() if hasattr(value, "tolist") else value, float, ndmin=2)
    except (TypeError, ValueError, OverflowError):
        rows = np.full(1, np.nan)
    if not rows.size:
        return []
    if rows.shape[1:] != (length,) or len(rows) > most or not np.isfinite(rows).all():
        raise InputError(f"{demand}: {reprlib.repr(value)}.")
    return [[int(x) if x.is_integer() else x for x in row] for row in rows.tolist()]


def _rle(place: str, value: Any) -> dict[str, Any]:
    try:
        (height, width), counts = value["size"], value["counts"]
        counts = counts.decode() if isinstance(counts, bytes) else counts
        # pycocotools checks none of this, and would read or write past its buffer.
        if min(height, width) > 0 and _pixels_in(counts) == height * width <= MAX_MASK_PIXELS:
            return {"size": [int(height), int(width)], "counts": counts}
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{place}: 'segmentation' must be a whole mask in COCO's compressed RLE.")


@lru_cache(MAX_OBJECTS)
def _pixels_in(counts: str) -> int:
    """The sum of an RLE's runs: five bits a letter, and each relative to the last but one."""
    runs: list[int] = []
    value = shift = 0
    for letter in counts.encode("ascii"):
        if not 0 <= (bits := letter - 48) < 64 or shift > 30:
            raise ValueError(letter)
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            runs.append(value - ((bits & 16) << shift - 4) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    if shift or min(runs) < 0:
        raise ValueError(counts)
    return sum(runs)


class ObjectClaim(NamedTuple):
    """One entry, in terms of a model's classes. Coordinates are in pixels.

    Attributes:
        place: where it stands in the evidence, for messages.
        class_index: None if the model is to choose or, for an absent object, for any class.
        box: its corners.
    """

    place: str
    present: bool
    class_index: int | None
    points: tuple[Point, ...]
    outside: tuple[Point, ...]
    box: tuple[float, ...] | None
    segmentation: dict[str, Any] | None

    @classmethod
    def of(cls, field: str, row: int, entry: Entry, class_index: int | None) -> "ObjectClaim":
        """The claim of an entry that `parse_objects` gave."""
        points, outside = (
            tuple((math.floor(x), math.floor(y)) for x, y in entry.get(key, ()))
            for key in ("points", "outside")
        )
        box = None
        if "bbox" in entry:
            left, top, width, height = entry["bbox"]
            box = left, top, left + width, top + height
        place, present = f"{field}[{row}]", field == "objects"
        return cls(place, present, class_index, points, outside, box, entry.get("segmentation"))

    @property
    def names_a_label(self) -> bool:
        """Whether it is against one label that has its points and its box, and not a place."""
        return not self.present and bool(self.points and self.box)

    def covers_class(self, class_index: int | None) -> bool:
        """Whether it may be about that class."""
        return None in (self.class_index, class_index) or self.class_index == class_index

    def normalized(self, height: int, width: int) -> "ObjectClaim":
        """With coordinates from 0 to 1. Raises `InputError` if it lies outside the image."""
        image = f"the image, which is {width} x {height} pixels when upright"
        for x, y in (*self.points, *self.outside):
            if not (0 <= x < width and 0 <= y < height):
                raise InputError(f"{self.place}: the point ({x}, {y}) is outside {image}.")
        box = None
        if self.box:
            box = tuple(np.divide(self.box, [width, height] * 2).clip(0, 1).tolist())
            if box[0] == box[2] or box[1] == box[3]:
                raise InputError(f"{self.place}: its 'bbox' is outside {image}.")
        points, outside = (
            tuple(((x + 0.5) / width, (y + 0.5) / height) for x, y in group)
            for group in (self.points, self.outside)
        )
        return self._replace(points=points, outside=outside, box=box)


def check_agreement(claims: Sequence[ObjectClaim]) -> None:
    """Raise `InputError` if an entry contradicts itself or another."""
    for claim in claims:
        for point in set(claim.points) & set(claim.outside):
            raise InputError(f"{claim.place} has {point} both in 'points' and in 'outside'.")
        left, top, right, bottom = claim.box or (-math.inf, -math.inf, math.inf, math.inf)
        for x, y in claim.points if claim.present else ():
            if not (left - 1 <= x <= right and top - 1 <= y <= bottom):
                raise InputError(f"{claim.place}: the point ({x}, {y}) is outside its 'bbox'.")
    by_spot: dict[Any, list[ObjectClaim]] = {}
    for claim in (claim for claim in claims if not claim.names_a_label):
        for spot in set(claim.points) or [claim.box]:
            by_spot.setdefault(spot, []).append(claim)
    for spot, sharing in by_spot.items():
        subject = f"the point {spot}" if len(spot) == 2 else "the same 'bbox'"
        for first, second in combinations(sharing, 2):
            both = f"{first.place} and {second.place} both have {subject}"
            if first.present and second.present:
                raise InputError(f"{both}, but each entry is another object. Keep one.")
            if first.present != second.present and first.covers_class(second.class_index):
                raise InputError(f"{both}, so that object is both there and not there.")

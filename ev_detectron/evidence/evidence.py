"""What is known about one image, besides its pixels."""

import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from ..errors import InputError, suggestion
from .objects import Entry, parse_objects

MAX_CAPTION_CHARACTERS = 10_000
MAX_CAPTIONS = 100
MAX_COUNT = 1_000_000
OBJECT_FIELDS = ("objects", "absent_objects")


@dataclass(frozen=True)
class Evidence:
    """Captions, tags, counts and clicks for one image. A class that isn't listed is unknown.

    Attributes:
        captions: sentences that describe the image.
        tags: names of classes that are in the image.
        absent_tags: names of classes that are not.
        tags_exhaustive: whether every class outside `tags` and `counts` is absent.
        counts: number of objects by class name. Zero means absent.
        extra: evidence for a user's own heads, under the keys that they declare.
        objects: a dict for each object that a person has pointed at, with "points" on it as
            [x, y], a "bbox" as [x, y, width, height], or both, in pixels of the upright photo.
            It may have a "class", points that are "outside" it, and a "segmentation" to keep.
        absent_objects: the same for places that hold no such object, without the last two keys.
    """

    captions: Sequence[str] = field(default_factory=list)
    tags: Sequence[str] = field(default_factory=list)
    absent_tags: Sequence[str] = field(default_factory=list)
    tags_exhaustive: bool = False
    counts: Mapping[str, int] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)
    objects: Sequence[Entry] = field(default_factory=list)
    absent_objects: Sequence[Entry] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, parse in _LIST_PARSERS.items():
            # Most are empty, and a large file makes hundreds of thousands of these.
            empty = type(value := getattr(self, name)) is list and not value
            object.__setattr__(self, name, [] if empty else parse(name, value))
        object.__setattr__(self, "counts", _counts(self.counts))
        if not isinstance(self.tags_exhaustive, bool):
            raise InputError(f"'tags_exhaustive' must be true or false: {self.tags_exhaustive!r}.")
        if not isinstance(self.extra, Mapping):
            raise InputError(f"'extra' must map keys to values: {self.extra!r}.")
        if len(self.captions) > MAX_CAPTIONS:
            raise InputError(f"'captions' holds more than the limit of {MAX_CAPTIONS}.")
        if any(len(caption) > MAX_CAPTION_CHARACTERS for caption in self.captions):
            raise InputError(
                f"A caption is over the limit of {MAX_CAPTION_CHARACTERS:,} characters."
            )

    def __bool__(self) -> bool:
        return any(getattr(self, name) for name in FIELD_NAMES)

    @property
    def has_present_tags(self) -> bool:
        """Whether a tag or a count says that some class is there."""
        return bool(self.tags) or any(self.counts.values())

    @property
    def has_objects(self) -> bool:
        """Whether it points at any place in the image."""
        return bool(self.objects or self.absent_objects)

    @classmethod
    def parse(cls, value: "Evidence | Mapping[str, Any] | None") -> "Evidence":
        """Accept evidence in any of its forms. A field that is None counts as left out."""
        if isinstance(value, Evidence):
            return value
        if value is None:
            return cls()
        if not isinstance(value, Mapping):
            raise InputError(f"Evidence must be an Evidence or a dict of its fields: {value!r}.")
        for key in value:
            if key not in FIELD_NAMES:
                raise InputError(
                    f"Unknown evidence field '{key}'.{suggestion(str(key), FIELD_NAMES)} "
                    "Evidence for a head of your own goes under 'extra'."
                )
        return cls(**{key: item for key, item in value.items() if item is not None})

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set, as they appear in a record or a JSON Lines file."""
        return {name: getattr(self, name) for name in FIELD_NAMES if getattr(self, name)}

    def merge(self, other: "Evidence") -> "Evidence":
        """Everything that either says."""
        return Evidence(
            captions=list(dict.fromkeys([*self.captions, *other.captions])),
            tags=list(dict.fromkeys([*self.tags, *other.tags])),
            absent_tags=list(dict.fromkeys([*self.absent_tags, *other.absent_tags])),
            tags_exhaustive=self.tags_exhaustive or other.tags_exhaustive,
            counts=_agreeing_union("counts", self.counts, other.counts),
            extra=_agreeing_union("extra", self.extra, other.extra),
            objects=[*self.objects, *other.objects],
            absent_objects=[*self.absent_objects, *other.absent_objects],
        )


FIELD_NAMES = tuple(item.name for item in fields(Evidence))


def _texts(name: str, value: Any) -> list[str]:
    # A bare string would otherwise be read letter by letter.
    if isinstance(value, str):
        value = [value]
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        value = list(value)
        if all(isinstance(item, str) for item in value):
            return [item.strip() for item in value if item.strip()]
    raise InputError(f"'{name}' must be a list of strings: {value!r}.")


_LIST_PARSERS: dict[str, Callable[[str, Any], Sequence[Any]]] = {
    **dict.fromkeys(("captions", "tags", "absent_tags"), _texts),
    **dict.fromkeys(OBJECT_FIELDS, parse_objects),
}


def _counts(value: Any) -> dict[str, int]:
    with suppress(AttributeError, OverflowError, TypeError, ValueError):
        counts = {name.strip(): float(count) for name, count in value.items()}
        if all(0 <= count <= MAX_COUNT and count.is_integer() for count in counts.values()):
            return {name: int(count) for name, count in counts.items()}
    raise InputError(
        f"'counts' must map class names to whole numbers from 0 to {MAX_COUNT:,}: "
        f"{reprlib.repr(value)}."
    )


def _agreeing_union(name: str, first: Mapping[str, Any], second: Mapping[str, Any]) -> dict:
    for key in first.keys() & second.keys():
        if first[key] != second[key]:
            raise InputError(f"'{name}' gives '{key}' as both {first[key]!r} and {second[key]!r}.")
    return {**first, **second}

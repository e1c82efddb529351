"""From a table's columns and cells to evidence."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, suggestion
from .evidence import Evidence
from .file_names import normalize_file_name
from .tables import read_records
from .words import fold

# Of several columns that could name the image, the first in this list does.
_USUAL_COLUMNS = {
    "file_name": "filename filepath imagepath imagefile imagename sourcefile file path image photo",
    "captions": "caption captions text description",
    "tags": "tags tag keywords keyword labels",
    "absent_tags": "absenttags absent",
    "counts": "counts",
    "tags_exhaustive": "tagsexhaustive exhaustive",
    "extra": "extra",
    "evidence": "evidence",
}
# What programs and people write in a cell that they have nothing for.
_BLANKS = ("", "-", "n/a", "#n/a", "na", "nan", "null")
_YES, _NO = ("true", "yes", "y", "x", "1", "1.0"), ("false", "no", "n", "0", "0.0")


class Row(NamedTuple):
    """
    Attributes:
        place: where it stands, for messages.
        lists_tags: whether it has a list of tags, even an empty one. An empty cell is no list.
    """

    place: str
    file_name: str
    evidence: Evidence
    lists_tags: bool = False


class Columns:
    """Which field each column is, whatever its case and spacing.

    Attributes:
        ignored: the columns that were met, held something, and are no field.
    """

    def __init__(self, chosen: Mapping[str, str] | None = None) -> None:
        """
        Args:
            chosen: by field, the column to read in place of the usual ones.
        """
        self._chosen = {str(field).lower(): str(name) for field, name in (chosen or {}).items()}
        for field in self._chosen.keys() - _USUAL_COLUMNS.keys():
            raise InputError(f"No field is called '{field}'.{suggestion(field, _USUAL_COLUMNS)}")
        usual = {f: names.split() for f, names in _USUAL_COLUMNS.items() if f not in self._chosen}
        self._fields = {name: field for field, names in usual.items() for name in names}
        self._fields |= {fold(name): field for field, name in self._chosen.items()}
        self._met: set[str] = set()
        self.ignored: dict[str, None] = {}

    def field(self, column: str) -> str | None:
        name = fold(column)
        # "Caption 2" and "tag_3" add to the first.
        numbered = self._fields.get(name.rstrip("0123456789"))
        return self._fields.get(name) or (numbered if numbered != "file_name" else None)

    def read(self, path: Path) -> Iterator[Row]:
        try:
            for place, cells in read_records(path, self.field):
                try:
                    row = self._row(f"{path}, {place}", cells)
                except InputError as error:
                    raise InputError(f"{place}: {error}") from None
                if row:
                    yield row
        except OSError as error:
            raise InputError(f"Cannot read the evidence file {path}: {error.strerror}.") from None
        except InputError as error:
            raise InputError(f"{path}{', ' if str(error)[0].islower() else ': '}{error}") from None

    def check_all_met(self) -> None:
        for field, name in self._chosen.items():
            if field not in self._met:
                raise InputError(f"No column is called '{name}'.{suggestion(name, self.ignored)}")

    def _row(self, place: str, cells: list[tuple[str, Any]]) -> Row | None:
        names, evidence, lists_tags = {}, Evidence(), False
        for column, value in cells:
            field = self.field(column)
            self._met.add(field or "")
            if _is_blank(value):
                continue
            if field in ("extra", "evidence") and not isinstance(value := _mapping(value), dict):
                # A column of notes.
                field = None
            if field == "file_name":
                names[list(self._fields).index(fold(column))] = value
            elif field:
                given = {field: _PARSERS[field](value)} if field in _PARSERS else value
                evidence = evidence.merge(Evidence.parse(given))
                lists_tags |= isinstance(given.get("tags"), list) and not isinstance(value, str)
            elif column:
                self.ignored[column] = None
        name = names[min(names)] if names else None
        if isinstance(name, str | int):
            return Row(place, normalize_file_name(str(name)), evidence, lists_tags)
        if evidence or name:
            raise InputError("'file_name' must name the image.")
        return None


def _is_blank(value: Any) -> bool:
    return value is None or (
        isinstance(value, str | float) and str(value).strip().lower() in _BLANKS
    )


def split_tags(value: Any) -> Any:
    """A list, or a string with commas, semicolons, bars or lines, such as a printed list."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | int | float | None) for item in items):
        return value
    parts = (part for item in items for part in re.split(r"[,;|\r\n]", str(item or "")))
    words = (part.strip().strip("[]'\"#").strip() for part in parts)
    return [word for word in words if not _is_blank(word)]


def _captions(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    # A spreadsheet turns a caption such as 2019 into a number or a date.
    return [
        one if isinstance(one, dict | list) else str(one) for one in items if not _is_blank(one)
    ]


def split_counts(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    evidence = Evidence()
    for pair in filter(str.strip, re.split(r"[,;|\r\n]", value.strip(" {}"))):
        if not (found := re.fullmatch(r"(.+)[=:]\s*(\d+)\s*", pair)):
            raise InputError(f"Counts are pairs such as dog=2, not '{pair}'.")
        evidence = evidence.merge(Evidence(counts={found[1].strip(" '\""): int(found[2])}))
    return evidence.counts


def _yes_or_no(value: Any) -> Any:
    word = str(value).strip().lower()
    return word in _YES if word in (*_YES, *_NO) else value


def _mapping(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "captions": _captions,
    "tags": split_tags,
    "absent_tags": split_tags,
    "counts": split_counts,
    "tags_exhaustive": _yes_or_no,
    "extra": dict,
}

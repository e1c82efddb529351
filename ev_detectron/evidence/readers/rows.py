"""From a table's columns and cells to evidence."""

import ast
import json
import math
import posixpath
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError, suggestion
from ..evidence import FIELD_NAMES, Evidence
from ..objects import ENTRY_KEYS
from ..text.words import fold
from .file_names import normalize_file_name
from .tables import Record, read_records

# Of several columns that could name the image, the first in this list does.
_USUAL_COLUMNS = {
    "file_name": "filename filepath imagepath imagefile imagename sourcefile file path image photo",
    "folder": "directory folder dir subfolder subdirectory foldername folderpath dirname",
    "captions": "caption captions text description",
    "tags": "tags tag keywords keyword labels",
    "absent_tags": "absenttags absent",
    "counts": "counts",
    "confidence": "confidence conf probability present ispresent",
    "tags_exhaustive": "tagsexhaustive exhaustive isexhaustive",
    "objects": "objects",
    "absent_objects": "absentobjects",
    "extra": "extra",
    "evidence": "evidence",
}
# What programs and people write in a cell that they have nothing for.
_BLANKS = ("", "-", "n/a", "#n/a", "na", "nan", "null")
_YES = ("true", "t", "yes", "y", "x", "1", "1.0", "present")
_NO = ("false", "f", "no", "n", "0", "0.0", "absent")
# NumPy prints a list as ['dog' 'cat'], and hashtags have only spaces between them.
_TAG_SEPARATOR = re.compile(r"""[,;|\r\n]|['"] +['"]| #""")
# pandas, Excel and R save a column that had no header under such a name.
_NO_HEADER = re.compile(r"((Unnamed: |Column ?|\.\.\.|X\.)\d+)?", re.IGNORECASE)


class Row(NamedTuple):
    """One row of an evidence file.

    Attributes:
        place: where it stands, for messages.
        path: the image with its folders, where other columns tell more of those than `file_name`.
        no_tags: whether it has an empty list of tags. An empty cell is no list.
        partial: whether it says that its tags are not exhaustive, or has cells that were not read.
    """

    place: str
    file_name: str
    evidence: Evidence
    path: str = ""
    no_tags: bool = False
    partial: bool = False


class Columns:
    """Which field each column is, whatever its case and spacing.

    Attributes:
        met: the fields that some column was.
        ignored: the columns that were met, held something, and are no field.
        dropped: the cells that were not read, each with its place.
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
        self._rows: dict[Path, list[Row]] = {}
        self.met: set[str] = set()
        self.ignored: dict[str, None] = {}
        self.dropped: list[str] = []

    def field(self, column: str) -> str | None:
        """The field that a column holds, if any."""
        name = fold(column)
        # "Caption 2" and "tags.1" add to the first, and "Present?" is "present".
        numbered = self._fields.get(re.sub(r"(?<=[^\W\d])[\W\d]+$", "", name))
        return self._fields.get(name) or (numbered if numbered != "file_name" else None)

    def read(self, path: Path) -> list[Row]:
        """The file's rows, which are parsed once. An `InputError` names the file and the row."""
        if path not in self._rows:
            self._rows[path] = list(self._parse(path))
        return self._rows[path]

    def _parse(self, path: Path) -> Iterator[Row]:
        try:
            for place, cells in _latest_corrections(read_records(path, self.field)):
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
        """Refuse a chosen column that no file had."""
        for field, name in self._chosen.items():
            if field not in self.met:
                raise InputError(f"No column is called '{name}'.{suggestion(name, self.ignored)}")

    def _row(self, place: str, cells: list[tuple[str, Any]]) -> Row | None:
        names: dict[int, Any] = {}
        evidence, folder, confidences, dropped = Evidence(), "", [], []
        no_tags = says_partial = False
        for column, value in cells:
            field = self.field(column)
            self.met.add(field or "")
            # A tag may lack a confidence, but a blank under "present" leaves it unknown.
            if _is_blank(value) and (field != "confidence" or "present" not in fold(column)):
                continue
            if field == "file_name":
                names[list(self._fields).index(fold(column))] = value
                # Beside a file name, a "path" may hold only the folder.
                if fold(column) == "path" and not posixpath.splitext(str(value))[1]:
                    folder = folder or str(value)
            elif field == "folder":
                folder = str(value)
            elif field == "confidence":
                confidences.append(_confidence(value))
            elif field in _PARSERS and (given := _PARSERS[field](value)) is not None:
                given = given if field == "evidence" else {field: given}
                evidence = evidence.merge(Evidence.parse(given))
                no_tags |= (value if field == "tags" else given.get("tags")) == []
                says_partial |= given.get("tags_exhaustive") is False
            elif not _NO_HEADER.fullmatch(column):
                self.ignored[column] = None
            # A number under no header is the row's index.
            elif not str(value).strip().isdecimal():
                dropped.append(f"'{value}' under no header")
        if len(confidences) == len(evidence.tags) == 1 and confidences[0] <= 0:
            evidence = replace(evidence, tags=[]).merge(Evidence(absent_tags=evidence.tags))
        elif not all(confidence >= 0.5 for confidence in confidences):
            dropped += [f"the uncertain '{tag}'" for tag in (*evidence.tags, *evidence.counts)]
            evidence = replace(evidence, tags=[], counts={})
        self.dropped += [f"{cell} ({place})" for cell in dropped]

        name = names[min(names)] if names else None
        if isinstance(name, str | int):
            name = normalize_file_name(str(name))
            path = _fuller_path(name, [*map(str, names.values()), posixpath.join(folder, name)])
            return Row(place, name, evidence, path, no_tags, says_partial or bool(dropped))
        if evidence or name:
            raise InputError("'file_name' must name the image.")
        return None


def _latest_corrections(records: Iterable[Record]) -> Iterator[Record]:
    """In the file that `review` writes, an image's last row replaces its earlier ones."""
    latest = {}
    for place, cells in records:
        if (row := dict(cells)).get("generator") != "ev_detectron":
            yield place, cells
        else:
            kept = [(key, value) for key, value in cells if key in ("file_name", *FIELD_NAMES)]
            latest[str(row.get("file_name"))] = place, kept
    yield from latest.values()


def _fuller_path(name: str, paths: list[str]) -> str:
    """The first of `paths` that puts folders before `name`, or nothing."""
    return next((path for path in map(normalize_file_name, paths) if path.endswith(f"/{name}")), "")


def _is_blank(value: Any) -> bool:
    return value is None or (
        isinstance(value, str | float) and str(value).strip().lower() in _BLANKS
    )


def split_tags(value: Any) -> Any:
    """A list, or a string with commas, semicolons, bars or lines, such as a printed list."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | int | float | None) for item in items):
        return value
    parts = (part for item in items for part in _TAG_SEPARATOR.split(str(item or "")))
    words = (part.strip().strip("[]{}'\"#").strip() for part in parts)
    return [word for word in words if not _is_blank(word)]


def _captions(value: Any) -> Any:
    items = value if isinstance(value, list) else _printed_list(value) or [value]
    # A spreadsheet turns a caption such as 2019 into a number or a date.
    return [
        item if isinstance(item, dict | list) else str(item)
        for item in items
        if not _is_blank(item)
    ]


def _printed_list(cell: Any) -> list[Any] | None:
    """The list that a cell spells in JSON or in Python, if it does."""
    if not isinstance(cell, str) or not re.match(r"""\s*\[\s*['"]""", cell):
        return None
    try:
        # NumPy leaves out the commas, and Python would then join the strings.
        items = ast.literal_eval(re.sub(r"""(['"])\s+(['"])""", r"\1,\2", cell.strip()))
    except (ValueError, SyntaxError):
        return None
    return items if isinstance(items, list) else None


def split_counts(value: Any) -> Any:
    """From "dog=2; cat=1" to a dict. Other values pass unchanged."""
    if not isinstance(value, str):
        return value
    evidence = Evidence()
    for pair in filter(str.strip, re.split(r"[,;|\r\n]", value.strip(" {}"))):
        if not (found := re.fullmatch(r"(.+)[=:]\s*(\d+)\s*", pair)):
            raise InputError(f"Counts are pairs such as dog=2, not '{pair}'.")
        evidence = evidence.merge(Evidence.parse({"counts": {found[1].strip(" '\""): found[2]}}))
    return evidence.counts


def _yes_or_no(value: Any) -> Any:
    word = str(value).strip().lower()
    return word in _YES if word in (*_YES, *_NO) else value


def _confidence(value: Any) -> float:
    """From a fraction, a percentage, or a yes or no. NaN for any other cell."""
    text = str(value).replace(",", ".")
    try:
        number = float(_yes_or_no(text.replace("%", "")))
    except ValueError:
        return math.nan
    return number / 100 if number > 1 or "%" in text else number


def _objects(value: Any) -> list[Any] | None:
    """None for what other tools keep under this name: words, a number, or a table of labels."""
    if isinstance(value, str) and re.match(r"\s*\[\s*[{\]]", value):
        try:
            # pandas prints a list in Python's spelling.
            value = json.loads(value) if '"' in value else ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, RecursionError):
            raise InputError(f"These objects are not JSON: {reprlib.repr(value)}.") from None
    ours = isinstance(value, list) and all(
        isinstance(entry, dict) and entry.keys() & ENTRY_KEYS for entry in value
    )
    return value if ours else None


def _mapping(value: Any) -> dict[str, Any] | None:
    """None for a cell of notes."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "captions": _captions,
    "tags": split_tags,
    "absent_tags": split_tags,
    "counts": split_counts,
    "tags_exhaustive": _yes_or_no,
    "objects": _objects,
    "absent_objects": _objects,
    "extra": _mapping,
    "evidence": _mapping,
}

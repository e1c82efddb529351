"""From a table's columns and cells to evidence."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError, suggestion
from ..evidence import FIELD_NAMES, Evidence
from ..text.words import fold
from .cells import (
    confidence,
    is_blank,
    mapping,
    object_entries,
    split_captions,
    split_counts,
    split_tags,
    yes_or_no,
)
from .file_names import normalize_file_name
from .one_hot import ClassColumns
from .photo_metadata import property_field, texts_in, written_captions
from .tables import NAME_THE_COLUMN, Record, read_records

# Of several columns that could name the image, the first in this list does.
_USUAL_COLUMNS = {
    "file_name": "filename filepath imagepath imagefile imagename sourcefile file path image photo "
    "imageid",
    "folder": "directory folder dir subfolder subdirectory foldername folderpath dirname",
    "captions": "caption captions text description sentence sentences",
    "tags": "tags tag keywords keyword labels labelname",
    "absent_tags": "absenttags absent",
    "counts": "counts",
    "confidence": "confidence conf probability present ispresent",
    "tags_exhaustive": "tagsexhaustive exhaustive isexhaustive",
    "objects": "objects",
    "absent_objects": "absentobjects",
    "extra": "extra",
    "evidence": "evidence",
    "replace": "replace",
}
_USUAL_FIELDS = {name: field for field, names in _USUAL_COLUMNS.items() for name in names.split()}
_NAME_RANKS = {name: rank for rank, name in enumerate(_USUAL_COLUMNS["file_name"].split())}
# A column that holds captions only beside another: in Flickr30k, Karpathy's splits and gallery-dl.
_CAPTIONS_BESIDE = {"comment": "commentnumber", "raw": "sentids", "content": "tweetid"}
# pandas, Excel and R save a column that had no header under such a name.
_NO_HEADER = re.compile(r"((Unnamed: |Column ?|\.\.\.|X\.)\d+)?", re.IGNORECASE)
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "captions": split_captions,
    "tags": split_tags,
    "absent_tags": split_tags,
    "counts": split_counts,
    "tags_exhaustive": yes_or_no,
    "objects": object_entries,
    "absent_objects": object_entries,
    "extra": mapping,
    "evidence": mapping,
}
_METADATA_PARSERS = _PARSERS | {
    "captions": written_captions,
    "tags": lambda value: split_tags(texts_in(value)),
}
_NOTHING = Evidence()


class Row(NamedTuple):
    """One row of an evidence file.

    Attributes:
        place: where it stands, for messages.
        path: the image with its folders, where other columns tell more of those than `file_name`.
        no_tags: whether it has an empty list of tags. An empty cell is no list.
        partial: whether it says that its tags are not exhaustive, or has cells that were not read.
        replaces: the fields in which it replaces what earlier sources say.
    """

    place: str
    file_name: str
    evidence: Evidence
    path: str = ""
    no_tags: bool = False
    partial: bool = False
    replaces: frozenset[str] = frozenset()


class _Layout(NamedTuple):
    """How one file is read: each column's field, each field's parser, and the one-hot columns."""

    fields: Mapping[str, str | None]
    parsers: Mapping[str, Callable[[Any], Any]]
    classes: ClassColumns | None = None


class Columns:
    """Which field each column is, whatever its case and spacing.

    Attributes:
        met: the fields that some column was.
        ignored: the columns that were met, held something, and are no field.
        dropped: the cells that were not read, each with its place.
        class_columns: for each one-hot table, the columns that were taken for classes.
    """

    def __init__(self, chosen: Mapping[str, str] | None = None) -> None:
        """
        Args:
            chosen: by field, the column to read in place of the usual ones, in a file that has it.
        """
        self._chosen = {str(field).lower(): str(name) for field, name in (chosen or {}).items()}
        for field in self._chosen.keys() - _USUAL_COLUMNS.keys():
            raise InputError(f"No field is called '{field}'.{suggestion(field, _USUAL_COLUMNS)}")
        self._chosen_fields = {fold(name): field for field, name in self._chosen.items()}
        self._unmet, self._seen = dict(self._chosen), set[str]()
        self._rows: dict[Path, list[Row]] = {}
        self.met: set[str] = set()
        self.ignored: dict[str, None] = {}
        self.dropped: list[str] = []
        self.class_columns: list[Sequence[str]] = []

    def field(self, column: str) -> str | None:
        """The field that a column holds, if any."""
        return _look_up(column, self._chosen_fields) or _look_up(column, _USUAL_FIELDS)

    def read(self, path: Path) -> list[Row]:
        """The file's rows, which are parsed once. An `InputError` names the file and the row."""
        if path not in self._rows:
            self._rows[path] = list(self._parse(path))
        return self._rows[path]

    def read_sidecar(self, record: Record) -> Row:
        """The row of a JSON file that is about one image. Its place is the file's path."""
        fields = self._fields(record.columns, metadata=True)
        return self._row(record.place, record, _Layout(fields, _METADATA_PARSERS))

    def check_all_met(self) -> None:
        """Refuse a chosen column that no file had."""
        for name in self._unmet.values():
            raise InputError(f"No column is called '{name}'.{suggestion(name, sorted(self._seen))}")

    def _parse(self, path: Path) -> Iterator[Row]:
        try:
            records = list(_latest_corrections(read_records(path, self.field)))
            layout = self._layout(records)
            for record in records:
                try:
                    row = self._row(f"{path}, {record.place}", record, layout)
                    if row.evidence and not row.file_name:
                        raise InputError("'file_name' must name the image.")
                except InputError as error:
                    raise InputError(f"{record.place}: {error}") from None
                if row.file_name:
                    yield row
        except OSError as error:
            raise InputError(f"Cannot read the evidence file {path}: {error.strerror}.") from None
        except InputError as error:
            raise InputError(f"{path}{', ' if str(error)[0].islower() else ': '}{error}") from None

    def _layout(self, records: Sequence[Record]) -> _Layout:
        headers = dict.fromkeys(record.columns for record in records)
        columns = list(dict.fromkeys(column for header in headers for column in header))
        from_exiftool = "SourceFile" in columns
        fields = self._fields(columns, metadata=from_exiftool)
        found = set(fields.values())
        if records and "file_name" not in found:
            message = f"No column names the images: {columns[:20]}. {NAME_THE_COLUMN}"
            if len(records) == 1:
                message += " To read the JSON file beside each image: `evidence` json"
            raise InputError(message)
        if from_exiftool or found & {"tags", "counts", "evidence"}:
            return _Layout(fields, _METADATA_PARSERS if from_exiftool else _PARSERS)
        others = [name for name in columns if not fields[name] and not _NO_HEADER.fullmatch(name)]
        classes = ClassColumns(records, others, captions="captions" in found)
        if not classes.names:
            return _Layout(fields, _PARSERS)
        self.met.add("tags")
        self.class_columns.append(classes.names)
        return _Layout(fields | dict.fromkeys(classes.names, "class"), _PARSERS, classes)

    def _fields(self, columns: Sequence[str], *, metadata: bool) -> dict[str, str | None]:
        """The field of each of one file's columns.

        Args:
            metadata: whether the columns are the properties of a photo, such as "XMP:Title".
        """
        folded = set(map(fold, columns))
        chosen = {column: _look_up(column, self._chosen_fields) for column in columns}
        taken, fields = set(filter(None, chosen.values())), {}
        for column in columns:
            field = _look_up(column, _USUAL_FIELDS) or (
                property_field(column) if metadata else None
            )
            if _CAPTIONS_BESIDE.get(fold(column)) in folded:
                field = "captions"
            fields[column] = chosen[column] or (None if field in taken else field)
        self._unmet = {field: name for field, name in self._unmet.items() if field not in taken}
        self._seen.update(columns)
        self.met.update(filter(None, fields.values()))
        return fields

    def _row(self, place: str, record: Record, layout: _Layout) -> Row:
        """Its `file_name` is empty if no cell names the image."""
        cells: dict[str, list[tuple[str, Any]]] = {}
        parts, dropped, no_tags = [], [], False
        for column, value in zip(record.columns, record.cells, strict=True):
            if (field := layout.fields[column]) == "class":
                continue
            # A tag may lack a confidence, but a blank under "present" leaves it unknown.
            if is_blank(value) and (field != "confidence" or "present" not in fold(column)):
                continue
            if field == "replace" and not isinstance(yes_or_no(value), bool):
                self.ignored[column] = None
            elif field and field not in layout.parsers:
                cells.setdefault(field, []).append((column, value))
            elif field and (given := layout.parsers[field](value)) is not None:
                parts.append(given if field == "evidence" else {field: given})
                no_tags |= (value if field == "tags" else parts[-1].get("tags")) == []
            elif not _NO_HEADER.fullmatch(column):
                self.ignored[column] = None
            # A number under no header is the row's index.
            elif not str(value).strip().isdecimal():
                dropped.append(f"'{value}' under no header")
        if layout.classes:
            given, unread = layout.classes.read(record.to_dict())
            parts.append({field: value for field, value in given.items() if value})
            dropped += unread

        evidence = _sum(parts)
        confidences = [confidence(value) for _, value in cells.get("confidence", [])]
        if len(confidences) == len(evidence.tags) == 1 and confidences[0] <= 0:
            evidence = replace(evidence, tags=[]).merge(Evidence(absent_tags=evidence.tags))
        elif not all(number >= 0.5 for number in confidences):
            dropped += [f"the uncertain '{tag}'" for tag in (*evidence.tags, *evidence.counts)]
            evidence = replace(evidence, tags=[], counts={})
        self.dropped += [f"{cell} ({place})" for cell in dropped]

        name, path = _image_name(cells.get("file_name", []), cells.get("folder", []))
        partial = bool(dropped) or any(part.get("tags_exhaustive") is False for part in parts)
        replacing = any(yes_or_no(value) is True for _, value in cells.get("replace", []))
        replaces = frozenset[str]().union(*parts if replacing else ())
        return Row(place, name, evidence, path, no_tags, partial, replaces)


def _look_up(column: str, fields: Mapping[str, str]) -> str | None:
    name = fold(column)
    # "Caption 2" and "tags.1" add to the first, and "Present?" is "present".
    numbered = fields.get(re.sub(r"(?<=[^\W\d])[\W\d]+$", "", name))
    return fields.get(name) or (numbered if numbered != "file_name" else None)


def _sum(parts: Sequence[Mapping[str, Any]]) -> Evidence:
    """The evidence of a row's cells, each given as a dict of fields."""
    fields = {field: value for part in parts for field, value in part.items()}
    whole = [fields] if len(fields) == sum(map(len, parts)) else parts
    # Merging also drops repeats.
    return reduce(Evidence.merge, map(Evidence.parse, whole), _NOTHING)


def _image_name(
    names: Sequence[tuple[str, Any]], folders: Sequence[tuple[str, Any]]
) -> tuple[str, str]:
    """A `Row`'s `file_name` and `path`, from the (column, cell) pairs of those fields."""
    texts = {
        fold(column): str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        for column, cell in names
        if isinstance(cell, str | int | float)
    }
    if not texts:
        return "", ""
    name = texts[min(texts, key=lambda column: _NAME_RANKS.get(column, -1))]
    # Flickr's token files number each image's captions, and ="007" keeps the zeros in Excel.
    name = normalize_file_name(re.sub(r'^="(.+)"$|(\.\w{3,4})#\d+$', r"\1\2", name.strip()))
    # Beside a file name, a "path" may hold only the folder.
    paths = (texts.get(column, "") for column in ("path", "filepath"))
    bare = next((path for path in paths if path and not posixpath.splitext(path)[1]), "")
    folder = str(folders[-1][1]) if folders else bare if len(texts) > 1 else ""
    return name, _fuller_path(name, [*texts.values(), posixpath.join(folder, name)])


def _latest_corrections(records: Iterable[Record]) -> Iterator[Record]:
    """In the file that `review` writes, an image's last row replaces its earlier ones."""
    latest = {}
    for record in records:
        row = record.to_dict() if "generator" in record.columns else {}
        if row.get("generator") != "ev_detectron":
            yield record
        else:
            kept = {key: value for key, value in row.items() if key in ("file_name", *FIELD_NAMES)}
            latest[str(row.get("file_name"))] = Record.of(record.place, kept | {"replace": True})
    yield from latest.values()


def _fuller_path(name: str, paths: list[str]) -> str:
    """The first of `paths` that puts folders before `name`, or nothing."""
    return next((path for path in map(normalize_file_name, paths) if path.endswith(f"/{name}")), "")

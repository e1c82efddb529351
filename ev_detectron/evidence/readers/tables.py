"""The records of a JSON, JSON Lines, CSV, TSV or xlsx file, as people and programs save them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import ftfy

from ...errors import InputError

MAX_FILE_BYTES = 2_000_000_000
# A header must be among so many lines or rows from the top.
_HEADER_ROWS, _HEADER_CHARACTERS = 50, 100_000
_TEXT_TABLES = (".csv", ".tsv", ".tab", ".txt")
_JSON = (".json", ".jsonl", ".ndjson")

# Where it stands in the file, and its (column, value) pairs. A table may repeat a column.
Record = tuple[str, list[tuple[str, Any]]]
FieldOf = Callable[[str], str | None]


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 with a byte order mark, Windows-1252, or UTF-8 with parts in Windows-1252."""
    return ftfy.fix_encoding(ftfy.guess_bytes(data)[0]).removeprefix("\N{BYTE ORDER MARK}")


def read_records(path: Path, field_of: FieldOf) -> Iterator[Record]:
    """The file's records, read by its suffix.

    Args:
        field_of: the field that a column's name stands for, by which a header is known.
    """
    suffix = path.suffix.lower()
    if suffix not in (*_TEXT_TABLES, *_JSON, ".xlsx", ".xlsm"):
        raise InputError("This kind of file is not read. Save it as .csv, .xlsx, .json or .jsonl.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"It is over the limit of {MAX_FILE_BYTES / 1e9:g} GB.")
    if suffix in _JSON:
        return _json_records(decode(path.read_bytes()), field_of)
    if suffix in _TEXT_TABLES:
        return _text_records(decode(path.read_bytes()), field_of)
    return _workbook_records(path, field_of)


def _header_rank(cells: Sequence[str], field_of: FieldOf) -> tuple[bool, bool, bool]:
    """How much a row looks like the header. A title may well be the word "Photo"."""
    fields = set(filter(None, map(field_of, cells)))
    return "file_name" in fields, len(fields) > 1, len(_filled(cells)) > 1


def _text_records(text: str, field_of: FieldOf) -> Iterator[Record]:
    lines = io.StringIO(text, newline="").readlines()
    # The separator is the one that splits the header. Tags may hold any of the others.
    headers = [
        (_header_rank(cells, field_of), -start, len(cells), separator)
        for start, line in enumerate(lines[:_HEADER_ROWS])
        for separator in ",;\t|"
        for cells in csv.reader(
            [line[:_HEADER_CHARACTERS]], delimiter=separator, skipinitialspace=True
        )
    ]
    if not headers or not max(headers)[0][0]:
        raise _no_header(next(filter(str.strip, lines), ""))
    _, start, _, separator = max(headers)
    return _below_header(_text_rows(lines, -start, separator), "")


def _text_rows(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    number = start
    try:
        for number, cells in enumerate(reader, start=start + 1):
            yield number, cells
    except csv.Error as error:
        raise InputError(
            f"Row {number + 1} has a stray quotation mark or a huge cell ({error})."
        ) from None


def _workbook_records(path: Path, field_of: FieldOf) -> Iterator[Record]:
    """The records of every visible sheet that has a header."""
    import openpyxl

    try:
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = [sheet for sheet in book if sheet.sheet_state == "visible"]
            first, found = "", False
            for sheet in sheets:
                # Some programs state a wrong size, which would cut the rows short.
                sheet.reset_dimensions()
                top = [_filled(cells) for cells in islice(sheet.values, _HEADER_ROWS)]
                first = first or ", ".join(next(filter(None, top), []))
                ranks = [_header_rank(cells, field_of) for cells in top]
                if ranks and max(ranks)[0]:
                    start, found = ranks.index(max(ranks)), True
                    shown = ([_shown(cell) for cell in cells] for cells in sheet.iter_rows())
                    rows = islice(enumerate(shown, start=1), start, None)
                    yield from _below_header(rows, f"sheet '{sheet.title}', " if sheets[1:] else "")
    except (BadZipFile, KeyError, ParseError) as error:
        raise InputError(f"It is no xlsx workbook, or a damaged one ({error}).") from None
    if not found:
        raise _no_header(first)


def _shown(cell: Any) -> Any:
    """A workbook's cell as Excel shows it: with its leading zeros, and without `_x000D_`."""
    from openpyxl.utils.escape import unescape

    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return unescape(cell.value) if isinstance(cell.value, str) else cell.value


def _filled(cells: Iterable[Any]) -> list[str]:
    return [text for cell in cells if cell is not None and (text := str(cell).strip())]


def _no_header(first_row: str) -> InputError:
    return InputError(
        f"No column names the images, as 'file_name' would. "
        f"It begins: {first_row.strip()[:200]!r}. Add a header, or give the column's name."
    )


def _below_header(rows: Iterator[tuple[int, Sequence[Any]]], sheet: str) -> Iterator[Record]:
    header = [str(cell or "").strip() for cell in next(rows)[1]]
    while not header[-1]:
        header.pop()
    for number, cells in rows:
        if surplus := _filled(cells[len(header) :]):
            raise InputError(
                f"{sheet}row {number} has '{surplus[0]}' past the last column. Put quotation marks "
                "around a cell that holds the separator, or name that column."
            )
        # Files that were joined repeat their header.
        if _filled(cells) not in ([], _filled(header)):
            yield f"{sheet}row {number}", list(zip_longest(header, cells[: len(header)]))


def _json_records(text: str, field_of: FieldOf) -> Iterator[Record]:
    values = list(_json_values(text))
    only = values[0][1] if len(values) == 1 else None
    if isinstance(only, dict) and not any(
        field_of(k) == "file_name" and isinstance(v, str) for k, v in only.items()
    ):
        values = _unwrapped(only)
    elif isinstance(only, list):
        values = [(f"row {number}", row) for number, row in enumerate(only, start=1)]
    for place, row in values:
        if not isinstance(row, dict):
            raise InputError(f"{place}: Expected a JSON object for each image.")
        yield place, list(row.items())


def _json_values(text: str) -> Iterator[tuple[str, Any]]:
    """One value, or one after another."""
    decoder, blank = json.JSONDecoder(object_pairs_hook=_as_object), re.compile(r"\S")
    line, start, end = 1, 0, 0
    while found := blank.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno}: This is not JSON ({error.msg}).") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {line}: {error}") from None
        yield f"line {line}", value


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        keys = [key for key, _ in pairs]
        repeated = next(key for key, unique in zip_longest(keys, row) if key != unique)
        raise InputError(f"The key '{repeated}' appears twice.")
    return row


def _unwrapped(content: dict[str, Any]) -> list[tuple[str, Any]]:
    """The rows of a COCO or LVIS file, of `{"data": [rows]}`, or of rows by file name."""
    if isinstance(content.get("images"), list) and content.keys() & {"annotations", "categories"}:
        try:
            return list(_coco_rows(content))
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"It is not a whole COCO or LVIS file: {error!r}.") from None
    lists = [v for v in content.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) == 1:
        return [(f"row {number}", row) for number, row in enumerate(lists[0], start=1)]
    rows = {name: {"caption": v} if isinstance(v, str) else v for name, v in content.items()}
    return [
        (f"key '{name}'", {"file_name": name, **row} if isinstance(row, dict) else row)
        for name, row in rows.items()
    ]


def _coco_rows(content: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Captions, and LVIS's negative categories. Objects are labels, and no evidence."""
    names = {category["id"]: category["name"] for category in content.get("categories") or []}
    files = {}
    for image in content["images"]:
        files[image["id"]] = name = coco_file_name(image)
        fields = {
            key: image[key] for key in image.keys() & {"caption", "captions", "tags", "evidence"}
        }
        absent = lvis_absent_tags(image, names)
        yield f"image {image['id']}", {"file_name": name, **fields, "absent_tags": absent}
    for annotation in content.get("annotations") or []:
        if "caption" in annotation:
            row = {"file_name": files[annotation["image_id"]], "caption": annotation["caption"]}
            yield f"image {annotation['image_id']}", row


def lvis_absent_tags(image: dict[str, Any], names: dict[int, str]) -> list[str]:
    """The classes that LVIS has verified an image to lack. `names` are by category id."""
    return [names[number] for number in image.get("neg_category_ids", [])]


def coco_file_name(image: dict[str, Any]) -> str:
    """LVIS has only the address of each of COCO's images."""
    return image.get("file_name") or image["coco_url"].rpartition("/")[2]

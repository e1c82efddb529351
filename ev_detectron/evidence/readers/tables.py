"""The records of a JSON, JSON Lines, CSV, TSV or xlsx file, as people and programs save them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import ftfy

from ...errors import InputError
from .excel_cells import shown

MAX_FILE_BYTES = 2_000_000_000
NAME_THE_COLUMN = "Call that column 'file_name', or name it with `columns['file_name']`."
# A header must be among so many lines or rows from the top.
_HEADER_ROWS, _HEADER_CHARACTERS = 50, 100_000
_TEXT_TABLES = (".csv", ".tsv", ".tab", ".txt", ".token")
_JSON = (".json", ".jsonl", ".ndjson")
# How a row about a photo begins. Flickr's token files put a caption's number after the name.
_PHOTO = r"[^\t|,;\n]*\.(?i:jpe?g|png|gif|webp|hei[cf]|avif|tiff?|bmp)"
_TOKEN_ROW = re.compile(rf'{_PHOTO}#\d+"?([\t|,; ])')
_PHOTO_ROW = re.compile(rf"{_PHOTO}(#\d+)? *[\t|,;]")
# One row of Flickr30k's results.csv lacks the bar before its caption.
_ROW_WITHOUT_BAR = re.compile(r"^(\d+\.jpg\| \d) +(?=[A-Z])", re.MULTILINE)

FieldOf = Callable[[str], str | None]


class Record(NamedTuple):
    """A row as the file has it: where it stands, and its cells. A table may repeat a column."""

    place: str
    columns: tuple[str, ...]
    cells: Sequence[Any]

    @classmethod
    def of(cls, place: str, row: Mapping[str, Any]) -> "Record":
        """From a JSON object."""
        return cls(place, tuple(row), tuple(row.values()))

    def to_dict(self) -> dict[str, Any]:
        """The cells by column."""
        return dict(zip(self.columns, self.cells, strict=True))


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 with a byte order mark, Windows-1252, or UTF-8 with parts in Windows-1252."""
    return ftfy.fix_encoding(ftfy.guess_bytes(data)[0]).removeprefix("\N{BYTE ORDER MARK}")


def read_records(path: Path, field_of: FieldOf) -> Iterator[Record]:
    """The file's records, read by its suffix.

    Args:
        field_of: the field that a column's name stands for, by which a header is known.
    """
    suffix, size = path.suffix.lower(), path.stat().st_size
    if suffix == ".xmp":
        raise InputError("To read the XMP file beside each image: `evidence` xmp")
    if suffix not in (*_TEXT_TABLES, *_JSON, ".xlsx", ".xlsm"):
        raise InputError("This kind of file is not read. Save it as .csv, .xlsx, .json or .jsonl.")
    if size > MAX_FILE_BYTES:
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
    if text.startswith("image_name| comment_number| comment"):
        text = _ROW_WITHOUT_BAR.sub(r"\1| ", text)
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
    if headers and max(headers)[0][0]:
        _, start, _, separator = max(headers)
        return _below_header(_text_rows(lines, -start, separator), "", separator)
    if found := next(filter(None, map(_TOKEN_ROW.match, lines[:_HEADER_ROWS])), None):
        return _token_records(lines, found[1])
    raise _no_header(next(filter(str.strip, lines), ""))


def _token_records(lines: list[str], separator: str) -> Iterator[Record]:
    """The lines of Flickr8k's and Flickr30k's token files: "a.jpg#0", a tab, and a caption."""
    if separator == " ":
        lines, separator = [line.replace(" ", "\t", 1) for line in lines], "\t"
    for number, cells in _text_rows(lines, 0, separator):
        if _filled(cells[:1]):
            caption = separator.join(_filled(cells[1:]))
            yield Record(f"row {number}", ("file_name", "caption"), (cells[0], caption))


def _text_rows(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    number = start
    while start < len(lines):
        rest = (lines[index] for index in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        first = start
        try:
            for cells in reader:
                end = first + reader.line_num
                if end > start + 1 and _swallows_rows(lines[start:end]):
                    raise csv.Error("it runs on into the next rows")
                start, number = end, number + 1
                yield number, cells
        except csv.Error as error:
            # Programs that split by tabs or bars seldom quote, so a caption may open with a quote.
            if separator not in "\t|" or '"' not in lines[start]:
                raise InputError(
                    f"Row {number + 1} has a stray quotation mark or a huge cell ({error}). "
                    'Within a quoted cell, write the mark twice: "a ""Stop"" sign".'
                ) from None
            yield (number := number + 1), [cell.strip() for cell in lines[start].split(separator)]
            start += 1


def _swallows_rows(lines: Sequence[str]) -> bool:
    """Whether a quoted cell of several lines is really rows about several photos."""
    return bool(_PHOTO_ROW.match(lines[0])) and any(map(_PHOTO_ROW.match, lines[1:]))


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
                    values = ([shown(cell) for cell in cells] for cells in sheet.iter_rows())
                    rows = islice(enumerate(values, start=1), start, None)
                    yield from _below_header(rows, f"sheet '{sheet.title}', " if sheets[1:] else "")
    except (BadZipFile, KeyError, ParseError) as error:
        raise InputError(f"It is no xlsx workbook, or a damaged one ({error}).") from None
    if not found:
        raise _no_header(first)


def _filled(cells: Iterable[Any]) -> list[str]:
    return [text for cell in cells if cell is not None and (text := str(cell).strip())]


def _no_header(first_row: str) -> InputError:
    if not first_row.strip():
        return InputError("No column names the images. The file is empty.")
    advice = NAME_THE_COLUMN
    if found := _PHOTO_ROW.match(first_row):
        captions, tags = (f"file_name{found[0][-1]}{name}" for name in ("caption", "tags"))
        tabs = ", with a tab between the names" if "\t" in tags else ""
        advice = f"Add a header above it, such as '{captions}' or '{tags}'{tabs}."
    return InputError(
        f"No column names the images. It begins: {first_row.strip()[:200]!r}. {advice}"
    )


def _below_header(
    rows: Iterator[tuple[int, Sequence[Any]]], sheet: str, separator: str = ""
) -> Iterator[Record]:
    names = [str(cell or "").strip() for cell in next(rows)[1]]
    while not names[-1]:
        names.pop()
    header, named = tuple(names), _filled(names)
    for number, cells in rows:
        if surplus := _filled(cells[len(header) :]):
            advice = f"Put quotation marks around a cell that holds {separator!r}, or give"
            raise InputError(
                f"{sheet}row {number} has '{surplus[0]}' past the last column. "
                f"{advice if separator else 'Give'} that column a header, such as 'tags 2'."
            )
        first = next((cell for cell in cells if _filled([cell])), None)
        # Files that were joined repeat their header.
        if first is not None and (str(first).strip() != named[0] or _filled(cells) != named):
            padded = [*cells[: len(header)], *[None] * (len(header) - len(cells))]
            yield Record(f"{sheet}row {number}", header, padded)


def _json_records(text: str, field_of: FieldOf) -> Iterator[Record]:
    values = list(json_values(text))
    only = values[0][1] if len(values) == 1 else None
    if isinstance(only, dict) and not any(
        field_of(k) == "file_name" and isinstance(v, str | int) for k, v in only.items()
    ):
        values = _unwrapped(only, field_of)
    elif isinstance(only, list):
        values = [(f"row {number}", row) for number, row in enumerate(only, start=1)]
    for place, row in values:
        if not isinstance(row, dict):
            raise InputError(f"{place}: Expected a JSON object for each image.")
        yield Record.of(place, without_groups(row))


def without_groups(row: dict[str, Any]) -> dict[str, Any]:
    """A row of `exiftool -json -g` as `-G` would give it: "XMP:Title". Others pass unchanged."""
    if "SourceFile" not in row:
        return row
    groups = {
        name: tags for name, tags in row.items() if isinstance(tags, dict) and name[:1].isupper()
    }
    flat = {f"{name}:{tag}": value for name, tags in groups.items() for tag, value in tags.items()}
    return {name: value for name, value in row.items() if name not in groups} | flat


def json_values(text: str) -> Iterator[tuple[str, Any]]:
    """One value, or one after another, each with its line."""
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


def _unwrapped(content: dict[str, Any], field_of: FieldOf) -> list[tuple[str, Any]]:
    """The rows of a COCO or LVIS file, of `{"data": [rows]}`, or of rows by file name."""
    if isinstance(content.get("images"), list) and content.keys() & {"annotations", "categories"}:
        try:
            return list(_coco_rows(content))
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"It is not a whole COCO or LVIS file: {error!r}.") from None
    lists = [v for v in content.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) == 1 and not any(re.fullmatch(_PHOTO, name) for name in content):
        return [(f"row {number}", row) for number, row in enumerate(lists[0], start=1)]
    if not any("." in name for name in content) and any(map(field_of, content)):
        return [("line 1", content)]
    rows = {name: {"caption": v} if isinstance(v, str | list) else v for name, v in content.items()}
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

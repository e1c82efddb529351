"""Gathering the evidence of a list of images, from wherever it lives."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...errors import InputError
from .beside_images import BESIDE_IMAGES, rows_beside
from .file_names import FileIndex
from .gathered import Gathered, Statement
from .rows import Columns, Row

_HUB_FILES = ("metadata.jsonl", "metadata.csv")
# So many images are looked at to tell whether a kind of source is there.
_SAMPLE_SIZE = 20

Source = str | os.PathLike[str]


def gather_evidence(
    sources: Sequence[Source],
    paths: Sequence[Source],
    names: Sequence[str],
    columns: Mapping[str, str] | Columns | None = None,
) -> Gathered:
    """Rows for one image add up, and a later source overrides an earlier one where they disagree.

    A source that names no image at all is an error.

    Args:
        sources: each a file, a folder with Hugging Face's metadata files, or a `BESIDE_IMAGES`.
        paths, names: see `FileIndex`.
        columns: the argument of `Columns`, or one that has read the files already.
    """
    reader = columns if isinstance(columns, Columns) else Columns(columns)
    statements: dict[int, list[Statement]] = defaultdict(list)
    unmatched, files = [], FileIndex(paths, names)
    for source in sources:
        _check_exists(source, paths)
        rows, strays = defaultdict[int, list[Row]](list), list[Row]()
        for index, row in _rows(source, paths, files, reader):
            (strays if index is None else rows[index]).append(row)
        # A file of fixes starts out as a bare header.
        no_fixes_yet = statements and not strays and os.path.isfile(source)
        if paths and not rows and not no_fixes_yet:
            example = f" One row has {strays[-1].file_name}." if strays else ""
            # One photo's sidecar, given as a table, has its keys taken for file names.
            advice = _advice(paths) if not strays or str(source).endswith(".json") else ""
            if strays and reader.ignored and not advice:
                advice = " If another column names the images, give it as `columns['file_name']`."
            raise InputError(
                f"'{source}' has evidence for no image, such as {names[0]}.{example}{advice}"
            )
        unmatched += strays
        for index, of_image in rows.items():
            statements[index].append(Statement.of(of_image))
    reader.check_all_met()
    return Gathered(dict(statements), unmatched, reader)


def sources_beside(paths: Sequence[Source]) -> dict[str, list[int]]:
    """The `BESIDE_IMAGES` that have words for a sample of the images, with their indices."""
    sample = range(0, len(paths), max(1, len(paths) // _SAMPLE_SIZE))
    found = defaultdict(list)
    for word in BESIDE_IMAGES:
        with suppress(InputError):
            for index, row in rows_beside(word, [Path(paths[i]) for i in sample], Columns()):
                # YOLO's label files lie beside images too, and hold only numbers.
                if row.evidence.tags or re.search(r"[^\W\d]{2}", " ".join(row.evidence.captions)):
                    found[word].append(sample[index])
    return found


def _advice(paths: Sequence[Source]) -> str:
    words = " or ".join(f"`evidence` {word}" for word in sources_beside(paths))
    return f" The images do have evidence. To use it: {words}" if words else ""


def _check_exists(source: Source, paths: Sequence[Source]) -> None:
    if source in BESIDE_IMAGES:
        return
    if Path(source).is_dir() and not hub_files(Path(source)):
        raise InputError(f"{source} holds no {' or '.join(_HUB_FILES)}.{_advice(paths)}")
    if not Path(source).suffix and not os.path.exists(source):
        words = ", ".join(BESIDE_IMAGES)
        raise InputError(f"'{source}' is no file or folder, nor one of {words}.{_advice(paths)}")


def list_images(source: Source, reader: Columns) -> list[str]:
    """The names that a file or a Hugging Face folder has rows for, in order."""
    folder = Path(source) if Path(source).is_dir() else None
    names = (
        (table.parent.relative_to(folder) / name).as_posix() if folder else name
        for table in _tables(Path(source))
        for name in _distinct_names(reader.read(table))
    )
    return list(dict.fromkeys(names))


def hub_files(folder: Path) -> list[Path]:
    """Hugging Face's metadata files under `folder`."""
    return sorted(path for name in _HUB_FILES for path in folder.rglob(name))


def _tables(source: Path) -> list[Path]:
    tables = hub_files(source) if source.is_dir() else [source]
    if not tables:
        raise InputError(f"{source} holds no {' or '.join(_HUB_FILES)}.")
    return tables


def _rows(
    source: Source, paths: Sequence[Source], files: FileIndex, reader: Columns
) -> Iterator[tuple[int | None, Row]]:
    if source in BESIDE_IMAGES:
        yield from rows_beside(str(source), map(Path, paths), reader)
        return
    for table in _tables(Path(source)):
        rows, matches = reader.read(table), []
        for row, name in zip(rows, _distinct_names(rows), strict=True):
            try:
                matches.append((_find(files, table, name, row.path), name))
            except InputError as error:
                raise InputError(f"{row.place}: {error}") from None
        # Given only the folder trip/, the rows of a.jpg and trip/a.jpg both fit its a.jpg.
        endings = {
            (index, name[slash + 1 :])
            for index, name in matches
            for slash, character in enumerate(name)
            if character == "/"
        }
        for match, row in zip(matches, rows, strict=True):
            yield None if match in endings else match[0], row


def _distinct_names(rows: Sequence[Row]) -> list[str]:
    """Each row's file name, or its path where files of several folders share that name."""
    paths = defaultdict(set)
    for row in rows:
        paths[row.file_name].add(row.path)
    return [
        row.path if row.path and len(paths[row.file_name]) > 1 else row.file_name for row in rows
    ]


def _find(files: FileIndex, table: Path, name: str, path: str) -> int | None:
    if path:
        index = files.find(path, table.parent)
        # The folders may have been renamed since, but the name alone must then leave no doubt.
        if index is not None or os.path.exists(table.parent / path) or files.count(name) > 1:
            return index
    # Hugging Face's rows are for the images beside them, whatever other folders hold.
    if table.name in _HUB_FILES and os.path.exists(table.parent / name):
        name = os.path.abspath(table.parent / name)
    return files.find(name, table.parent)

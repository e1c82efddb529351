"""Gathering the evidence of a list of images, from wherever it lives."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import InputError
from .beside_images import embedded_rows, text_file_rows
from .evidence import Evidence
from .file_names import FileIndex
from .rows import Columns, Row

# Sources that are no single file, by the word that asks for them.
BESIDE_IMAGES = {"txt": text_file_rows, "embedded": embedded_rows}
_HUB_FILES = ("metadata.jsonl", "metadata.csv")

Source = str | os.PathLike[str]


@dataclass
class Gathered:
    """
    Attributes:
        evidence, places: by image index, what its rows say together, and where they stand.
        unmatched: the rows that name no image.
    """

    evidence: dict[int, Evidence] = field(default_factory=dict)
    places: dict[int, list[str]] = field(default_factory=dict)
    unmatched: list[Row] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)


def gather_evidence(
    sources: Sequence[Source],
    paths: Sequence[Source],
    names: Sequence[str],
    columns: Mapping[str, str] | None = None,
) -> Gathered:
    """Rows for one image add up. A source that names no image at all is an error.

    Args:
        sources: each a file, a folder with Hugging Face's metadata files, "txt" or "embedded".
        paths, names: see `FileIndex`.
        columns: see `Columns`.
    """
    found, reader, files = Gathered(), Columns(columns), FileIndex(paths, names)
    listed = set()
    for source in sources:
        matched: Counter[bool] = Counter()
        for index, row in _rows(source, paths, files, reader):
            matched[index is not None] += 1
            if index is None:
                found.unmatched.append(row)
                continue
            try:
                found.evidence[index] = found.evidence.get(index, Evidence()).merge(row.evidence)
            except InputError as error:
                raise InputError(f"{row.place}: {error}") from None
            places = found.places.setdefault(index, [])
            places += [row.place] * (bool(row.evidence) and row.place not in places)
            listed |= {index} if row.lists_tags else set()
        if paths and not matched[True]:
            example = f" One row has {found.unmatched[-1].file_name}." if matched else ""
            raise InputError(f"'{source}' has evidence for no image, such as {names[0]}.{example}")
    reader.check_all_met()
    found.ignored_columns = list(reader.ignored)
    for index, evidence in found.evidence.items():
        # An empty cell means unknown, and not that the image is empty.
        if not (evidence.tags or evidence.counts or index in listed):
            found.evidence[index] = replace(evidence, tags_exhaustive=False)
    return found


def list_images(source: Source, columns: Mapping[str, str] | None = None) -> list[str]:
    """The names that a file or a Hugging Face folder has rows for, in order."""
    reader, folder = Columns(columns), Path(source) if Path(source).is_dir() else None
    names = (
        (table.parent.relative_to(folder) / row.file_name).as_posix() if folder else row.file_name
        for table in _tables(Path(source))
        for row in reader.read(table)
    )
    return list(dict.fromkeys(names))


def hub_files(folder: Path) -> list[Path]:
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
        for number, path in enumerate(paths):
            rows = BESIDE_IMAGES[str(source)](Path(path))
            yield from ((number, row) for row in rows if row.evidence)
        return
    for table in _tables(Path(source)):
        for row in reader.read(table):
            name, beside = row.file_name, os.path.join(table.parent, row.file_name)
            # Hugging Face's rows are for the images beside them, whatever other folders hold.
            if table.name in _HUB_FILES and os.path.exists(beside):
                name = os.path.abspath(beside)
            try:
                index = files.find(name, table.parent)
            except InputError as error:
                raise InputError(f"{row.place}: {error}") from None
            yield index, row

"""Gathering the evidence of a list of images, from wherever it lives."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...errors import InputError
from ..evidence import Evidence
from .beside_images import embedded_rows, text_file_rows
from .file_names import FileIndex
from .rows import Columns, Row

# Sources that are no single file, by the word that asks for them.
BESIDE_IMAGES = {"txt": text_file_rows, "embedded": embedded_rows}
_HUB_FILES = ("metadata.jsonl", "metadata.csv")
_EXAMPLES = 3

Source = str | os.PathLike[str]


@dataclass
class Gathered:
    """The evidence of a list of images, and what could not be used.

    Attributes:
        evidence, places: by image index, what its rows say together, and where they stand.
        unmatched: the rows that name no image.
        partial: the images whose tags must not be taken as exhaustive. See `Row`.
        fields, ignored_columns, dropped_cells: see `met`, `ignored` and `dropped` of `Columns`.
    """

    evidence: dict[int, Evidence] = field(default_factory=dict)
    places: dict[int, list[str]] = field(default_factory=dict)
    unmatched: list[Row] = field(default_factory=list)
    partial: set[int] = field(default_factory=set)
    fields: set[str] = field(default_factory=set)
    ignored_columns: list[str] = field(default_factory=list)
    dropped_cells: list[str] = field(default_factory=list)

    def notes(self) -> list[str]:
        """What was not read."""
        notes = []
        if self.ignored_columns:
            notes.append(f"Not read: the column(s) {', '.join(self.ignored_columns)}.")
        if cells := self.dropped_cells:
            notes.append(
                f"Not read: {len(cells)} cell(s), such as {', '.join(cells[:_EXAMPLES])}. The tags "
                "of those images are not exhaustive."
            )
        return notes


def gather_evidence(
    sources: Sequence[Source],
    paths: Sequence[Source],
    names: Sequence[str],
    columns: Mapping[str, str] | Columns | None = None,
) -> Gathered:
    """Rows for one image add up. A source that names no image at all is an error.

    Args:
        sources: each a file, a folder with Hugging Face's metadata files, "txt" or "embedded".
        paths, names: see `FileIndex`.
        columns: the argument of `Columns`, or one that has read the files already.
    """
    reader = columns if isinstance(columns, Columns) else Columns(columns)
    found, files, empty_images = Gathered(), FileIndex(paths, names), set()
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
            if row.evidence and row.place not in places:
                places.append(row.place)
            if row.no_tags:
                empty_images.add(index)
            if row.partial:
                found.partial.add(index)
        if paths and not matched[True]:
            example = f" One row has {found.unmatched[-1].file_name}." if matched else ""
            raise InputError(f"'{source}' has evidence for no image, such as {names[0]}.{example}")
    reader.check_all_met()
    found.fields, found.dropped_cells = reader.met, reader.dropped
    found.ignored_columns = list(reader.ignored)
    for index, evidence in found.evidence.items():
        # An empty cell means unknown, and not that the image is empty.
        if index in found.partial or not (evidence.has_present_tags or index in empty_images):
            found.evidence[index] = replace(evidence, tags_exhaustive=False)
    return found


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
        for number, path in enumerate(paths):
            beside = BESIDE_IMAGES[str(source)](Path(path))
            yield from ((number, row) for row in beside if row.evidence)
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

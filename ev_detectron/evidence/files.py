"""Evidence files: JSON Lines, one image a line."""

import json
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import InputError
from .evidence import Evidence


def normalize_file_name(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name.strip()).replace("\\", "/"))


class FileIndex:
    """Finds the image that a row of evidence names."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]], names: Sequence[str]) -> None:
        """
        Args:
            names: each path relative to its input folder. A row may also use any ending of a path.
        """
        self._names = names
        self._exact = {normalize_file_name(name): index for index, name in enumerate(names)}
        self._endings: dict[str, list[int]] = defaultdict(list)
        for index, path in enumerate(paths):
            parts = normalize_file_name(os.path.abspath(path)).casefold().split("/")
            for start in range(len(parts)):
                self._endings["/".join(parts[start:])].append(index)

    def find(self, name: str) -> int | None:
        name = normalize_file_name(name)
        if name in self._exact:
            return self._exact[name]
        found = self._endings.get(name.casefold(), [])
        if len(found) > 1:
            first, second = (self._names[index] for index in found[:2])
            raise InputError(f"The evidence for '{name}' fits both {first} and {second}. Name one.")
        return found[0] if found else None


def read_evidence_file(
    path: str | os.PathLike[str], check: Callable[[Evidence], object] | None = None
) -> dict[str, Evidence]:
    """Evidence by `file_name`. Lines that name the same image add up.

    Args:
        check: called on each image's evidence, so that its `InputError` can name the line.
    """
    try:
        # Not splitlines(): it also splits at separators that JSON allows inside a string.
        lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise InputError(f"Cannot read the evidence file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None

    by_name: dict[str, Evidence] = {}
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            name, evidence = _parse_line(line)
            by_name[name] = by_name.get(name, Evidence()).merge(evidence)
            if check:
                check(by_name[name])
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return by_name


def _parse_line(line: str) -> tuple[str, Evidence]:
    try:
        row = json.loads(line, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"Expected one JSON object a line ({error.msg}).") from None
    if not isinstance(row, dict):
        raise InputError("Expected one JSON object a line.")
    row = _without_repeats([(key.strip().lower(), value) for key, value in row.items()])
    name = row.pop("file_name", None)
    if not isinstance(name, str) or not name.strip():
        raise InputError("'file_name' must name the image.")
    return normalize_file_name(name), Evidence.parse(row)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    row: dict[str, object] = {}
    for key, value in pairs:
        if key in row:
            raise InputError(f"The key '{key}' appears twice.")
        row[key] = value
    return row

"""Finding the files that lie beside an image and describe it."""

import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...errors import InputError
from ..evidence import MAX_CAPTION_CHARACTERS, MAX_CAPTIONS
from .tables import decode, json_values, without_groups

_MAX_TEXT_BYTES = 4 * MAX_CAPTIONS * MAX_CAPTION_CHARACTERS
# darktable keeps masks in its XMP files, and labelme the whole image in its JSON.
_MAX_SIDECAR_BYTES = 200_000_000
_TAKEOUT_ENDING = ".supplemental-metadata"
# Google Takeout cuts a sidecar's name at about 46 characters, before any number and ".json".
_SHORTEST_CUT_BYTES = 44
_NUMBERED = re.compile(r"(.*?)(\(\d+\))?", re.DOTALL)
# An edited copy has no sidecar of its own. The word is in the account's language.
_EDITED = re.compile(r"-(edited|bearbeitet|modifié|editado|modificato|bewerkt|edytowane|編集済み)$")


def read_sidecar(path: Path) -> str:
    """Its text. Raises `InputError` if it is too large or unreadable."""
    limit = _MAX_TEXT_BYTES if path.suffix.lower() == ".txt" else _MAX_SIDECAR_BYTES
    try:
        if path.stat().st_size > limit:
            raise InputError(f"It is over the limit of {limit:,} bytes.")
        return decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"It cannot be read: {error.strerror}.") from None


def read_json_sidecar(path: Path) -> dict[str, Any]:
    """Its object, which ExifTool puts into a list. Other JSON says nothing of one image."""
    values = [value for _, value in json_values(read_sidecar(path))]
    values = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    return without_groups(values[0]) if len(values) == 1 and isinstance(values[0], dict) else {}


class Sidecars:
    """Finds each image's sidecars of one suffix, whatever their case. A folder is listed once."""

    def __init__(self, suffix: str) -> None:
        self._suffix = suffix
        self._folders: dict[Path, dict[str, list[tuple[str, str]]]] = {}

    def of(self, image: Path) -> list[Path]:
        """For `a.jpg`: `a.xmp` and `a.jpg.xmp`, or a JSON file as Google Takeout names it."""
        stem, suffix = _folded(image.stem), _folded(image.suffix)
        found = self._named(image, stem) + (self._named(image, stem + suffix) if suffix else [])
        # Where case tells two images apart, it tells their sidecars apart.
        found = [path for path in found if path.name.startswith(image.stem)] or found
        return found or (self._from_takeout(image, stem, suffix) if self._suffix == ".json" else [])

    def _from_takeout(self, image: Path, stem: str, suffix: str) -> list[Path]:
        """`a(1).jpg` has `a.jpg(1).json`, and a long name has a sidecar with its beginning."""
        unnumbered, number = _split_number(stem)
        original = _EDITED.sub("", unnumbered)
        name = original + suffix
        if found := self._named(image, name, number) or self._named(image, original, number):
            return found
        cuts = (name[:end] for end in range(len(name) - 1, 0, -1))
        for cut in (cut for cut in cuts if len(os.fsencode(cut)) >= _SHORTEST_CUT_BYTES):
            # Several names may begin alike, but each sidecar has the whole name as its title.
            entries = self._listing(image.parent).get(cut, [])
            fitting = [entry for entry in entries if _has_title(image.parent / entry[0], original)]
            numbered = [entry for entry in fitting if entry[1] == number]
            if fitting:
                chosen = fitting if len(fitting) == 1 and not number else numbered
                return [image.parent / file_name for file_name, _ in chosen]
        return []

    def _named(self, image: Path, name: str, number: str = "") -> list[Path]:
        entries = self._listing(image.parent).get(name, [])
        return [image.with_name(file_name) for file_name, found in entries if found == number]

    def _listing(self, folder: Path) -> dict[str, list[tuple[str, str]]]:
        """By the name that they may be for, the sidecars' file names and Takeout's numbers."""
        if folder not in self._folders:
            listing = self._folders.setdefault(folder, {})
            with suppress(OSError):
                for file_name in sorted(os.listdir(folder)):
                    stem, suffix = os.path.splitext(_folded(file_name))
                    if suffix == self._suffix and os.path.isfile(folder / file_name):
                        for name, number in {(stem, ""), _takeout_name(stem, suffix)}:
                            listing.setdefault(name, []).append((file_name, number))
        return self._folders[folder]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _split_number(stem: str) -> tuple[str, str]:
    found = _NUMBERED.fullmatch(stem)
    return (found[1], found[2] or "") if found else (stem, "")


def _takeout_name(stem: str, suffix: str) -> tuple[str, str]:
    """From a sidecar's stem, such as "a.jpg.supplemental-me(1)", to "a.jpg" and "(1)"."""
    if suffix != ".json":
        return stem, ""
    name, number = _split_number(stem)
    start, dot, ending = name.rpartition(".")
    return start if dot and _TAKEOUT_ENDING.startswith(dot + ending) else name, number


def _has_title(sidecar: Path, stem: str) -> bool:
    """Whether its title begins with `stem`. Takeout replaces some signs in a file's name."""
    try:
        title = str(read_json_sidecar(sidecar).get("title"))
    except InputError as error:
        raise InputError(f"{sidecar}: {error}") from None
    title, stem = (re.sub(r"[\W_]", "", _folded(text)) for text in (title, stem))
    return title.startswith(stem)

"""From the file name in a row of evidence to one of the images."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from ...errors import InputError

_ABSOLUTE = re.compile(r"/|[a-z]+:/")


def normalize_file_name(name: str) -> str:
    """With forward slashes, no `./`, and composed Unicode characters."""
    return posixpath.normpath(unicodedata.normalize("NFC", name.strip()).replace("\\", "/"))


def _folded_path(path: str | os.PathLike[str]) -> str:
    return normalize_file_name(os.path.abspath(path)).casefold()


class FileIndex:
    """Finds images by the names that evidence files give them."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]], names: Sequence[str]) -> None:
        """
        Args:
            names: each path relative to its input folder.
        """
        self._names = names
        self._exact = {normalize_file_name(name): index for index, name in enumerate(names)}
        self._endings: dict[str, list[int]] = defaultdict(list)
        self._stems: dict[str, list[int]] = defaultdict(list)
        self._with_folder: dict[str, list[int]] = defaultdict(list)
        for index, (path, name) in enumerate(zip(paths, names, strict=True)):
            parts = _folded_path(path).split("/")
            for ending in ("/".join(parts[start:]) for start in range(len(parts))):
                self._endings[ending].append(index)
                self._stems[posixpath.splitext(ending)[0]].append(index)
            self._with_folder["/".join(parts[-2 - name.count("/") :])].append(index)

    def count(self, name: str) -> int:
        """How many of the paths end in `name`."""
        return len(self._endings.get(normalize_file_name(name).casefold(), []))

    def find(self, name: str, beside: str | os.PathLike[str] | None = None) -> int | None:
        """The index of the image, if any. Raises `InputError` if the name fits two.

        Args:
            name: an image's name, or any ending of its path, with or without the suffix. Or its
                path on another machine, where the input folder had the same name.
            beside: the folder of the file that the row is in, which is tried first.
        """
        name = normalize_file_name(name)
        key, parts = name.casefold(), name.casefold().split("/")
        near = [] if beside is None else self._ending_in(os.path.join(beside, name))
        if name in self._exact and len(near) != 1:
            return self._exact[name]
        candidates = [near, self._endings.get(key), self._stems.get(key)]
        if _ABSOLUTE.match(key):
            candidates += [self._with_folder.get("/".join(parts[i:])) for i in range(len(parts))]
        found = next(filter(None, candidates), [])
        if len(found) > 1:
            first, second = (self._names[index] for index in found[:2])
            raise InputError(f"The evidence for '{name}' fits both {first} and {second}. Name one.")
        return found[0] if found else None

    def _ending_in(self, path: str) -> list[int]:
        return self._endings.get(_folded_path(path), [])

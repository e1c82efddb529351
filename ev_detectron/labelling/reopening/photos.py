"""Finding the photos of a folder of labels, which may have moved."""

import os
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from ...data.files.images import open_image
from ...errors import InputError
from ..migration.pictures import matches_picture
from ..sources import photo_digest
from ..store import PHOTO_FOLDERS, Record, Store

# A folder is tried with so many of the photos that it has by name.
_MOST_TRIED = 5


class MissingPhoto(InputError):
    """An image's photo is not where it was, or is another one now."""


class PhotoFinder:
    """Takes a file for an image's photo only if it is the one that was labelled."""

    def __init__(self, store: Store, records: Mapping[str, Record]) -> None:
        self._store, self._records = store, records
        self._folders = list(map(Path, store.content(PHOTO_FOLDERS) or []))
        self._checked: dict[tuple[str, Path, int, int], bool] = {}

    def find(self, name: str) -> Path:
        """The path of an image's photo. Raises `MissingPhoto`."""
        places = self.places(name)
        if path := next((path for path in places if self._is_photo(name, path)), None):
            return path
        if places:
            raise MissingPhoto(f"{places[0]} has changed since it was labelled.")
        if "path" in (record := self._records[name]):
            raise MissingPhoto(f"{record['path']} is not there any more.")
        raise MissingPhoto(f"This folder of labels does not say where {name} is.")

    def places(self, name: str) -> list[Path]:
        """The files that may be an image's photo. None of them is read."""
        recorded = map(Path, filter(None, [self._records[name].get("path")]))
        places = (*recorded, *(folder / name for folder in self._folders))
        return [path for path in places if os.path.isfile(path)]

    def add_folder(self, given: str | os.PathLike[str]) -> None:
        """Look there too, now and in later sessions. Raises `InputError` if it has none of them."""
        folder = Path(os.path.abspath(os.path.expanduser(os.fspath(given).strip().strip("'\""))))
        if not os.path.isdir(folder):
            raise InputError(f"{folder} is no folder on the machine that runs this page.")
        if not self._holds_photos(folder):
            example = next(iter(self._records))
            raise InputError(
                f"{folder} has none of the photos that were labelled, such as {example}."
            )
        folders = list(dict.fromkeys([folder, *self._folders]))
        self._store.commit(PHOTO_FOLDERS, content=list(map(str, folders)))
        self._folders = folders

    def guess(self, name: str) -> str:
        """A folder beside the labels that has an image's photo, if there is one."""
        parent = self._store.folder.absolute().parent
        folders = (
            folder for folder in (parent, *parent.glob("*/")) if os.path.isfile(folder / name)
        )
        return next((str(f) for f in folders if self._is_photo(name, f / name)), "")

    def _holds_photos(self, folder: Path) -> bool:
        named = (name for name in self._records if os.path.isfile(folder / name))
        return any(self._is_photo(name, folder / name) for name in islice(named, _MOST_TRIED))

    def _is_photo(self, name: str, path: Path) -> bool:
        try:
            key = name, path, (status := path.stat()).st_size, status.st_mtime_ns
            if key not in self._checked:
                self._checked[key] = self._matches(name, path)
        except (InputError, OSError):
            return False
        return self._checked[key]

    def _matches(self, name: str, path: Path) -> bool:
        if (known := self._records[name].get("photo")) == photo_digest(path):
            return True
        # A new keyword changes a photo's bytes, and release 0.1.0 kept no digest of them.
        content, photo = self._store.content(name), open_image(path)
        size = content["image"]["width"], content["image"]["height"]
        return photo.size == size and matches_picture(
            photo, content, self._store.folder, default=not known
        )

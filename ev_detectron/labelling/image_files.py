"""Finding the images of a run's inputs."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..data.files.images import IMAGE_SUFFIXES
from ..errors import InputError
from .map_folder import is_own_map
from .store import written_files

# Photos that Pillow does not read.
_OTHER_PHOTOS = (".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf")


class ImageFile(NamedTuple):
    """An image's absolute path, and its name in the results."""

    path: Path
    name: str


def find_images(inputs: Sequence[Path], output_dir: Path) -> tuple[list[ImageFile], list[str]]:
    """The images in `inputs`, each named relative to its input folder, and notes on the rest."""
    if output_dir.exists() and not output_dir.is_dir():
        raise InputError(f"`output` {output_dir} is a file, not a folder.")
    found: dict[Path, str] = {}
    others: Counter[str] = Counter()
    notes = []
    for given in inputs:
        source = Path(os.path.abspath(given))
        if not source.exists():
            raise InputError(f"{given} does not exist.")
        if source.resolve().is_relative_to((output_dir / "pictures").resolve()):
            raise InputError(f"{given} is where the pictures go. Choose another `output`.")
        if not source.is_dir():
            found.setdefault(source, source.name)
        for path in sorted(_walk(source, set())) if source.is_dir() else []:
            if path.is_dir():
                notes.append(f"The folder {path} may not be read.")
            elif (suffix := path.suffix.lower()) in _OTHER_PHOTOS:
                others[suffix] += 1
            elif suffix in IMAGE_SUFFIXES and not _is_map(path, output_dir):
                found.setdefault(path, path.relative_to(source).as_posix())
    notes += [
        f"{n} {suffix} file(s) are not read. Convert them to JPEG." for suffix, n in others.items()
    ]
    if not found:
        listed = ", ".join(map(str, inputs))
        raise InputError(" ".join([f"No image ({', '.join(IMAGE_SUFFIXES)}) in {listed}.", *notes]))
    if len(set(found.values())) < len(found):
        common = os.path.commonpath(list(found))
        found = {path: path.relative_to(common).as_posix() for path in found}
    return [ImageFile(path, name) for path, name in found.items()], notes


def _walk(folder: Path, ancestors: set[Path], results: frozenset[Path] = frozenset()) -> list[Path]:
    """The files under `folder`, but for hidden ones and the results of any run.

    An unreadable folder is returned in place of its files.
    """
    if folder.resolve() in ancestors:
        return []
    if not os.access(folder, os.R_OK | os.X_OK):
        return [folder]
    ancestors, results = ancestors | {folder.resolve()}, results | written_files(folder)
    files = []
    for path in folder.iterdir():
        if not path.name.startswith(".") and path not in results:
            files += _walk(path, ancestors, results) if path.is_dir() else [path]
    return files


def _is_map(path: Path, output_dir: Path) -> bool:
    """The `energy` of release 0.1.0 kept no list of its heat maps."""
    inside = path.suffix == ".png" and path.resolve().is_relative_to(output_dir.resolve())
    return (inside or "heat_maps" in path.parts) and is_own_map(path)

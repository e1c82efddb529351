"""Finding the images that a label file names, and checking their sizes."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from detectron2.utils.file_io import PathManager
from PIL import Image
from PIL.ExifTags import Base as Tag

from ...errors import InputError
from ...evidence.readers.file_names import normalize_file_name
from .images import IMAGE_SUFFIXES, image_size

Parts = tuple[str, ...]
# Label Studio puts this before the name of each file that it stores.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
# A path outside the export: absolute, upwards, or with a drive or a scheme.
_FOREIGN = re.compile(r"/|\.\./|\w+:/")
_QUARTER_TURNS = (5, 6, 7, 8)


def list_files(folder: str, suffixes: Collection[str]) -> list[Path]:
    """List the files under `folder` by relative path, without hidden files and folders."""
    return sorted(map(Path, _relative_paths(folder, suffixes)))


def _relative_paths(folder: str, suffixes: Collection[str]) -> Iterable[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        inside = os.path.relpath(parent, folder)
        for name in files:
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in suffixes:
                yield name if inside == "." else os.path.join(inside, name)


def find_images(names: Iterable[str], folder: str) -> dict[str, str]:
    """The path of each image, by the name that a label file gives it.

    A name that leads to no file may be the tool's own path or address for the image, and is then
    matched by its end. One that fits no image keeps its path under `folder`.
    """
    paths = {name: os.path.join(folder, name.replace("\\", "/")) for name in names}
    if not (lost := {name: path for name, path in paths.items() if not os.path.isfile(path)}):
        return paths
    by_name = defaultdict(list)
    for relative in _relative_paths(folder, IMAGE_SUFFIXES):
        parts = _parts(relative)
        by_name[parts[-1]].append((parts, os.path.join(folder, relative)))
    for name in lost:
        paths[name] = _match(name, by_name) or paths[name]
    # Two names for one file are two images, of which at least one is missing.
    claims = Counter(paths.values())
    return paths | {name: path for name, path in lost.items() if claims[paths[name]] > 1}


def _parts(path: str) -> Parts:
    # Label Studio's uploads have underscores for spaces.
    return tuple(normalize_file_name(path).casefold().replace(" ", "_").split("/"))


def _spellings(name: str) -> Iterable[Parts]:
    yield (parts := _parts(name))
    if "?" in name or "%" in name:
        # Label Studio serves a local file as /data/local-files/?d=PATH.
        address = urlsplit(name)
        yield (parts := _parts(parse_qs(address.query).get("d", [unquote(address.path)])[0]))
    yield (*parts[:-1], _UPLOAD_PREFIX.sub("", parts[-1]))


def _match(name: str, by_name: Mapping[str, list[tuple[Parts, str]]]) -> str | None:
    for wanted in _spellings(name):
        files = by_name.get(wanted[-1], [])
        # "train/a.jpg" can be "a.jpg" or "2020/train/a.jpg", but not "val/a.jpg".
        endings = [(len(parts), path) for parts, path in files if wanted[-len(parts) :] == parts]
        longest = max((length for length, _ in endings), default=0)
        found = [path for length, path in endings if length == longest]
        if longest < len(wanted):
            found = [path for parts, path in files if parts[-len(wanted) :] == wanted] or found
        if not found and _FOREIGN.match(name.replace("\\", "/")):
            found = [path for _, path in files]
        if len(found) > 1:
            first, second, *_ = sorted(found)
            raise InputError(
                f"the image {name} can be {first} or {second}. Name the folder that holds only "
                "this file's images."
            )
        if found:
            return found[0]
    return None


def upright_size(path: str) -> tuple[int, int]:
    """The width and height of an image once it is turned as its EXIF data says."""
    width, height = image_size(path)
    try:
        with PathManager.open(path, "rb") as file, Image.open(file) as image:
            # Pillow turns a TIFF as it opens it.
            turned = image.format != "TIFF" and image.getexif().get(Tag.Orientation)
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot read the image {path}: {error}.") from None
    return (height, width) if turned in _QUARTER_TURNS else (width, height)


def check_image_sizes(records: Iterable[Mapping[str, Any]]) -> None:
    """Refuse a file that is no image, or has another size than its labels. Reads only headers."""
    for record in records:
        path = record["file_name"]
        stored = image_size(path)
        labelled = record.get("width", stored[0]), record.get("height", stored[1])
        if labelled != stored and labelled != (upright := upright_size(path)):
            raise InputError(
                f"{path} is {upright[0]}x{upright[1]}, but its labels say "
                f"{labelled[0]}x{labelled[1]}."
            )

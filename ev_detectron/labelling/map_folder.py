"""An output folder with a PNG for each image, such as `sem_seg/` or `depth/`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..errors import InputError
from .store import within_limit

# A text chunk in each PNG, by which ours are told from a user's own labels.
_VERSION_KEY, MAP_VERSION = "ev_detectron_format_version", 1


def is_own_map(path: Path) -> bool:
    """Whether `save_map` wrote this file."""
    try:
        with Image.open(path) as image:
            return _VERSION_KEY in image.info
    except (OSError, Image.DecompressionBombError):
        return False


def map_files(folder: str, image_names: Sequence[str]) -> dict[str, str]:
    """By image, a PNG of its stem, or of its whole name where two share a stem."""
    stems = {name: str(PurePosixPath(name).with_suffix("")) for name in image_names}
    # Some file systems ignore case.
    uses = Counter(stem.casefold() for stem in stems.values())
    files = {
        name: f"{folder}/{within_limit(stem if uses[stem.casefold()] == 1 else name)}.png"
        for name, stem in stems.items()
    }
    for file, count in Counter(files.values()).items():
        if count > 1:
            raise InputError(f"Two images would both write {file}. Rename one.")
    return files


def save_map(image: Image.Image, path: Path) -> None:
    """Write a PNG with the format version in a text chunk."""
    text = PngInfo()
    text.add_text(_VERSION_KEY, str(MAP_VERSION))
    image.save(path, format="PNG", pnginfo=text)

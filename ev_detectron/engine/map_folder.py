"""An output folder with a PNG for each image, such as `sem_seg/` or `depth/`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..errors import InputError

# A text chunk in each PNG, by which ours are told from a user's own labels.
_VERSION_KEY, MAP_VERSION = "ev_detectron_format_version", 1


def is_own_map(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return _VERSION_KEY in image.info
    except (OSError, Image.DecompressionBombError):
        return False


class MapFolder:
    """Gives each image a PNG of its stem, and refuses to replace one that it did not write."""

    def __init__(self, output_dir: Path, folder: str, image_names: Sequence[str]) -> None:
        self._output_dir = output_dir
        stems = {name: str(PurePosixPath(name).with_suffix("")) for name in image_names}
        # Some file systems ignore case.
        uses = Counter(stem.casefold() for stem in stems.values())
        self._files = {
            name: f"{folder}/{stem if uses[stem.casefold()] == 1 else name}.png"
            for name, stem in stems.items()
        }
        for file, count in Counter(self._files.values()).items():
            if count > 1:
                raise InputError(f"Two images would both write {file}. Rename one.")
            if (path := output_dir / file).exists() and not is_own_map(path):
                raise InputError(
                    f"{path} was not written by ev-detectron. Choose another --output."
                )

    def save(self, image_name: str, image: Image.Image) -> str:
        """Returns the file's path within the output folder."""
        path = self._output_dir / self._files[image_name]
        path.parent.mkdir(parents=True, exist_ok=True)
        text = PngInfo()
        text.add_text(_VERSION_KEY, str(MAP_VERSION))
        # A file cut short would no longer be known as ours.
        partial = path.with_name(f".{path.name}.partial")
        image.save(partial, format="PNG", pnginfo=text)
        partial.replace(path)
        return self._files[image_name]

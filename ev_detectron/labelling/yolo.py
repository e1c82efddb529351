"""A YOLO data set that stands alone: copies of the photos, their labels, and a lasting split."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import yaml
from PIL import ExifTags, Image

from ..data.files.images import open_image
from ..errors import InputError
from ..outputs.polygons import joined
from .setups import Setup
from .sources import photo_digest
from .store import SUMMARY, Record, Store, within_limit

YOLO_CONFIG = "yolo/data.yaml"
_SIDES = ("train", "val")
_VAL_SHARE = 0.2
_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".webp", ".avif")
# Where a PNG file has that byte.
_PNG_BIT_DEPTH = 24


class YoloExport:
    """Drafts the files of `yolo/`, for the summary's commit.

    Attributes:
        images: by name, each one's "stem", its "side", and the digest of the "photo" it copied.
        written: the drafted files.
        kept: the digests of the copies that stay as they are.
    """

    def __init__(
        self, store: Store, setup: Setup, names: Sequence[str], earlier: Mapping[str, dict]
    ) -> None:
        """
        Args:
            earlier: `images` of the last export.
        """
        self._store, self._setup, self._ours = store, setup, store.files(SUMMARY)
        self.images = {name: dict(earlier.get(name, {})) for name in names}
        self.written: list[str] = []
        self.kept: dict[str, str] = {}
        self._listed: list[str] = []
        # Readers want flat folders and distinct stems.
        taken = {image["stem"].casefold() for image in self.images.values() if image}
        for name in (name for name in names if name not in earlier):
            path = PurePosixPath(name)
            flat = "__".join([*path.parent.parts, path.stem])
            stem = first = within_limit("".join(c if c.isprintable() else "_" for c in flat))
            copies = 1
            while stem.casefold() in taken:
                copies += 1
                stem = f"{first}_{copies}"
            taken.add(stem.casefold())
            self.images[name]["stem"] = stem

    @property
    def files(self) -> list[str]:
        """Those that it may write, but for the copies that are there already."""
        copies = (copy for copy in map(self._copy, self.images) if copy not in self._ours)
        return [
            *copies,
            *map(self._labels, self.images),
            *(f"yolo/{side}.txt" for side in _SIDES),
            YOLO_CONFIG,
        ]

    def add(
        self, record: Record, image: dict[str, Any], objects: list[tuple[dict, list[np.ndarray]]]
    ) -> None:
        """Raises `InputError` if there is no copy of the photo, and none can be made.

        Args:
            image: its entry in the COCO file.
            objects: its annotations, each with its outlines.
        """
        name, size, lines = record["name"], (image["width"], image["height"]), []
        for annotation, polygons in objects:
            if polygons:
                points = joined(polygons)
            elif "segmentation" in annotation:
                continue
            else:
                corner, sides = np.reshape(annotation["bbox"], (2, 2))
                points = np.stack([corner + sides / 2, sides])
            numbers = " ".join(f"{value:.6f}" for value in (points / size).clip(0, 1).ravel())
            lines.append(f"{self._setup.category_ids.index(annotation['category_id'])} {numbers}\n")
        self._write(self._labels(name), "".join(lines).encode())

        copy, entry = self._copy(name), self.images[name]
        there = copy in self._ours and (self._store.folder / copy).is_file()
        if there and "photo" in entry and entry["photo"] == record.get("photo", entry["photo"]):
            self.kept[copy] = self._ours[copy]
        else:
            # Release 0.1.0 linked to the photos, and recorded no path.
            link = self._store.folder / copy
            link = link.with_suffix(PurePosixPath(name).suffix.lower())
            path = Path(record.get("path", link))
            photo = photo_digest(path)
            content, copied_size = _as_predicted(path, copy.endswith(".jpg"))
            if photo != record.get("photo", photo) or copied_size != size:
                raise InputError(f"{path} has changed since it was labelled.")
            self._write(copy, content)
            entry["photo"] = photo
        self._listed.append(name)

    def finish(self) -> list[str]:
        """Write the split and `data.yaml`. Returns notes for the user."""
        _split([self.images[name] for name in self._listed])
        notes = []
        for side in _SIDES:
            copies = [self._copy(n) for n in self._listed if self.images[n]["side"] == side]
            # Ultralytics takes a path that starts with ./ as relative to the list.
            lines = "".join(f"./{copy.removeprefix('yolo/')}\n" for copy in copies)
            self._write(f"yolo/{side}.txt", lines.encode())
            if not copies:
                notes.append(
                    f"yolo/{side}.txt is empty. Training needs two different photos or more."
                )
        # Without a "path", these are relative to the file itself.
        config: dict[str, Any] = {side: f"{side}.txt" for side in _SIDES}
        config["names"] = dict(enumerate(self._setup.class_names))
        self._write(YOLO_CONFIG, yaml.safe_dump(config).encode())
        # Ultralytics keeps its cache of the labels for as long as the files' sizes are the same.
        (self._store.folder / "yolo/labels.cache").unlink(missing_ok=True)
        return notes

    def _copy(self, name: str) -> str:
        suffix = ".jpg" if name.lower().endswith(_LOSSY_SUFFIXES) else ".png"
        return f"yolo/images/{self.images[name]['stem']}{suffix}"

    def _labels(self, name: str) -> str:
        return f"yolo/labels/{self.images[name]['stem']}.txt"

    def _write(self, file: str, content: bytes) -> None:
        self._store.scratch_file(SUMMARY, file).write_bytes(content)
        self.written.append(file)


def _split(images: Sequence[dict[str, str]]) -> None:
    """Give a "side" to each image that has none. Copies of one photo get the same."""
    sides = {image["photo"]: image["side"] for image in images if "side" in image}
    # The order of digests is as good as random.
    new = sorted({image["photo"] for image in images} - sides.keys())
    counts = Counter(sides.values())
    lacking = max(1, round(_VAL_SHARE * (len(sides) + len(new)))) - counts["val"]
    if not counts["train"]:
        lacking = min(lacking, len(new) - 1)
    sides |= {photo: "val" if rank < lacking else "train" for rank, photo in enumerate(new)}
    for image in images:
        image.setdefault("side", sides[image["photo"]])


def _as_predicted(path: Path, lossy: bool) -> tuple[bytes, tuple[int, int]]:
    """A JPEG or PNG that any reader sees as the model did, and its width and height.

    It is the file itself, unless that is turned, transparent, deep, CMYK or of another format.
    Nor is it a JPEG with data after its end, which Ultralytics would write anew.
    """
    content, wanted = path.read_bytes(), "JPEG" if lossy else "PNG"
    with suppress(OSError, SyntaxError), Image.open(io.BytesIO(content)) as stored:
        if (
            stored.format == wanted
            and (content.endswith(b"\xff\xd9") if lossy else content[_PNG_BIT_DEPTH] == 8)
            and stored.mode in ("RGB", "L")
            and not stored.has_transparency_data
            and stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
        ):
            return content, stored.size
    image, encoded = open_image(path), io.BytesIO()
    image.info = {}
    image.save(encoded, wanted, quality=95, subsampling=0)
    return encoded.getvalue(), image.size

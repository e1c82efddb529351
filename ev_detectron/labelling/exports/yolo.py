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

from ...data.files.images import open_image
from ...errors import InputError
from ...outputs.polygons import joined, outlines
from ..migration.pictures import matches_picture
from ..setups import Setup
from ..sources import photo_digest
from ..store import SUMMARY, Record, Store, digest, within_limit

YOLO_CONFIG = "yolo/data.yaml"
_SIDES = ("train", "val")
_VAL_FRACTION = 0.2
_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".webp", ".avif")
_PNG_BIT_DEPTH_OFFSET = 24

Annotation = dict[str, Any]


class YoloExport:
    """Drafts the files of `yolo/`, for the summary's commit.

    Args:
        earlier: `images` of the last export.

    Attributes:
        images: by name, each one's "stem", its "side", and digests of its "photo" and "labels".
        drafted: the files that are to be replaced.
        kept: the digests of the files that stay as they are.
    """

    def __init__(
        self, store: Store, setup: Setup, names: Sequence[str], earlier: Mapping[str, dict]
    ) -> None:
        self._store, self._setup, self._ours = store, setup, store.files(SUMMARY)
        self.images = {name: dict(earlier.get(name, {})) for name in names}
        self.drafted: list[str] = []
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
        """The files that it may write, but for the copies that are there already."""
        copies = (copy for copy in map(self._copy, self.images) if copy not in self._ours)
        return [
            *copies,
            *map(self._labels, self.images),
            *(f"yolo/{side}.txt" for side in _SIDES),
            YOLO_CONFIG,
        ]

    def add(self, record: Record, result: dict[str, Any], annotations: list[Annotation]) -> None:
        """Draft an image's labels and copy, where they differ from the last export's.

        Raises `InputError` if there is no copy of the photo, and none can be made.

        Args:
            result: the record's content.
        """
        name, size = record["name"], (result["image"]["width"], result["image"]["height"])
        copy, entry = self._copy(name), self.images[name]
        same_photo = "photo" in entry and entry["photo"] == record.get("photo", entry["photo"])
        if not same_photo or not self._keep(copy):
            # Release 0.1.0 linked to the photos, and recorded no path.
            link = self._store.folder / copy
            link = link.with_suffix(PurePosixPath(name).suffix.lower())
            path = Path(record.get("path", link))
            photo = photo_digest(path)
            content, copied_size = _as_predicted(path, copy.endswith(".jpg"))
            if "photo" in record:
                unchanged = photo == record["photo"]
            else:
                unchanged = copied_size == size and matches_picture(
                    open_image(path), result, self._store.folder, default=True
                )
            if not unchanged:
                raise InputError(f"{path} has changed since it was labelled.")
            self._write(copy, content)
            entry["photo"] = photo

        labels_hash = digest([annotations, size, self._setup.category_ids])
        if entry.get("labels") != labels_hash or not self._keep(self._labels(name)):
            lines = [self._line(annotation, size) for annotation in with_polygons(annotations)]
            self._write(self._labels(name), "".join(lines).encode())
            entry["labels"] = labels_hash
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

    def _line(self, annotation: Annotation, size: tuple[int, int]) -> str:
        """A class index, and a polygon or a box's centre and size, in normalised coordinates."""
        if polygons := annotation.get("segmentation"):
            points = joined([np.reshape(polygon, (-1, 2)) for polygon in polygons])
        else:
            corner, sides = np.reshape(annotation["bbox"], (2, 2))
            points = np.stack([corner + sides / 2, sides])
        numbers = " ".join(f"{value:.6f}" for value in (points / size).clip(0, 1).ravel())
        return f"{self._setup.category_ids.index(annotation['category_id'])} {numbers}\n"

    def _keep(self, file: str) -> bool:
        """Keep a file of the last export. Returns False if it is not there."""
        if file in self._ours and (self._store.folder / file).is_file():
            self.kept[file] = self._ours[file]
        return file in self.kept

    def _copy(self, name: str) -> str:
        suffix = ".jpg" if name.lower().endswith(_LOSSY_SUFFIXES) else ".png"
        return f"yolo/images/{self.images[name]['stem']}{suffix}"

    def _labels(self, name: str) -> str:
        return f"yolo/labels/{self.images[name]['stem']}.txt"

    def _write(self, file: str, content: bytes) -> None:
        self._store.scratch_file(SUMMARY, file).write_bytes(content)
        self.drafted.append(file)


def with_polygons(annotations: list[Annotation]) -> list[Annotation]:
    """The annotations with COCO polygons in place of RLE. Empty masks are dropped."""
    converted = []
    for annotation in annotations:
        if not isinstance(mask := annotation.get("segmentation"), dict):
            converted.append(annotation)
        elif rings := outlines(mask):
            converted.append({**annotation, "segmentation": [r.ravel().tolist() for r in rings]})
    return converted


def _split(images: Sequence[dict[str, str]]) -> None:
    """Give a "side" to each image that has none. Copies of one photo get the same."""
    sides = {image["photo"]: image["side"] for image in images if "side" in image}
    # The order of digests is as good as random.
    new = sorted({image["photo"] for image in images} - sides.keys())
    counts = Counter(sides.values())
    new_in_val = max(1, round(_VAL_FRACTION * (len(sides) + len(new)))) - counts["val"]
    if not counts["train"]:
        new_in_val = min(new_in_val, len(new) - 1)
    sides |= {photo: "val" if rank < new_in_val else "train" for rank, photo in enumerate(new)}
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
            and (content.endswith(b"\xff\xd9") if lossy else content[_PNG_BIT_DEPTH_OFFSET] == 8)
            and stored.mode in ("RGB", "L")
            and not stored.has_transparency_data
            and stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
        ):
            return content, stored.size
    image, encoded = open_image(path), io.BytesIO()
    image.info = {}
    image.save(encoded, wanted, quality=95, subsampling=0)
    return encoded.getvalue(), image.size

"""What the folders for other tools share: each has its labels and copies of the photos."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, NamedTuple

from PIL import ExifTags, Image

from ...data.files.images import open_image
from ...errors import InputError
from ...outputs.base import Presenter
from ..migration.pictures import matches_picture
from ..setups import Setup
from ..sources import photo_digest
from ..store import SUMMARY, Record, Store, within_limit

# These are copied as PNG, and a photo of any other format as JPEG.
_LOSSLESS_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".ppm")
_PNG_BIT_DEPTH_OFFSET = 24
_NOT_IN_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")

Annotation = dict[str, Any]


class Selection(NamedTuple):
    """The options of the export that a data set keeps from one run to the next."""

    min_score: float | None = None
    polygons: bool = False
    accepted_only: bool = False


class DataSet:
    """Drafts the files of one tool's folder, for the summary's commit.

    Args:
        earlier: `images` of the last export.

    Attributes:
        images: by name, each one's "stem", the digest of its "photo", and what a subclass adds.
        drafted: the files that are to be replaced.
        kept: the digests of the files that stay as they are.
    """

    # The name of the folder and of its option, the copies' folder, and the labels' main file.
    NAME: ClassVar[str]
    IMAGES: ClassVar[str]
    INDEX: ClassVar[str]
    # Whether a person corrects the labels there, who has no use for weak detections.
    IS_FOR_EDITING: ClassVar[bool] = True
    # The characters of a file name that do not reach the tool as they are.
    _UNSAFE: ClassVar[str] = ""
    # What `_write_items` puts before the first item.
    _OPENING: ClassVar[str] = "["

    def __init__(
        self,
        store: Store,
        setup: Setup,
        names: Sequence[str],
        selection: Selection,
        earlier: Mapping[str, dict],
    ) -> None:
        self._store, self._setup, self._ours = store, setup, store.files(SUMMARY)
        self.selection = selection
        self.images = {name: dict(earlier.get(name, {})) for name in names}
        self.drafted: set[str] = set()
        self.kept: dict[str, str] = {}
        self._listed: list[str] = []
        # Readers want flat folders and distinct stems.
        taken = {image["stem"].casefold() for image in self.images.values() if image}
        for name in (name for name in names if name not in earlier):
            path = PurePosixPath(name)
            flat = "__".join([*path.parent.parts, path.stem])
            safe = "".join(c if c.isprintable() and c not in self._UNSAFE else "_" for c in flat)
            stem = first = within_limit(safe)
            copies = 1
            while stem.casefold() in taken:
                copies += 1
                stem = f"{first}_{copies}"
            taken.add(stem.casefold())
            self.images[name]["stem"] = stem

    @classmethod
    def is_in(cls, store: Store) -> bool:
        """Whether the last export wrote this folder, and the user has not removed it."""
        return cls.INDEX in store.files(SUMMARY) and (store.folder / cls.NAME).is_dir()

    @property
    def files(self) -> list[str]:
        """The files that it may write, but for the copies that are there already."""
        copies = (copy for copy in map(self._copy, self.images) if copy not in self._ours)
        return [*copies, *self._other_files(), self.INDEX]

    def add(self, record: Record, result: dict[str, Any], annotations: list[Annotation]) -> None:
        """Draft an image's labels, and its copy unless the last export's will do.

        Raises `InputError` if there is no copy of the photo, and none can be made.

        Args:
            result: the record's content.
        """
        self._add_copy(record, result)
        self._add_labels(record["name"], result["image"], annotations)
        self._listed.append(record["name"])

    def finish(self) -> list[str]:
        """Draft the files that concern all images. Returns notes for the user."""
        raise NotImplementedError

    def _other_files(self) -> list[str]:
        """Its files besides the copies and `INDEX`."""
        raise NotImplementedError

    def _add_labels(self, name: str, image: dict[str, Any], annotations: list[Annotation]) -> None:
        """`image` is the entry in `predictions.json`."""
        raise NotImplementedError

    def _add_copy(self, record: Record, result: dict[str, Any]) -> None:
        name, size = record["name"], (result["image"]["width"], result["image"]["height"])
        copy, entry = self._copy(name), self.images[name]
        same_photo = "photo" in entry and entry["photo"] == record.get("photo", entry["photo"])
        if same_photo and self._keep(copy):
            return
        # Release 0.1.0 linked to the photos, and recorded no path.
        link = (self._store.folder / copy).with_suffix(PurePosixPath(name).suffix.lower())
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

    def _keep(self, file: str) -> bool:
        """Keep a file of the last export. Returns False if it is not there."""
        if file in self._ours and (self._store.folder / file).is_file():
            self.kept[file] = self._ours[file]
        return file in self.kept

    def _copy(self, name: str) -> str:
        suffix = ".png" if name.lower().endswith(_LOSSLESS_SUFFIXES) else ".jpg"
        return f"{self.IMAGES}/{self.images[name]['stem']}{suffix}"

    def _write_items(self, items: Iterable[Any]) -> None:
        """Add to the JSON list that `_OPENING` starts in `INDEX`, which may outgrow the memory."""
        lines = [json.dumps(item, separators=(",", ":")) for item in items]
        if lines:
            start = "," if self.INDEX in self.drafted else self._OPENING
            self._write(self.INDEX, (f"{start}\n" + ",\n".join(lines)).encode())

    def _end_items(self, closing: str) -> None:
        opening = "" if self.INDEX in self.drafted else self._OPENING
        self._write(self.INDEX, f"{opening}\n{closing}\n".encode())

    def _write(self, file: str, content: bytes) -> None:
        """Start a file's draft, or add to its end."""
        mode = "ab" if file in self.drafted else "wb"
        with self._store.scratch_file(SUMMARY, file).open(mode) as draft:
            draft.write(content)
        self.drafted.add(file)


def label_names(setup: Setup, most_characters: int | None = None) -> dict[int, str]:
    """By category id, the classes' names for a tool that tells labels apart by name alone.

    A name that is repeated or too long gets its id in brackets.
    """
    names = [_NOT_IN_XML.sub(" ", name).strip() for name in setup.class_names]
    uses, labels = Counter(names), {}
    for number, name in zip(setup.category_ids, names, strict=True):
        if uses[name] > 1 or name[:most_characters] != name:
            suffix = f" ({number})"
            name = name[: most_characters and most_characters - len(suffix)] + suffix
        labels[number] = name
    return labels


def label_color(class_index: int) -> str:
    """The colour that the class has in the pictures, as #rrggbb."""
    return f"#{bytes(Presenter.color(class_index)).hex()}"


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

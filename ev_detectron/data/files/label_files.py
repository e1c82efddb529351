"""Label maps as image files, and folders of them as records."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from detectron2.utils.file_io import PathManager
from PIL import Image

from ...errors import InputError
from ...evidence.readers.file_names import normalize_file_name
from .coco import Record
from .image_paths import list_files
from .images import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)

Colour = tuple[int, int, int]
# On a record whose classes were renumbered: the model's index for each of the file's classes.
CLASS_INDICES_KEY = "class_indices"
# What tools add to an image's name to name its label map. Roboflow adds "_mask".
_MAP_SUFFIX = re.compile(r"[_.-](mask|label|labels|seg|gt)$")


def read_labels(
    path: str,
    num_classes: int,
    ignore_label: int,
    first_label: int = 0,
    colours: Sequence[Colour] = (),
) -> np.ndarray:
    """Read a label map as (H, W) int32 class indices, with `num_classes` for void pixels.

    Args:
        first_label: the pixel value that stands for class 0.
        colours: those of the classes. A map that is painted in them is read by them. Otherwise its
            values are indices, and a palette is not applied.
    """
    try:
        with PathManager.open(path, "rb") as file, Image.open(file) as image:
            if colours and (painted := _by_colour(image, colours)) is not None:
                return painted
            labels = np.asarray(image.convert("RGB") if image.mode in ("LA", "RGBA") else image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the label map {path}: {error}.") from None
    if labels.ndim == 3:
        if (labels != labels[..., :1]).any():
            raise InputError(
                f"{path} holds colours. Give CLASSES a file that lists them, as CVAT's "
                "labelmap.txt does, or save class indices as a palette or grey PNG."
            )
        labels = labels[..., 0]
    labels = labels.astype(np.int32)
    void, last_label = labels == ignore_label, first_label + num_classes - 1
    if (outside := ~void & ((labels < first_label) | (labels > last_label))).any():
        raise InputError(
            f"{path} has the label {labels[outside][0]}, but the classes are {first_label} to "
            f"{last_label}, and {ignore_label} for void."
        )
    labels -= first_label
    labels[void] = num_classes
    return labels


def _by_colour(image: Image.Image, colours: Sequence[Colour]) -> np.ndarray | None:
    """None for an image that holds indices."""
    if image.mode not in ("P", "RGB", "RGBA"):
        return None
    rgb = image.convert("RGB")
    shown: list = [colour for _, colour in rgb.getcolors(rgb.width * rgb.height) or []]
    if unlisted := [colour for colour in shown if colour not in colours]:
        if image.mode == "P" or all(min(colour) == max(colour) for colour in shown):
            return None
        raise InputError(f"the class file does not list its colour {unlisted[0]}")
    if shared := [colour for colour in shown if colours.count(colour) > 1]:
        raise InputError(f"the class file gives its colour {shared[0]} to two classes")
    # Each pixel's four bytes as one number.
    pixels = np.asarray(rgb.convert("RGBA")).view("<u4")[..., 0]
    labels = np.zeros(pixels.shape, np.int32)
    for colour in shown:
        labels[pixels == int.from_bytes(bytes([*colour, 255]), "little")] = colours.index(colour)
    return labels


def labels_of(record: Record, num_classes: int) -> np.ndarray:
    """Read the (H, W) label map of a loaded record, as `read_labels` does."""
    indices = record.get(CLASS_INDICES_KEY)
    labels = read_labels(
        record["sem_seg_file_name"],
        len(indices) if indices else num_classes,
        record["ignore_label"],
        record["first_label"],
        record.get("label_colours", ()),
    )
    if not indices:
        return labels
    return np.array([num_classes if i is None else i for i in (*indices, None)], np.int32)[labels]


def read_lines(path: str | os.PathLike[str]) -> list[str]:
    """The entries of a list of image ids or class names."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not text.strip():
        raise InputError(f"{path} is empty.")
    return [line.strip() for line in text.splitlines() if line.strip()]


def pair_files(images: str, labels: str, ids: Iterable[str] | None = None) -> list[Record]:
    """A record for each image, with the label PNG that is named after it where there is one.

    Args:
        ids: the images to take, by path within the folder, with or without a suffix.
    """
    image_files, label_files = _by_stem(images, IMAGE_SUFFIXES), _by_stem(labels, (".png",))
    if Path(images).samefile(labels):
        marked = {
            stem: paths
            for stem, paths in label_files.items()
            if _unmarked(stem) != stem and _unmarked(stem) in image_files
        }
        photos = _by_stem(images, tuple(set(IMAGE_SUFFIXES) - {".png"}))
        if marked and not marked.keys() & photos.keys():
            image_files = {stem: paths for stem, paths in image_files.items() if stem not in marked}
            label_files = marked
        else:
            image_files = photos
    elif Path(labels).resolve().is_relative_to(Path(images).resolve()):
        inside = {path.resolve() for paths in label_files.values() for path in paths}
        image_files = {k: v for k, v in image_files.items() if v[0].resolve() not in inside}
    for stem in [stem for stem in label_files if stem not in image_files]:
        if (image_stem := _unmarked(stem)) in image_files and image_stem not in label_files:
            label_files[image_stem] = label_files.pop(stem)
    wanted = label_files if ids is None else dict.fromkeys(map(_stem, ids))
    for stem in wanted:
        if stem not in image_files:
            owner = f"the label map {label_files[stem][0]}" if ids is None else f"the id '{stem}'"
            raise InputError(f"No image in {images} has the name of {owner}.")

    records = []
    for stem in image_files if ids is None else wanted:
        for files in (image_files[stem], label_files.get(stem, [])):
            if len(files) > 1:
                raise InputError(f"{files[0]} and {files[1]} share a name. Rename one.")
        image = image_files[stem][0]
        name = image.relative_to(images).with_suffix("").as_posix()
        records.append({"file_name": str(image), "image_id": name})
        if stem in label_files:
            records[-1]["sem_seg_file_name"] = str(label_files[stem][0])
    if unlabelled := [r["file_name"] for r in records if "sem_seg_file_name" not in r]:
        if len(unlabelled) == len(records):
            raise InputError(
                f"No PNG in {labels} has the name of an image, such as {unlabelled[0]}."
            )
        logger.warning(f"{len(unlabelled)} images have no label map, such as {unlabelled[0]}.")
    return records


def _stem(name: str) -> str:
    name = normalize_file_name(name).casefold()
    stem, suffix = os.path.splitext(name)
    return stem if suffix in IMAGE_SUFFIXES else name


def _unmarked(stem: str) -> str:
    """The stem of the image that a label map such as "a_mask.png" or "a.jpg.png" is for."""
    return _stem(_MAP_SUFFIX.sub("", stem))


def _by_stem(folder: str, suffixes: tuple[str, ...]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in list_files(folder, suffixes):
        found[_stem(path.as_posix())].append(folder / path)
    return dict(found)

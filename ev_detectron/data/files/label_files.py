"""Label maps as image files, and folders of them as records."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
from detectron2.utils.file_io import PathManager
from PIL import Image

from ...errors import InputError
from ...evidence.readers.file_names import normalize_file_name
from .coco import Record
from .images import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)


def read_labels(path: str, num_classes: int, ignore_label: int, first_label: int = 0) -> np.ndarray:
    """Read a label map as (H, W) int32 class indices, with `num_classes` for void pixels.

    A palette is not applied.

    Args:
        first_label: the pixel value that stands for class 0.
    """
    try:
        with PathManager.open(path, "rb") as file, Image.open(file) as image:
            labels = np.asarray(image.convert("RGB") if image.mode in ("LA", "RGBA") else image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the label map {path}: {error}.") from None
    if labels.ndim == 3:
        if (labels != labels[..., :1]).any():
            raise InputError(f"{path} holds colours. Save class indices, as a palette or grey PNG.")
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


def labels_of(record: Record, num_classes: int) -> np.ndarray:
    """Read the (H, W) label map of a loaded record, as `read_labels` does."""
    path = record["sem_seg_file_name"]
    return read_labels(path, num_classes, record["ignore_label"], record["first_label"])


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
    """A record for each image, with the label PNG of the same name where there is one.

    Args:
        ids: the images to take, by path within the folder, with or without a suffix.
    """
    image_files, label_files = _by_stem(images, IMAGE_SUFFIXES), _by_stem(labels, (".png",))
    if Path(images).samefile(labels):
        image_files = _by_stem(images, tuple(set(IMAGE_SUFFIXES) - {".png"}))
    elif Path(labels).resolve().is_relative_to(Path(images).resolve()):
        inside = {path.resolve() for paths in label_files.values() for path in paths}
        image_files = {k: v for k, v in image_files.items() if v[0].resolve() not in inside}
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


def list_files(folder: str, suffixes: Collection[str]) -> list[Path]:
    """List the files under `folder` by relative path, without hidden files and folders."""
    paths = (path.relative_to(folder) for path in sorted(Path(folder).rglob("*")))
    visible = (path for path in paths if not any(part.startswith(".") for part in path.parts))
    return [path for path in visible if path.suffix.lower() in suffixes]


def _by_stem(folder: str, suffixes: tuple[str, ...]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in list_files(folder, suffixes):
        found[_stem(path.as_posix())].append(folder / path)
    return dict(found)

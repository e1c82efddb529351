"""The collections of docs/learning-results.md, as a user would have them: photos and a table."""

import csv
import json
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from PIL import Image

from ev_detectron import register_coco_evidence
from ev_detectron.data import load_records
from ev_detectron.data.datasets.builtin import datasets_root
from ev_detectron.data.labels import InstanceLabels, PixelLabels

# Each pixel keeps this fraction of its value, and gets Gaussian noise of this many grey levels.
EXPOSURE, NOISE = 0.3, 10
WRONG_FRACTION = 0.2


class Split(NamedTuple):
    """Detectron2's records, and the names of their classes."""

    records: list[dict]
    names: list[str]


def split(name: str) -> Split:
    """A built-in data set, or one such as art_train, which is art/train/ with art/train.json."""
    if name not in DatasetCatalog:
        images = datasets_root().joinpath(*name.rsplit("_", 1))
        register_coco_evidence(name, images=images, instances=f"{images}.json")
    labels = PixelLabels() if name.startswith("voc") else InstanceLabels()
    records = load_records(name, labels)
    metadata = MetadataCatalog.get(name)
    return Split(records, metadata.get("thing_classes") or metadata.stuff_classes)


def true_tags(record: dict, names: list[str]) -> list[str]:
    """The oracle tags of an image."""
    objects = (annotation["category_id"] for annotation in record.get("annotations", ()))
    shown = {*objects, *record.get("sem_seg_classes", ())}
    return [names[index] for index in sorted(shown) if names[index] != "background"]


def darkened(data: Split, folder: Path) -> Split:
    """The same records, with dark and noisy copies of their photos in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    records = []
    for record in data.records:
        path = folder / Path(record["file_name"]).name
        if not path.exists():
            pixels = np.asarray(Image.open(record["file_name"]).convert("RGB"))
            noise = np.random.default_rng(zlib.crc32(path.name.encode())).normal(size=pixels.shape)
            dark = (EXPOSURE * pixels + NOISE * noise).round().clip(0, 255).astype(np.uint8)
            Image.fromarray(dark).save(path, quality=90)
        records.append({**record, "file_name": str(path)})
    return Split(records, data.names)


def write_table(path: Path, column: str, records: list[dict], cells: list[str]) -> Path:
    """An evidence file with one cell for each record."""
    with path.open("w", newline="") as file:
        names = (Path(record["file_name"]).name for record in records)
        csv.writer(file).writerows([("file_name", column), *zip(names, cells, strict=True)])
    return path


def write_tags(data: Split, path: Path, *, wrong_seed: int | None = None) -> Path:
    """Oracle tags. With `wrong_seed`, a fifth of the images get another class's tag instead."""
    tags = [true_tags(record, data.names) for record in data.records]
    if wrong_seed is not None:
        rng = np.random.default_rng(wrong_seed)
        for row in rng.permutation(len(tags))[: round(WRONG_FRACTION * len(tags))]:
            tags[row] = [rng.choice([name for name in data.names if name not in tags[row]])]
    return write_table(path, "tags", data.records, [", ".join(row) for row in tags])


def write_captions(data: Split, path: Path) -> Path:
    """The first caption of each image that has one."""
    captions = [next(iter(record["evidence"].captions), "") for record in data.records]
    return write_table(path, "caption", data.records, captions)


def linked(paths: list[str], folder: Path) -> Path:
    """A folder with a link to each of these photos."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in (Path(path).resolve() for path in paths):
        if not (folder / path.name).exists():
            (folder / path.name).symlink_to(path)
    return folder


def photos_seen_by(model: Path) -> list[str]:
    """The names of the photos that a model folder learned from or held out."""
    record = json.loads((model / "model.json").read_text())["learned_from"]
    return [*record["images"], *record["held_out"]]

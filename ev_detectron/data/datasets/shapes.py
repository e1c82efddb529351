"""Noisy drawings of shapes, with masks and captions, for trying a recipe without a download."""

import json
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from PIL import Image

from ...runtime.disk_cache import cache_folder
from ..files.coco import Record
from .register import load_coco_file

# In the folder's name. Raise it whenever the drawings change.
_VERSION = 1
_SPLITS = {"train": 2000, "tune": 200, "test": 200}
_SIDE, _NOISE = 64, 65
# An outline's distances from its centre, at even angles.
_RADII = {
    "triangle": [1.25] * 3,
    "square": [1.1] * 4,
    "pentagon": [1.0] * 5,
    "circle": [0.9] * 24,
    "star": [1.25, 0.6] * 5,
    "diamond": [1.3, 0.8] * 2,
}
_COLOURS = {"red": (210, 60, 60), "green": (60, 190, 80), "blue": (70, 100, 220)}


def _draw(rng: np.random.Generator) -> tuple[np.ndarray, list[dict[str, Any]], str]:
    """An RGB image with one to three shapes, their annotations, and a caption that names two."""
    pixels, objects, phrases = np.full((_SIDE, _SIDE, 3), 128, np.uint8), [], []
    for quarter in rng.permutation(4)[: rng.integers(1, 4)]:
        index, colour = int(rng.integers(len(_RADII))), str(rng.choice(list(_COLOURS)))
        name, radii = list(_RADII.items())[index]
        angles = 2 * np.pi * (np.arange(len(radii)) / len(radii) + rng.random())
        centre = (np.array(divmod(quarter, 2)) + 0.5) * _SIDE / 2 + rng.uniform(-1, 1, 2)
        offsets = np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.array(radii)[:, None]
        outline = centre + rng.uniform(8, 11.5) * offsets
        # OpenCV counts from pixel centres, and here in sixteenths.
        corners = (16 * (outline - 0.5)).round().astype(np.int32)
        cv2.fillPoly(pixels, [corners], _COLOURS[colour], cv2.LINE_AA, shift=4)
        objects.append(
            {
                "category_id": index + 1,
                "bbox": [*outline.min(axis=0), *np.ptp(outline, axis=0)],
                "segmentation": [outline.ravel().tolist()],
                "area": cv2.contourArea(outline.astype(np.float32)),
            }
        )
        phrases.append(f"a {colour} {name}")
    noisy = (pixels + rng.normal(0, _NOISE, pixels.shape)).clip(0, 255).astype(np.uint8)
    return noisy, objects, " and ".join(phrases[:2])


def _write(folder: Path, split: str) -> None:
    rng = np.random.default_rng(list(_SPLITS).index(split))
    images, annotations = [], []
    for number in range(_SPLITS[split]):
        pixels, objects, caption = _draw(rng)
        Image.fromarray(pixels).save(folder / (file_name := f"{split}_{number}.png"))
        size = {"height": _SIDE, "width": _SIDE}
        images.append({"id": number, "file_name": file_name, **size, "captions": [caption]})
        annotations += [{**obj, "image_id": number, "iscrowd": 0} for obj in objects]
    categories = [{"id": number, "name": name} for number, name in enumerate(_RADII, start=1)]
    contents = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(contents))


def _load(name: str, split: str) -> list[Record]:
    folder = cache_folder() / f"shapes-v{_VERSION}" / split
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as unfinished:
            (drawn := Path(unfinished, split)).mkdir()
            _write(drawn, split)
            # Another process may have finished the same drawings first.
            with suppress(OSError):
                drawn.rename(folder)
    return load_coco_file(name, str(folder / "instances.json"), str(folder))


def _register() -> None:
    for split in _SPLITS:
        name = f"noisy_shapes_{split}"
        DatasetCatalog.register(name, partial(_load, name, split))
        MetadataCatalog.get(name).set(evaluator_type="coco")


_register()

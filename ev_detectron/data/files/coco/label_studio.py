"""Mending Label Studio's export of photos that their EXIF data turns."""

import os
from collections.abc import Iterable

import numpy as np

from ..image_paths import upright_size
from .evidence import Record
from .values import Entry


def is_from_label_studio(data: Entry) -> bool:
    """Whether Label Studio's exporter wrote this COCO file."""
    return isinstance(info := data.get("info"), dict) and info.get("contributor") == "Label Studio"


def turn_upright(records: Iterable[Record]) -> None:
    """Give turned photos their upright size, in place. This reads the header of each JPEG.

    People label the upright photo, but the exporter lists the stored size. It scales polygons,
    which it holds as percentages, by that size too. Its rectangles are right as they are.
    """
    for record in records:
        path, width, height = record["file_name"], record["width"], record["height"]
        if width == height or not path.lower().endswith((".jpg", ".jpeg")):
            continue
        if not os.path.isfile(path) or upright_size(path) != (height, width):
            continue
        record.update(width=height, height=width)
        scale = np.array([height / width, width / height])
        for annotation in record["annotations"]:
            if isinstance(polygons := annotation.get("segmentation"), list):
                annotation["segmentation"] = [_scaled(polygon, scale) for polygon in polygons]
                annotation["bbox"] = _scaled(annotation["bbox"], scale)


def _scaled(pairs: list[float], scale: np.ndarray) -> list[float]:
    return (np.reshape(pairs, (-1, 2)) * scale).ravel().tolist()

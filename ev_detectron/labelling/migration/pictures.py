"""Telling a photo by the picture that was drawn on it. Release 0.1.0 kept no digest of photos."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...outputs.pictures import first_panel, panel_photo

# An edge is a step of this many grey levels. In unrelated photos, half of the edges agree in sign.
_EDGE, _SHARED_EDGES = 12, 0.75


def matches_picture(photo: Image.Image, content: Any, folder: Path, *, default: bool) -> bool:
    """Whether the picture that a record's `content` names is of `photo`. `default` without one."""
    try:
        with Image.open(folder / content["review"]["picture"]) as picture:
            preview = panel_photo(photo)
            return _shares_edges(preview, first_panel(picture, *preview.shape[:2]))
    except (KeyError, OSError):
        return default


def _shares_edges(photo: np.ndarray, drawn: np.ndarray) -> bool:
    """Whether one RGB image is the other with boxes, text and translucent masks on it."""
    steps = []
    for grey in (photo.mean(axis=2), drawn.mean(axis=2)):
        steps.append(np.concatenate([grey[4:] - grey[:-4], grey[:, 4:] - grey[:, :-4]], axis=None))
    edges = abs(steps[0]) > _EDGE
    return not edges.any() or (steps[0] * steps[1] > 0)[edges].mean() > _SHARED_EDGES

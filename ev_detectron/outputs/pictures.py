"""Titled panels of one size, side by side."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_PANEL_SIDE = 720
_TITLE_HEIGHT = 30
PANEL_GAP = 8


def panel_photo(image: Image.Image) -> np.ndarray:
    """The RGB image as (H, W, 3), at the size of a panel."""
    scale = _PANEL_SIDE / max(image.size)
    width, height = (max(1, round(side * scale)) for side in image.size)
    return np.asarray(image.resize((width, height), reducing_gap=3))


def first_panel(picture: Image.Image, height: int, width: int) -> np.ndarray:
    """The RGB panel of that size, back out of what `draw_panels` made."""
    return np.asarray(
        picture.convert("RGB").crop((0, _TITLE_HEIGHT, width, _TITLE_HEIGHT + height))
    )


def draw_panels(panels: Sequence[tuple[str, np.ndarray]]) -> Image.Image:
    """A picture of (title, (H, W, 3) RGB) panels: a row of up to three, or else a grid."""
    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    height, width = panels[0][1].shape[:2]
    across, down = width + PANEL_GAP, height + _TITLE_HEIGHT
    size = (columns * across - PANEL_GAP, math.ceil(len(panels) / columns) * down)
    picture, font = Image.new("RGB", size, "white"), ImageFont.load_default(size=16)
    for index, (title, panel) in enumerate(panels):
        left, top = index % columns * across, index // columns * down
        picture.paste(Image.fromarray(panel), (left, top + _TITLE_HEIGHT))
        title = textwrap.shorten(title, max(width // 8, 12), placeholder="...")
        ImageDraw.Draw(picture).text((left + 4, top + 6), title, fill="black", font=font)
    return picture

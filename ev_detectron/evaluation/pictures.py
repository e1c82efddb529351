"""Before and after, side by side."""

import textwrap
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .tasks import Presenter

_PANEL_SIDE = 720
_TITLE_HEIGHT = 30


def draw_before_after(
    presenter: Presenter, rgb: np.ndarray, before: dict[str, Any], after: dict[str, Any], note: str
) -> Image.Image:
    scale = _PANEL_SIDE / max(rgb.shape[:2])
    height, width = (max(1, round(side * scale)) for side in rgb.shape[:2])
    photo = np.asarray(Image.fromarray(rgb).resize((width, height)))
    picture = Image.new("RGB", (2 * width + 8, height + _TITLE_HEIGHT), "white")
    font = ImageFont.load_default(size=16)
    for left, title, output in ((0, "before", before), (width + 8, f"after: {note}", after)):
        picture.paste(Image.fromarray(presenter.draw(photo, output)), (left, _TITLE_HEIGHT))
        title = textwrap.shorten(title, max(width // 8, 12), placeholder="...")
        ImageDraw.Draw(picture).text((left + 4, 6), title, fill="black", font=font)
    return picture

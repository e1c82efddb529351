"""One image's caption: as an annotation, in words and as a picture."""

import textwrap
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .base import Change, Presenter, Result


class CaptionPresenter(Presenter):
    """A caption."""

    unchanged = "the caption did not change"

    def export(self, output: dict[str, Any], image: dict[str, Any]) -> tuple[list[Result], dict]:
        return [{"image_id": image["image_id"], "caption": output["caption"]}], {}

    def changes(self, before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
        old, new = before["caption"], after["caption"]
        return [Change("reworded", [], f'"{old}" -> "{new}"')] if old != new else []

    def draw(self, photo: np.ndarray, output: dict[str, Any]) -> np.ndarray:
        panel = Image.fromarray(photo)
        draw, font = ImageDraw.Draw(panel), ImageFont.load_default(size=22)
        text = textwrap.fill(output["caption"], max(panel.width // 12, 10))
        height = draw.multiline_textbbox((8, 4), text, font=font)[3] + 8
        draw.rectangle((0, 0, panel.width, height), fill="black")
        draw.multiline_text((8, 4), text, fill="white", font=font)
        return np.asarray(panel)

"""Objects on a photo, legibly however many there are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_FILL_OPACITY, _REGION_OPACITY = 0.35, 0.5
_FONT_SIZE, _CROWDED_FONT_SIZE, _CROWD = 14, 11, 12
# Text may hide at most this fraction of a picture.
_MOST_TEXT = 0.08
_MOST_LEGEND_LINES = 8

Corners = tuple[float, float, float, float]
Color = tuple[int, int, int]


class DrawnObject(NamedTuple):
    """An object in pixels of the photo that it is drawn on. Its mask is (H, W) booleans.

    A class's region in a label map has no score.
    """

    name: str
    score: float | None
    color: Color
    box: Corners
    mask: np.ndarray | None


def draw_objects(photo: np.ndarray, objects: Sequence[DrawnObject]) -> np.ndarray:
    """An (H, W, 3) RGB photo with each object's mask, or else its box, and its name and score.

    No text overlaps another. Where some objects get none, a legend counts the classes.
    """
    pixels = photo.copy()
    for found in sorted(objects, key=lambda found: -_area(found.box)):
        _draw_shape(pixels, found)
    picture = Image.fromarray(pixels)
    font = _font(_CROWDED_FONT_SIZE if len(objects) > _CROWD else _FONT_SIZE)
    texts = _placed_texts(objects, font, picture.size, taken=[])
    if len(texts) < len(objects) and objects[0].score is not None:
        legend = list(_legend(objects, font))
        texts = [*legend, *_placed_texts(objects, font, picture.size, [t.place for t in legend])]
    draw = ImageDraw.Draw(picture)
    for text, color, place in texts:
        draw.rectangle(place, fill=(20, 20, 20))
        draw.rectangle((*place[:2], place[0] + 2, place[3]), fill=color)
        draw.text((place[0] + 5, place[1]), text, fill="white", font=font)
    return np.asarray(picture)


def _draw_shape(pixels: np.ndarray, found: DrawnObject) -> None:
    if found.mask is None:
        left, top, right, bottom = map(round, found.box)
        cv2.rectangle(pixels, (left, top), (right - 1, bottom - 1), found.color, 2)
        return
    opacity = _REGION_OPACITY if found.score is None else _FILL_OPACITY
    tinted = cv2.transform(
        pixels, np.column_stack([(1 - opacity) * np.eye(3), opacity * np.array(found.color)])
    )
    cv2.copyTo(tinted, found.mask.view(np.uint8), pixels)
    contours, _ = cv2.findContours(found.mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    # A light outline parts neighbours of one class.
    light = [(channel + 255) // 2 for channel in found.color]
    cv2.drawContours(pixels, contours, -1, light, 1, cv2.LINE_AA)


class _Text(NamedTuple):
    text: str
    color: Color
    place: Corners


def _placed_texts(
    objects: Sequence[DrawnObject],
    font: ImageFont.FreeTypeFont,
    size: tuple[int, int],
    taken: list[Corners],
) -> list[_Text]:
    """The texts that fit, for the largest objects first. None hides a smaller object."""
    texts: list[_Text] = []
    room = _MOST_TEXT * size[0] * size[1]
    named = (found for found in objects if found.name)
    for found in sorted(named, key=lambda found: -_area(found.box)):
        text = found.name if found.score is None else f"{found.name} {min(found.score, 0.99):.0%}"
        width, height = _text_size(text, font)
        small = [other.box for other in objects if _area(other.box) < 2 * width * height]
        for left, top in _places(found, width, height):
            left, top = max(min(left, size[0] - width), 0), max(min(top, size[1] - height), 0)
            place = (left, top, left + width, top + height)
            fits = not texts or width * height <= room
            if fits and not any(_intersect(place, other) for other in [*taken, *small]):
                texts.append(_Text(text, found.color, place))
                taken, room = [*taken, place], room - width * height
                break
    return texts


def _places(found: DrawnObject, width: int, height: int) -> Iterator[tuple[float, float]]:
    """Top left corners for a text, from the best. Each touches its object."""
    left, top, right, bottom = found.box
    if found.mask is None or not len(rows := np.flatnonzero(found.mask.any(axis=1))):
        yield from ((left, top - height), (left, top), (left, bottom), (right - width, top))
        return
    # A corner of the box may lie on another object.
    on_top, middle, below = rows[0], rows[len(rows) // 2], rows[-1]
    for row, shift in ((on_top, -height - 1), (middle, -height / 2), (below, 2), (on_top, 2)):
        columns = np.flatnonzero(found.mask[row])
        yield columns[len(columns) // 2] - width / 2, row + shift


def _legend(objects: Sequence[DrawnObject], font: ImageFont.FreeTypeFont) -> Iterator[_Text]:
    counts = Counter((found.name, found.color) for found in objects).most_common()
    lines = [(f"{count} \N{MULTIPLICATION SIGN} {name}", color) for (name, color), count in counts]
    if len(lines) > _MOST_LEGEND_LINES:
        others = sum(count for _, count in counts[_MOST_LEGEND_LINES - 1 :])
        lines[_MOST_LEGEND_LINES - 1 :] = [(f"{others} others", (128, 128, 128))]
    for line, (text, color) in enumerate(lines):
        width, height = _text_size(text, font)
        yield _Text(text, color, (0, line * height, width, (line + 1) * height))


def _text_size(text: str, font: ImageFont.FreeTypeFont) -> tuple[int, int]:
    return round(font.getlength(text)) + 8, sum(font.getmetrics())


def _intersect(first: Corners, second: Corners) -> bool:
    return all(max(first[i], second[i]) < min(first[i + 2], second[i + 2]) for i in (0, 1))


def _area(box: Corners) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has Latin letters alone.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)

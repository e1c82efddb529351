from itertools import combinations

import numpy as np
from PIL import ImageDraw

from ev_detectron.outputs.drawing import DrawnObject, draw_objects

PHOTO = np.full((480, 720, 3), 128, np.uint8)


def square(left, top, side, name="sheep"):
    mask = np.zeros(PHOTO.shape[:2], bool)
    mask[top : top + side, left : left + side] = True
    return DrawnObject(name, 0.9, (255, 0, 0), (left, top, left + side, top + side), mask)


def texts_of(objects, monkeypatch):
    written = []

    def record(draw, place, text, font, **_):
        written.append((text, draw.textbbox(place, text, font)))

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    return written, draw_objects(PHOTO, objects)


def test_each_of_a_few_objects_has_its_name_and_score(monkeypatch):
    objects = [square(0, 0, 100, "ягнёнок $x$"), square(600, 380, 100)._replace(mask=None)]
    written, _ = texts_of(objects, monkeypatch)
    assert [text for text, _ in written] == ["ягнёнок $x$ 90%", "sheep 90%"]
    assert all(min(box) >= 0 and box[2] <= 720 and box[3] <= 480 for _, box in written)


def test_in_a_crowd_no_text_hides_another_or_an_object(monkeypatch):
    objects = [square(40 * (n % 16) + 20, 45 * (n // 16) + 60, 24) for n in range(128)]
    written, picture = texts_of(objects, monkeypatch)
    assert written[0][0] == "128 \N{MULTIPLICATION SIGN} sheep" and 5 < len(written) < 60
    for (_, a), (_, b) in combinations(written, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    assert all((picture[found.mask][:, 0] > 160).all() for found in objects)

"""Reading what a command left in its output folder."""

import json
from itertools import islice

import numpy as np


def contents(folder, *, hidden=True):
    """Each file's bytes, by its relative path."""
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    return {name: p.read_bytes() for name, p in files.items() if hidden or name[0] != "."}


def predictions(folder):
    return json.loads((folder / "predictions.json").read_text())


def listed(folder):
    return [image["file_name"] for image in predictions(folder)["images"]]


def brush_mask(rle, height, width):
    """The (height, width) booleans of a Label Studio brush region."""
    bits = iter("".join(f"{byte:08b}" for byte in rle))

    def read(count):
        return int("".join(islice(bits, count)), 2)

    total, word, widths = read(32), read(5) + 1, [read(4) + 1 for _ in range(4)]
    values = []
    while len(values) < total:
        repeated, length = read(1), read(widths[read(2)]) + 1
        values += [read(word)] * length if repeated else [read(word) for _ in range(length)]
    return np.reshape(values, (height, width, 4))[..., 3] == 255

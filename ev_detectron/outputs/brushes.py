"""Masks in the run-length code of Label Studio's brush, which is not COCO's."""

from typing import Any

import numpy as np
import pycocotools.mask as mask_util

# It codes the bytes of an RGBA picture, row by row.
_CHANNELS = 4
# The header offers four widths for a run's length. Every run here takes the last.
_LENGTH_BITS = (3, 4, 8, 16)
_LONGEST_RUN = 2 ** _LENGTH_BITS[-1]


def brush_rle(rle: dict[str, Any]) -> list[int]:
    """A COCO RLE as the bytes of a brush region's "rle"."""
    height, width = rle["size"]
    total = _CHANNELS * height * width
    left, top, across, down = mask_util.toBbox(rle).astype(int)
    part = mask_util.decode(rle)[top : top + down, left : left + across].view(bool)
    rows, columns = np.diff(part, axis=1, prepend=False, append=False).nonzero()
    edges = _CHANNELS * ((top + rows) * width + left + columns)
    starts = np.union1d(edges[edges < total], np.arange(0, total, _LONGEST_RUN))
    inside = np.searchsorted(edges, starts, side="right") % 2
    lengths = np.diff(starts, append=total)

    # The number of bytes, the bits of each, and the widths. A size is stored less one.
    header = [_bits(total, 32), _bits(8 - 1, 5), _bits(np.subtract(_LENGTH_BITS, 1), 4)]
    # Of each run: a 1 for "repeated", two bits that choose the width, the length, and the byte.
    runs = _bits(0b111 << 24 | (lengths - 1) << 8 | 255 * inside, 27)
    return np.packbits(np.concatenate([*header, runs])).tolist()


def _bits(numbers: Any, count: int) -> np.ndarray:
    """The lowest `count` bits of each number, from the highest down, in one row."""
    as_bytes = np.array(numbers, ">u4").reshape(-1, 1).view(np.uint8)
    return np.unpackbits(as_bytes, axis=1)[:, -count:].ravel()

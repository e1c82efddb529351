"""Label Studio's brush code, against a decoder that reads it bit by bit."""

import numpy as np
import pytest
from output_folders import brush_mask

from ev_detectron.outputs.brushes import brush_rle
from ev_detectron.outputs.coco_results import encode_mask


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
@pytest.mark.parametrize("size", [(1, 1), (7, 13), (13, 1)])
def test_any_mask_comes_back_exactly(size, share):
    mask = np.random.default_rng(0).random(size) < share
    assert np.array_equal(brush_mask(brush_rle(encode_mask(mask)), *size), mask)


def test_runs_may_be_longer_than_the_code_can_say_at_once():
    mask = np.zeros((600, 256), bool)
    mask[128:400], mask[-1, -1], mask[200, 7] = True, True, False
    assert np.array_equal(brush_mask(brush_rle(encode_mask(mask)), *mask.shape), mask)

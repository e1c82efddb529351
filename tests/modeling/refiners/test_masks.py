import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from scipy import ndimage
from torch.nn import functional as F

from ev_detectron import Segment
from ev_detectron.modeling.refiners.labels import LABEL_SCORE, Candidates
from ev_detectron.modeling.refiners.masks import Mask

SIZE, WHOLE = (60, 80), (0, 0, 1, 1)


def mask_of(logits, box=WHOLE):
    return Mask.from_segment(Segment(torch.as_tensor(logits).float(), WHOLE, 0.9), box, SIZE)


def rectangle(left, top, right, bottom, logit=3.0):
    logits = np.full(SIZE, -5.0)
    logits[top:bottom, left:right] = logit
    return logits


def pasted(mask):
    whole = np.zeros(SIZE, bool)
    whole[mask.place] = mask.pixels
    return whole


def labelled(*rows):
    logits, classes, scores = zip(*rows, strict=True)
    masks = list(map(mask_of, logits))
    found = Instances(
        SIZE,
        pred_boxes=Boxes(torch.tensor([mask.box for mask in masks])),
        scores=torch.tensor(scores),
        pred_classes=torch.tensor(classes),
    )
    return Candidates(found, masks, np.zeros((len(rows), 7)), np.zeros(len(rows))).labelled(None)


def test_logits_of_a_window_land_where_interpolation_puts_them():
    coarse = torch.from_numpy(ndimage.gaussian_filter(np.random.default_rng(0).random((10, 8)), 1))
    mask = Mask.from_segment(Segment(coarse, (0.25, 0.5, 0.75, 1), 0.9), (0.4, 0.6, 0.6, 0.9), SIZE)
    expected = np.zeros(SIZE)
    expected[30:, 20:60] = F.interpolate(coarse[None, None], (30, 40), mode="bilinear")[0, 0]
    np.testing.assert_allclose(mask.logits, expected[mask.place], atol=0.005)


def test_specks_and_pinholes_go_and_real_parts_and_holes_stay():
    clean = np.maximum(rectangle(5, 5, 45, 45), rectangle(50, 5, 58, 13))
    clean[20:30, 20:30] = -5
    noisy = clean.copy()
    noisy[55, 70:72], noisy[10, 10:12] = 3, -5
    assert (pasted(mask_of(noisy)) == (clean > 0)).all()


def test_a_mask_stays_near_its_box_and_is_never_empty():
    assert mask_of(rectangle(0, 0, 80, 60), (0.25, 0.5, 0.5, 1)).box == [17, 26, 43, 60]
    assert mask_of(rectangle(10, 10, 20, 20, logit=-2)).box == [10, 10, 20, 20]
    assert mask_of(rectangle(0, 0, 80, 60), (1, 1, 1, 1)).pixels.any()


def test_a_small_object_keeps_its_pixels_from_the_surer_one_under_it():
    table, cup = rectangle(0, 0, 60, 50, logit=9), rectangle(20, 20, 30, 30)
    found = labelled((table, 0, 0.99), (cup, 1, 0.6))
    assert (found.pred_masks.numpy() == [(table > 0) & (cup < 0), cup > 0]).all()


def test_neighbours_are_parted_by_their_logits():
    found = labelled((rectangle(0, 0, 42, 60), 0, 0.9), (rectangle(38, 0, 80, 60, 4), 0, 0.8))
    assert found.pred_masks.sum(dim=(1, 2)).tolist() == [38 * 60, 42 * 60]


@pytest.mark.parametrize(
    ("second", "index", "score", "is_label"),
    [
        (rectangle(0, 0, 38, 40), 1, 0.8, False),
        (rectangle(0, 0, 20, 20), 0, 0.4, False),
        # A cat's nose, taken for a carrot, must leave no hole in the cat.
        (rectangle(0, 0, 20, 20), 1, 0.4, False),
        # A child in front of an adult.
        (rectangle(0, 0, 20, 20), 0, 0.8, True),
    ],
)
def test_a_second_detection_of_an_object_becomes_an_alternative(second, index, score, is_label):
    found = labelled((rectangle(0, 0, 40, 40), 0, 0.9), (second, index, score))
    assert (found.scores[1] >= LABEL_SCORE) == is_label
    assert (found.pred_masks[1].numpy() == (second > 0)).all()
    assert found.pred_masks[0].sum() == 1600 - 400 * is_label


@pytest.mark.parametrize("seed", range(10))
def test_labels_never_share_a_pixel_and_none_is_empty(seed):
    rng = np.random.default_rng(seed)
    blobs = (60 * ndimage.gaussian_filter(rng.normal(size=SIZE), 5) - 3 for _ in range(15))
    found = labelled(*((logits, int(rng.integers(3)), rng.random()) for logits in blobs))
    labels = found.pred_masks[found.scores >= LABEL_SCORE]
    assert len(labels) > 3 and labels.sum(dim=0).max() == 1 and labels.flatten(1).any(dim=1).all()
    assert found.scores.diff().max() <= 0

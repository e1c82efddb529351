import random

import numpy as np
import pytest
import torch
from colours import SIZE, Collection
from pycocotools import mask as mask_util
from torchvision.ops import box_area, box_convert

from ev_detectron import EvidencePredictor
from ev_detectron.evidence import ClassNames
from ev_detectron.labelling.image_files import ImageFile
from ev_detectron.learning.examples import Example, Label
from ev_detectron.learning.new_classes.lessons import Lessons
from ev_detectron.learning.new_classes.outlines import some_examples
from ev_detectron.learning.new_classes.pasting import (
    Cutout,
    Paste,
    choose_pastes,
    cut_out,
    part_of,
    with_pastes,
)
from ev_detectron.learning.student import Student
from ev_detectron.learning.work import Work
from ev_detectron.loading.config_files import overridden

WORK = Work(lambda *_: None, 0)


def student_of(start, masks):
    cfg = overridden(start, {"EVIDENCE.MASKS": masks})
    return Student(EvidencePredictor(cfg), ClassNames(["stone", "moss"]))


@pytest.fixture
def examples(tmp_path):
    collection = Collection(tmp_path, [["grey", "olive"]] * 3)
    found = []
    for name, boxes in collection.scenes.items():
        corners = box_convert(torch.tensor([*boxes.values()]), "xywh", "xyxy")
        corners = corners / torch.tensor(2 * SIZE[::-1])
        labels = [Label(index, box) for index, box in enumerate(corners.tolist())]
        image = ImageFile(collection.photos / name, name)
        found.append(Example(image, labels=labels, complete=frozenset([0, 1]), photo=name))
    return found


def test_every_pasted_object_is_a_target_with_its_own_class(start, examples):
    taught = Lessons(student_of(start, "bright"), examples, [0, 1], WORK).all()
    assert max(len(targets.boxes) for _, targets in taught) > 3
    for view, targets in taught:
        for box, index in zip(targets.boxes, targets.classes, strict=True):
            # Grey has blue in it, and olive has none.
            blue = part_of(view.pixels, box.lerp(box.roll(2), 0.3).tolist())[2]
            assert (blue.median() > -0.6) == (index == 0)


def test_a_label_with_a_mask_needs_no_refiner(start, examples):
    student = student_of(start, "model")
    assert not cut_out(student, examples, [0, 1], WORK)
    label, mask = examples[0].labels[0], torch.zeros(1, *SIZE, dtype=torch.uint8)
    part_of(mask, label.box)[:, :10] = 1
    examples[0].labels[0] = label._replace(rle=mask_util.encode(np.asfortranarray(mask[0])))
    ((index, (cutout,)),) = cut_out(student, examples, [0, 1], WORK).items()
    assert index == 0 and cutout.pixels[3, 16, 64] == 255 and cutout.pixels[3, -16, 64] == 0


def test_crowds_cut_off_objects_and_those_that_hold_another_stay(start, examples):
    examples[0].labels = [
        Label(0, [0.1, 0.1, 0.5, 0.5]),
        Label(1, [0.2, 0.2, 0.3, 0.3]),
        Label(0, [0.6, 0.6, 0.8, 0.8], is_crowd=True),
        Label(0, [0.8, 0.1, 1.0, 0.3]),
    ]
    assert list(cut_out(student_of(start, "bright"), examples[:1], [0, 1], WORK)) == [1]


@pytest.mark.parametrize("seed", range(5))
def test_pastes_lie_in_the_window_and_shrink_only_a_class_whose_sizes_vary(seed):
    pixels, rng = torch.zeros(4, 2, 2, dtype=torch.uint8), random.Random(seed)
    sides = {0: [4, 4, 4], 1: [3, 6, 12]}
    cutouts = {i: [Cutout(pixels, np.full(2, side)) for side in sides[i]] for i in sides}
    window, label, found = (0.2, 0.1, 0.9, 1), Label(0, [0.4, 0.4, 0.6, 0.6]), {0: [], 1: []}
    for _ in range(30):
        for _, (index, box, *_) in choose_pastes(cutouts, [label], window, np.full(2, 40), rng):
            assert np.greater(box[:2], window[:2]).all() and np.less(box[2:], window[2:]).all()
            shared = np.minimum(box[2:], 0.6) - np.maximum(box[:2], 0.4)
            assert shared.clip(min=0).prod() < 0.4 * 0.2**2
            found[index].append(40 * float(box_area(torch.tensor([box]))) ** 0.5)
    assert 2.9 < min(found[0]) < max(found[0]) < 4.3
    assert 0.99 < min(found[1]) < 2 and max(found[1]) > 5


def test_a_paste_changes_only_the_pixels_of_its_mask():
    photo, pixels = torch.zeros(3, 8, 8).byte(), torch.full((4, 4, 4), 255).byte()
    pixels[3, :, 2:] = 0
    wanted = photo.clone()
    wanted[:, 4:, 2:4] = 255
    pasted = with_pastes(photo, [Paste(pixels, Label(0, [0.25, 0.5, 0.75, 1]))])
    assert torch.equal(pasted, wanted) and not photo.any()


def test_a_rare_class_is_among_the_images_that_are_cut():
    examples = [Example(None, labels=[Label(int(i == 20), [0, 0, 1, 1])]) for i in range(30)]
    assert some_examples(examples, [0, 1], 4) == [*examples[:3], examples[20]]

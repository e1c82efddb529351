"""Clicks and boxes for any model. The refiner is a stand-in that segments by colour."""

import numpy as np
import pytest
import torch
from rectangles import (
    NAMES,
    SCENE,
    SURE,
    UNSURE,
    RectangleFinder,
    centre,
    painted,
    pixels_of,
)
from stock_models import CONFIGS, STUFF, stock_inputs, stock_model
from stock_models import NAMES as STOCK_NAMES
from support import BrightRefiner, same_instances, same_state, state_of

from ev_detectron import InputError, MaskRefiner, Segment, with_evidence
from ev_detectron.conditioning import PosteriorMethod
from ev_detectron.outputs.coco_results import encode_mask

BRIGHT = ["EVIDENCE.OBJECTS.REFINER", "bright"]
BLUE = {"class": "blue", "points": [centre("unseen blue")]}


def predict(evidence, rectangles=None, *, masks=None, method="auto", **kind):
    names = ["background"] * kind.get("maps", False) + NAMES
    network = RectangleFinder(masks=not kind.get("boxes"), maps=kind.get("maps"))
    model = with_evidence(network, names, masks=masks, method=method, opts=BRIGHT)
    image = torch.from_numpy(painted(rectangles)).permute(2, 0, 1)
    return model([{"image": image, "evidence": evidence}])[0]


def at(output, point):
    """The class and the score of each detection whose mask has the point."""
    found = output["instances"]
    found = found[found.pred_masks[:, point[1], point[0]]]
    pairs = zip(found.pred_classes.tolist(), found.scores.tolist(), strict=True)
    return [(NAMES[index], round(score, 3)) for index, score in pairs]


def iou(mask, truth):
    mask = np.asarray(mask)
    return (mask & truth).sum() / (mask | truth).sum()


@pytest.mark.parametrize("masks", [None, "bright"])
@pytest.mark.parametrize("prompt", [BLUE, {"class": "blue", "bbox": SCENE["unseen blue"][2]}])
def test_an_object_without_a_candidate_is_found_and_nothing_else_changes(prompt, masks):
    plain, output = (predict(e, masks=masks) for e in (None, {"objects": [prompt]}))
    assert at(plain, centre("unseen blue")) == [] and output["conditioning"] == "conditioned"
    assert at(output, centre("unseen blue")) == [("blue", 1)]
    assert iou(output["instances"].pred_masks[0], pixels_of("unseen blue")) > 0.9
    before = plain["instances"]
    before = before[before.scores.argsort(descending=True, stable=True)]
    assert same_instances({"instances": output["instances"][1:]}, {"instances": before})


@pytest.mark.parametrize("name", ["green", "blue", None])
def test_a_click_on_a_label_replaces_it(name):
    output = predict({"objects": [{"class": name, "points": [centre("green")]}]})
    assert at(output, centre("green")) == [(name or "green", 1)]
    assert len(output["instances"]) == 3


@pytest.mark.parametrize("masks", [None, "bright"])
def test_an_image_without_any_detection_takes_clicks(masks):
    evidence = {"objects": [{"points": BLUE["points"]}], "absent_objects": [{"bbox": [1, 1, 9, 9]}]}
    (mask,) = predict(evidence, [SCENE["unseen blue"]], masks=masks)["instances"].pred_masks
    assert iou(mask, pixels_of("unseen blue")) > 0.9


def test_the_model_chooses_no_class_that_is_absent():
    output = predict({"objects": [{"points": [centre("green")]}], "absent_tags": ["green", "red"]})
    assert at(output, centre("green")) == [("blue", 1)]


def test_an_outside_point_parts_two_objects_that_were_found_as_one():
    touching = [(0, SURE, [10, 10, 30, 30]), (0, SURE - 3, [40, 10, 30, 30])]
    merged = encode_mask(pixels_of([10, 10, 60, 30]))
    for start in ({}, {"segmentation": merged}):
        entry = {"class": "red", "points": [[20, 20]], "outside": [[60, 20]], **start}
        found = predict({"objects": [entry]}, touching)["instances"]
        assert len(found) == 1 and iou(found.pred_masks[0], pixels_of([10, 10, 30, 30])) > 0.95


def test_a_click_on_a_plate_leaves_the_food_on_it():
    scene = [(2, 150, [10, 10, 60, 60]), (0, SURE, [14, 14, 50, 45])]
    plate = encode_mask(pixels_of([10, 10, 60, 60]))
    entry = {"class": "blue", "points": [[40, 65]], "segmentation": plate}
    for masks in (None, "bright"):
        assert ("red", 0.95) in at(predict({"objects": [entry]}, scene, masks=masks), [40, 30])


def test_look_alikes_rise_and_fall_more_than_others_of_the_class():
    # The last is red too, but has so much blue in it that it looks different.
    boxes = [[10, 10, 20, 20], [50, 10, 20, 20], [90, 10, 20, 20]]
    scene = [(0, UNSURE, box) for box in boxes] + [(2, 200, boxes[2]), SCENE["green"]]
    entry = {"class": "red", "points": [[20, 20]]}
    for field, sign in (("objects", 1), ("absent_objects", -1)):
        output = predict({field: [entry]}, scene)
        (_, twin), (_, other) = at(output, [60, 20]) + at(output, [100, 20])
        assert sign * twin > sign * other > sign * 0.4
        assert at(output, centre("green")) == [("green", 0.95)]
    assert at(output, [20, 20]) == []


def test_no_look_alike_adds_to_an_exact_count():
    click = {"class": "red", "points": [centre("red")]}
    counted, clicked = (predict({"counts": {"red": 1}, "objects": o}) for o in ([], [click]))
    assert at(clicked, centre("faint red")) == at(counted, centre("faint red"))


@pytest.mark.parametrize(
    ("entry", "goes"),
    [
        ({"points": [centre("green")]}, True),
        ({"class": "red", "points": [centre("green")]}, False),
        ({"class": "green", "bbox": SCENE["green"][2]}, True),
        ({"bbox": [0, 35, 70, 55]}, True),
        ({"class": "green", "points": [centre("green")], "bbox": SCENE["green"][2]}, True),
        ({"points": [[60, 40]]}, False),
    ],
)
def test_an_absent_object_removes_what_is_there(entry, goes):
    output = predict({"absent_objects": [entry]})
    assert len(output["instances"]) == 3 - goes and bool(at(output, centre("green"))) != goes


def test_a_given_mask_stays_at_any_size():
    for scale in (1, 3):
        mask = pixels_of([82, 52, 9, 9]).repeat(scale, 0).repeat(scale, 1)
        entry = {"class": "blue", "bbox": [82, 52, 9, 9], "segmentation": encode_mask(mask)}
        found = predict({"objects": [entry]})["instances"]
        assert iou(found.pred_masks[0], pixels_of([82, 52, 9, 9])) == 1


def test_a_model_without_masks_gets_boxes():
    box = {"class": "red", "bbox": [45, 60, 20, 10]}
    found = predict({"objects": [BLUE, box]}, boxes=True)["instances"]
    assert not found.has("pred_masks") and len(found) == 5
    expected = torch.tensor([[80.0, 50, 106, 74], [45, 60, 65, 70]])
    torch.testing.assert_close(found.pred_boxes.tensor[:2], expected, atol=1.01, rtol=0)


def test_a_refiner_that_takes_only_boxes_serves_clicks(monkeypatch):
    monkeypatch.setattr(BrightRefiner, "segment_clicks", MaskRefiner.segment_clicks)
    found = predict({"objects": [BLUE]})["instances"]
    assert iou(found.pred_masks[0], pixels_of("unseen blue")) > 0.5


def test_a_refiner_without_features_serves_too(monkeypatch):
    def filled(_, features, boxes):
        return [Segment(torch.ones(8, 8), tuple(box), 0.5) for box in boxes.tolist()]

    monkeypatch.setattr(BrightRefiner, "encode", lambda *_: [])
    monkeypatch.setattr(BrightRefiner, "segment", filled)
    output = predict({"objects": [{"class": "red", "bbox": SCENE["red"][2]}]})
    assert at(output, centre("faint red"))[0][1] > 0.55


@pytest.mark.parametrize("entry", [{"points": [[120, 5]]}, {"bbox": [-9, 5, 8, 8]}])
def test_a_place_outside_the_image_is_refused(entry):
    with pytest.raises(InputError, match=r"objects\[1\].*outside the image, which is 120 x 90"):
        predict({"objects": [BLUE, entry]})


def test_only_plain_inference_ignores_objects():
    assert predict({"objects": [BLUE]}, method="none")["conditioning"] == "unused"
    assert at(predict({"objects": [BLUE]}, method="prune"), BLUE["points"][0]) == [("blue", 1)]


def test_a_label_map_takes_additions_rejections_and_repairs():
    touching = [*SCENE.values(), (1, SURE - 3, [40, 50, 20, 30])]
    green = {"class": "green", "points": [centre("green")], "outside": [[50, 65]]}
    evidence = {"objects": [BLUE, green], "absent_objects": [{"points": [centre("red")]}]}
    labels = predict(evidence, touching, maps=True)["sem_seg"].argmax(dim=0)
    for index, name in enumerate(["faint red", "green", "unseen blue"], start=1):
        assert iou(labels == index, pixels_of(name)) > 0.9


def test_rejecting_what_a_region_has_spilt_onto_leaves_the_rest():
    touching = [SCENE["green"], (1, SURE - 3, [40, 50, 20, 30])]
    for point, left in (([50, 65], pixels_of("green").sum()), (centre("green"), 0)):
        evidence = {"absent_objects": [{"class": "green", "points": [point]}]}
        assert (predict(evidence, touching, maps=True)["sem_seg"].argmax(0) == 2).sum() == left


@pytest.mark.parametrize("masks", [None, "bright"])
def test_no_correction_undoes_another(masks):
    rng = np.random.default_rng(0)
    for _ in range(12):
        points = rng.permutation(np.mgrid[2:120:7, 2:90:7].reshape(2, -1).T)[:9].tolist()
        objects = [{"class": NAMES[rng.integers(3)], "points": [p]} for p in points[:5]]
        objects[0]["outside"] = points[5:7]
        absent = [{"points": [point]} for point in points[7:]]
        output = predict({"objects": objects, "absent_objects": absent}, masks=masks)
        found = output["instances"]
        for row, entry in enumerate(objects):
            (x, y), name = entry["points"][0], entry["class"]
            assert found.pred_masks[row, y, x] and NAMES[found.pred_classes[row]] == name
            labels = [pair for pair in at(output, (x, y)) if pair[0] == name and pair[1] >= 0.3]
            assert labels == [(name, 1)]
        assert not any(found.pred_masks[0, y, x] for x, y in points[5:7])
        assert not any(score >= 0.3 for point in points[7:] for _, score in at(output, point))


@pytest.mark.parametrize("kind", CONFIGS)
def test_every_stock_model_takes_a_box_and_stays_as_it_was(kind):
    network = stock_model(kind)
    state, model = state_of(network), with_evidence(network, STOCK_NAMES, opts=BRIGHT)
    entry = {"class": "cat", "bbox": [30, 30, 40, 30], "points": [[50, 45]]}
    (output,) = model(stock_inputs(evidence={"objects": [entry], "tags": ["dog"]}))
    assert same_state(state, state_of(network))
    if kind == "deeplab":
        assert (
            output["sem_seg"].shape == (3, 105, 135) and output["sem_seg"][:, 45, 50].argmax() == 1
        )
        return
    first = output["instances"][0]
    assert first.pred_boxes.tensor[0].tolist() == pytest.approx([30, 30, 70, 60], abs=1e-3)
    assert (first.scores.item(), first.pred_classes.item()) == (1, 1)
    assert kind == "retinanet" or first.pred_masks[0, 45, 50]


def test_a_panoptic_model_paints_stuff_and_adds_no_object():
    model = with_evidence(stock_model("panoptic"), [*STOCK_NAMES, *STUFF], opts=BRIGHT)
    for column, name in ((1, "sky"), (2, "grass")):
        (output,) = model(
            stock_inputs(evidence={"objects": [{"class": name, "points": [[50, 45]]}]})
        )
        assert output["sem_seg"][:, 45, 50].argmax() == column
        assert (output["instances"].scores < 1).all()


def test_our_own_models_take_a_click(predictor, deeplab, dense, image):
    click = {"objects": [{"class": "blue box", "points": [[3, 30]]}]}
    found = predictor(*BRIGHT)(image, click)["instances"]
    assert found.pred_classes[0] == 2 and found.pred_masks[0, 30, 3]
    for model in (deeplab, dense):
        assert model.predictor(*BRIGHT)(image, click)["sem_seg"][:, 30, 3].argmax() == 3


def test_further_clicks_on_an_encoded_image_repeat_no_work(predictor, image, monkeypatch):
    model, updates, update = (
        predictor(*BRIGHT, "EVIDENCE.METHOD", "posterior"),
        [],
        PosteriorMethod.__call__,
    )
    monkeypatch.setattr(PosteriorMethod, "__call__", lambda *a: updates.append(1) or update(*a))
    encoded, objects = model.encode(image), [{"bbox": [5 + 20 * n, 5, 15, 15]} for n in range(3)]
    BrightRefiner.calls.clear()
    for count in (1, 2, 3):
        last = model(encoded, {"tags": ["red box"], "objects": objects[:count]})
    assert BrightRefiner.calls["images"] == len(updates) == 1
    assert same_instances(last, model(image, {"tags": ["red box"], "objects": objects}))


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "masks"), [("fpn", None), ("fpn", "sam2"), ("deeplab", None)])
def test_sam_takes_clicks_on_a_gpu(kind, masks):
    model = with_evidence(stock_model(kind).cuda(), STOCK_NAMES, masks=masks)
    entry = {"class": "cat", "points": [[50, 45], [90, 90]], "outside": [[52, 45]]}
    evidence = {"objects": [entry, {"bbox": [5, 5, 20, 20]}], "absent_objects": {"points": [9, 70]}}
    (output,) = model(stock_inputs(evidence=evidence))
    found = (
        output["sem_seg"].argmax(0) == 1
        if "sem_seg" in output
        else output["instances"].pred_masks[0]
    )
    assert found.is_cuda and found[45, 50] and found[90, 90]


def test_a_label_maps_background_is_not_proposed_as_an_object(monkeypatch):
    asked, segment = [], BrightRefiner.segment
    monkeypatch.setattr(
        BrightRefiner, "segment", lambda *a: asked.extend(a[2].tolist()) or segment(*a)
    )
    predict({"objects": [BLUE, {"points": [centre("green")]}]}, maps=True)
    assert asked and all(right - left < 0.3 for left, _, right, _ in asked)

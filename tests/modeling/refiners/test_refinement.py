"""A refiner behind each kind of detector. The refiner is a stand-in that segments by brightness."""

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from stock_models import DETECTORS, NAMES, stock_inputs, stock_model
from support import BrightRefiner, same_instances, same_state, state_of

from ev_detectron import InputError, with_evidence
from ev_detectron.modeling.refiners.labels import LABEL_SCORE

REFINED = ("EVIDENCE.MASKS", "bright", "EVIDENCE.METHOD", "posterior")


@pytest.fixture
def calls():
    BrightRefiner.calls.clear()
    return BrightRefiner.calls


class OneBox(torch.nn.Module):
    """A model that no adapter knows, with a loose box and no mask."""

    def forward(self, inputs):
        fields = {"scores": torch.tensor([0.9]), "pred_classes": torch.tensor([0])}
        boxes = Boxes(torch.tensor([[16.0, 16, 64, 64]]))
        return [{"instances": Instances((80, 120), pred_boxes=boxes, **fields), "depth": 7}]


def two_squares():
    """Half the output's size. In RGB, the square is red and the bar across it is blue."""
    image = torch.zeros(3, 40, 60)
    image[0, 10:30, 10:30], image[2, 18:22] = 255, 255
    return [{"image": image, "height": 80, "width": 120}]


def test_a_box_gets_its_mask_and_moves_halfway_to_it():
    (output,) = with_evidence(OneBox(), NAMES, masks="bright")(two_squares())
    found = output["instances"]
    assert found.pred_boxes.tensor.tolist() == [[18, 18, 62, 62]]
    assert found.pred_masks[0, 21:59, 21:59].all() and found.pred_masks.sum() <= 1600
    assert found.scores.tolist() == [pytest.approx(0.9)] and output["depth"] == 7


@pytest.mark.parametrize(("input_format", "red"), [(None, 2), ("RGB", 0)])
def test_the_refiner_reads_rgb(monkeypatch, input_format, red):
    seen, encode = [], BrightRefiner.encode
    monkeypatch.setattr(BrightRefiner, "encode", lambda *a: seen.append(a[1]) or encode(*a))
    with_evidence(OneBox(), NAMES, masks="bright", input_format=input_format)(two_squares())
    assert torch.equal(seen[0][0].float(), two_squares()[0]["image"][red])


@pytest.mark.parametrize("kind", DETECTORS)
def test_every_stock_detector_gets_masks_and_stays_as_it_was(kind):
    model = stock_model(kind)
    state, refined = state_of(model), with_evidence(model, NAMES, masks="bright")
    for evidence in (None, {"tags": ["cat"]}):
        (output,) = refined(stock_inputs(evidence=evidence))
        found = output["instances"]
        assert len(found) and found.pred_masks.shape == (len(found), 105, 135)
        assert found.pred_masks[found.scores >= LABEL_SCORE].sum(dim=0).max() <= 1
        assert ("panoptic_seg" in output) == (kind == "panoptic")
    assert same_state(state, state_of(model))
    assert with_evidence(model, NAMES).model.refinement is None


def test_keypoints_stay_with_their_detections():
    opts = ["MODEL.KEYPOINT_ON", True, "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS", [8]]
    model = stock_model("fpn", *opts)
    before, after = (
        with_evidence(model, NAMES, masks=masks)(stock_inputs())[0]["instances"].pred_keypoints
        for masks in ("model", "bright")
    )
    assert len(before) == len(after) > 1
    assert torch.cdist(after.flatten(1), before.flatten(1)).amin(dim=1).max() < 1


def test_masks_fit_the_rectangles_better_than_the_models_own(predictor, image):
    truth = torch.from_numpy(image > 200).permute(2, 0, 1)

    def iou(*opts):
        mask = predictor(*opts)(image)["instances"].pred_masks[0]
        return ((truth & mask).sum(dim=(1, 2)) / (truth | mask).sum(dim=(1, 2))).max()

    assert iou(*REFINED) > iou()


def test_new_evidence_on_an_encoded_image_reuses_features_and_masks(predictor, image, calls):
    refined = predictor(*REFINED)
    encoded = refined.encode(image)
    assert calls == {"images": 1}
    evidence = {"tags": ["red box"], "tags_exhaustive": True}
    refined(encoded)
    first, counted = refined(encoded, evidence), calls.copy()
    assert same_instances(first, refined(encoded, evidence)) and calls == counted
    assert calls["images"] == 1
    assert same_instances(first, refined(image, evidence))


def test_weak_detections_cost_nothing(predictor, image, calls):
    found = predictor(*REFINED, "EVIDENCE.REFINER.MIN_SCORE", 0.3)(image)["instances"]
    raw = predictor("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0)(image)["instances"].scores
    assert calls["boxes"] == len(found) == (raw >= 0.3).sum() < len(raw)
    nothing = predictor(*REFINED, "EVIDENCE.REFINER.MIN_SCORE", 1)
    assert nothing(image)["instances"].pred_masks.shape == (0, *image.shape[:2])
    assert np.isfinite(nothing.energy(image)["energy"])


def test_gradient_steps_work_behind_a_refiner(predictor, image):
    refined = predictor("EVIDENCE.MASKS", "bright")
    output = refined(image, {"tags": ["blue box"]})
    assert output["conditioning"] == "conditioned"
    assert not same_instances(output, refined(image))


def test_a_large_photo_gets_masks_of_its_size(predictor, image):
    large = image.repeat(20, axis=0).repeat(20, axis=1)
    refined = predictor(*REFINED)
    mask = refined(large)["instances"].pred_masks[0]
    assert mask.shape == large.shape[:2] and mask.any()
    assert (large[mask.numpy()].max(axis=1) > 200).mean() > 0.98


def test_bad_choices_are_named(predictor, deeplab):
    with pytest.raises(InputError, match=r"Unknown masks 'sam21'. Did you mean 'sam2'\?.*model"):
        predictor("EVIDENCE.MASKS", "sam21")
    with pytest.raises(InputError, match="are for detectors"):
        deeplab.predictor("EVIDENCE.MASKS", "bright")
    with pytest.raises(InputError, match="needs a refiner"):
        with_evidence(OneBox(), NAMES, opts=["EVIDENCE.REFINER.SIZE", 512])


@pytest.mark.gpu
def test_a_refiner_follows_its_model_to_the_gpu():
    refined = with_evidence(stock_model("fpn"), NAMES, masks="sam2").cuda()
    found = refined(stock_inputs(evidence={"tags": ["cat"]}))[0]["instances"]
    assert found.pred_masks.is_cuda and found.scores.is_cuda and found.pred_masks.any()

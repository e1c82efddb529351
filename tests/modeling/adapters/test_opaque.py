"""Models that show only their outputs: mask classifiers like Mask2Former, and one-class maps."""

import json

import numpy as np
import pytest
import torch
import yaml
from detectron2.data import MetadataCatalog
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Boxes, Instances
from PIL import Image
from stock_models import stock_inputs, stock_model
from support import CLASS_NAMES, TinyModel
from torch import nn
from torch.nn import functional as F

from ev_detectron import InputError, with_evidence


@META_ARCH_REGISTRY.register()
class ColourMasks(nn.Module):
    """Has a query for each colour channel, and returns what Mask2Former does."""

    def __init__(self, cfg=None, returns="instances"):
        super().__init__()
        self.returns = cfg.EVIDENCE.CUSTOM.RETURNS if cfg else returns
        self.threshold = nn.Parameter(torch.tensor(150.0))
        self.seen = []

    def forward(self, batched_inputs):
        (inputs,) = batched_inputs
        self.seen.append(inputs)
        image = inputs["image"].to(self.threshold)
        size = inputs.get("height", image.shape[1]), inputs.get("width", image.shape[2])
        masks = (F.interpolate(image[None], size, mode="bilinear")[0] > self.threshold).float()
        covered = masks.amax(dim=0, keepdim=True)
        instances = Instances(
            size,
            pred_masks=masks,
            pred_boxes=Boxes(torch.zeros(3, 4)),
            scores=0.8 * masks.flatten(1).amax(dim=1),
            pred_classes=torch.arange(3, device=masks.device),
        )
        # Scores that add up to 3 or more, of which the winner has 90%.
        sem_seg = 0.1 + 2.6 * torch.cat([1 - covered, masks])
        return [
            {
                "instances": {"instances": instances},
                "sem_seg": {"sem_seg": sem_seg},
                "panoptic": {"instances": instances, "sem_seg": sem_seg.roll(-1, dims=0)},
                "one_logit": {"sem_seg": 4 * covered - 2},
                "one_probability": {"sem_seg": (4 * covered - 2).sigmoid()},
            }[self.returns]
        ]


@pytest.fixture
def colour_masks(tiny_config, tmp_path):
    def configure(returns, dataset="shapes_test", **evidence):
        datasets = yaml.safe_load(tiny_config.read_text())["EVIDENCE"]["DATASETS"]
        config = {
            "MODEL": {"META_ARCHITECTURE": "ColourMasks"},
            "INPUT": {"FORMAT": "RGB", "MIN_SIZE_TEST": 64},
            "DATALOADER": {"NUM_WORKERS": 0},
            "DATASETS": {"TEST": [dataset] if dataset else []},
            "EVIDENCE": {"CUSTOM": {"RETURNS": returns}, "DATASETS": datasets, **evidence},
        }
        (tmp_path / "masks.yaml").write_text(yaml.safe_dump(config))
        torch.save(ColourMasks().state_dict(), tmp_path / "masks.pth")
        return TinyModel(tmp_path / "masks.yaml", tmp_path / "masks.pth", tmp_path / "out")

    return configure


def predictions(model, photo):
    assert model.cli("predict", photo, "--no-pictures", "--output", model.output_dir / "p") is None
    return json.loads((model.output_dir / "p/predictions.json").read_text())


def comparison(model, *opts):
    assert model.cli("compare", "--resamples", 5, "--timed-images", 0, opts=opts) is None
    (path,) = model.output_dir.glob("compare_*.json")
    return json.loads(path.read_text())


def red_square():
    image = torch.zeros(3, 40, 60)
    image[0, 10:30, 20:50] = 255
    return {"image": image}


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(red_square()["image"].permute(1, 2, 0).byte().numpy()).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def test_instances_without_boxes_are_written_with_those_of_their_masks(colour_masks, photo):
    (annotation,) = predictions(colour_masks("instances"), photo)["annotations"]
    assert (annotation["category_id"], annotation["bbox"]) == (1, [20, 10, 30, 20])
    assert annotation["area"] == 600


def test_masks_are_scored_without_mask_on(colour_masks):
    model = colour_masks("instances")
    rows = comparison(model)["rows"]
    compared = {row["task"]: row["AP"] for row in rows if row["method"] == "none"}
    assert model.cli("train", "--eval-only", opts=["EVIDENCE.METHOD", "none"]) is None
    results = json.loads((model.output_dir / "inference/results.json").read_text())
    assert compared == pytest.approx({task: results[task]["AP"] for task in ("segm", "bbox")})
    assert min(compared.values()) > 50


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_mention_is_boosted_by_the_size_of_its_mask(device):
    opts = ["EVIDENCE.POSTERIOR.MENTION", 0.5, "EVIDENCE.POSTERIOR.MENTION_BOOST", 1]
    model = with_evidence(ColourMasks().to(device), CLASS_NAMES, opts=opts)
    (output,) = model([{**red_square(), "evidence": {"captions": ["a red box"]}}])
    found = output["instances"][:1]
    assert found.pred_boxes.tensor.tolist() == [[20, 10, 50, 30]]
    assert found.pred_boxes.device.type == device
    # It covers a quarter of the image.
    assert found.scores.logit().item() == pytest.approx(np.log(0.8 / 0.2) + 0.5, abs=1e-4)


def test_a_map_of_scores_is_read_as_shares_of_their_sum(colour_masks, photo):
    (annotation,) = predictions(colour_masks("sem_seg", "pixels_test"), photo)["annotations"]
    assert (annotation["category_id"], annotation["score"]) == (1, pytest.approx(0.9, abs=1e-3))

    model = with_evidence(
        ColourMasks(returns="sem_seg"), ["background", *CLASS_NAMES], method="prune"
    )
    (output,) = model([{**red_square(), "evidence": {"absent_tags": ["red box"]}}])
    torch.testing.assert_close(output["sem_seg"][:, 20, 30], torch.tensor([1.0, 0, 1, 1]))


def test_things_that_are_numbered_among_stuff_get_their_own_names(colour_masks, photo, request):
    MetadataCatalog.get("things_and_stuff").set(
        thing_classes=["lamp", "chair"],
        stuff_classes=["chair", "wall", "lamp", "floor"],
        thing_dataset_id_to_contiguous_id={30: 2, 10: 0},
        stuff_dataset_id_to_contiguous_id={20: 1, 40: 3},
    )
    request.addfinalizer(lambda: MetadataCatalog.remove("things_and_stuff"))
    written = predictions(colour_masks("panoptic", "things_and_stuff"), photo)
    names = {category["id"]: category["name"] for category in written["categories"]}
    assert names == {10: "chair", 20: "wall", 30: "lamp", 40: "floor"}
    assert [annotation["category_id"] for annotation in written["annotations"]] == [10]


@pytest.mark.parametrize("returns", ["one_logit", "one_probability"])
def test_a_single_channel_is_a_class_against_the_background(colour_masks, photo, returns):
    written = predictions(colour_masks(returns, None, CLASS_NAMES=["box"]), photo)
    assert [category["name"] for category in written["categories"]] == ["background", "box"]
    (annotation,) = written["annotations"]
    assert (annotation["category_id"], annotation["bbox"]) == (1, [20, 10, 30, 20])
    assert annotation["score"] == pytest.approx(1 / (1 + np.exp(-2)), abs=1e-3)

    model = with_evidence(ColourMasks(returns=returns), ["box"])
    plain, raised, lowered = (
        model([{**red_square(), "evidence": evidence}])[0]["sem_seg"]
        for evidence in (None, {"tags": ["box"]}, {"absent_tags": ["box"]})
    )
    assert plain.shape == raised.shape == lowered.shape == (1, 40, 60)
    assert raised[0, 20, 30] > plain[0, 20, 30] > lowered[0, 20, 30]
    assert bool(lowered.min() >= 0) == (returns == "one_probability")


def test_a_single_channel_is_scored_with_its_background(colour_masks, photo, tmp_path):
    (tmp_path / "labels").mkdir()
    Image.fromarray((red_square()["image"][0] > 0).byte().numpy()).save(tmp_path / "labels/a.png")
    (tmp_path / "split.txt").write_text("a.png")
    files = {"IMAGES": tmp_path, "LABELS": tmp_path / "labels", "SPLIT": tmp_path / "split.txt"}
    dataset = {**{key: str(path) for key, path in files.items()}, "CLASSES": ["background", "box"]}
    model = colour_masks("one_probability", "one_box", DATASETS={"one_box": dataset})
    assert model.cli("train", "--eval-only") is None
    results = json.loads((model.output_dir / "inference/results.json").read_text())
    assert results["sem_seg"]["mIoU"] == comparison(model)["rows"][0]["mIoU"] == 100


def test_a_stock_segmentor_and_a_detector_may_have_one_class():
    segmentor = with_evidence(stock_model("deeplab", "MODEL.SEM_SEG_HEAD.NUM_CLASSES", 1), ["dog"])
    plain, lowered = (
        segmentor(stock_inputs(evidence=evidence))[0]["sem_seg"]
        for evidence in (None, {"absent_tags": ["dog"]})
    )
    assert (lowered < plain).all()

    class RedOnly(ColourMasks):
        def forward(self, batched_inputs):
            return [{"instances": super().forward(batched_inputs)[0]["instances"][:1]}]

    (output,) = with_evidence(RedOnly(), ["dog"])([{**red_square(), "evidence": {"tags": ["dog"]}}])
    assert output["instances"].pred_classes.tolist() == [0]
    assert output["instances"].scores.item() > 0.9


def test_scales_and_flips_are_run_and_only_then_named(colour_masks):
    views = ["TEST.AUG.ENABLED", True, "TEST.AUG.MIN_SIZES", [20, 80]]
    model = colour_masks("sem_seg", "pixels_test")
    predictor = model.predictor(*views)
    predictor.model.network.seen.clear()
    (output,) = predictor.conditioned([red_square()])
    images = [inputs["image"][0] > 150 for inputs in predictor.model.network.seen]
    assert [len(image) for image in images] == [20, 20, 80, 80]
    assert torch.equal(images[2].flip(-1), images[3])
    assert torch.equal(output["sem_seg"].argmax(dim=0)[11:29] == 1, images[2][22:58:2, ::2])
    assert comparison(model, *views)["multi_scale"]


def test_a_key_that_the_model_may_read_itself_is_not_guessed_at():
    network = ColourMasks()
    model, inputs = with_evidence(network, CLASS_NAMES), {**red_square(), "tags": ["red box"]}
    with pytest.raises(InputError, match=r"'tags' may be evidence.*'evidence': None"):
        model([inputs])
    assert model([{**inputs, "evidence": None}])[0]["conditioning"] == "no_evidence"
    assert network.seen[-1]["tags"] == ["red box"]


def test_only_what_an_encoded_image_holds_is_copied():
    model = with_evidence(ColourMasks(returns="panoptic"), CLASS_NAMES)
    encoded = model.encode(red_square())
    for evidence in (None, {"tags": ["red box"]}, None):
        output = model.predict(encoded, evidence)
        assert output["instances"].pred_masks.sum() == 600
        assert output["sem_seg"].min() > 0
        output["instances"].pred_masks.zero_()
        output["sem_seg"].zero_()

    returned = []
    model.model.network.register_forward_hook(lambda *call: returned.extend(call[2]))
    assert model([red_square()])[0]["sem_seg"] is returned[0]["sem_seg"]


def test_kept_masks_count_towards_the_size_of_an_encoded_image():
    model = with_evidence(ColourMasks(), CLASS_NAMES)
    encoded = model.encode(red_square())
    masks = model.predict(encoded, None, "boxes")["instances"].pred_masks
    assert encoded.compact() >= masks.nbytes

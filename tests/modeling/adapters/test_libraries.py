"""Evidence for the models of torchvision and Transformers, against each library's own output."""

import re

import pytest
import torch
import transformers
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from library_models import NAMES, hugging_face_model, saved_model, torchvision_model
from PIL import Image
from rectangles import SIZE, centre, painted, pixels_of
from support import REPO, same_state, state_of
from torch import nn
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights
from torchvision.models.segmentation import FCN_ResNet50_Weights
from torchvision.ops import clip_boxes_to_image
from torchvision.transforms.functional import normalize

from ev_detectron import InputError, with_evidence

TORCHVISION_DETECTORS = ["faster_rcnn", "mask_rcnn", "keypoint_rcnn", "retinanet", "fcos", "ssd"]
TORCHVISION_SEGMENTORS = ["deeplabv3", "fcn", "lraspp"]
QUERY_DETECTORS = ["detr", "deformable_detr", "rt_detr", "yolos"]
MASK_CLASSIFIERS = ["mask2former", "maskformer"]
DETECTORS = [*TORCHVISION_DETECTORS, *QUERY_DETECTORS, *MASK_CLASSIFIERS]
LABELS = ["__background__", *NAMES]
COCO = [category["name"] for category in COCO_CATEGORIES if category["isthing"]]
PHOTO = Image.fromarray(painted())
RGB = torch.from_numpy(painted()).permute(2, 0, 1).contiguous()
CLICKS = ["EVIDENCE.OBJECTS.REFINER", "bright"]


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def wrapped(kind, **options):
    """A model whose classes are `NAMES`, after a background where it has one."""
    if kind in (*TORCHVISION_DETECTORS, *TORCHVISION_SEGMENTORS):
        names = LABELS if kind in TORCHVISION_SEGMENTORS else NAMES
        return with_evidence(torchvision_model(kind), names, **options)
    model, processor = hugging_face_model(kind)
    return with_evidence(model, processor=processor, **options)


def predict(model, **evidence):
    return model([{"image": RGB.flip(0), "evidence": evidence}])[0]


@pytest.mark.parametrize("kind", TORCHVISION_DETECTORS)
def test_a_torchvision_detector_gives_its_own_output_and_is_not_changed(kind):
    network = torchvision_model(kind)
    (expected,), before = network([RGB / 255]), state_of(network)
    found = predict(with_evidence(network.train(), LABELS))["instances"]

    assert len(found) and found.image_size == SIZE
    assert torch.equal(found.pred_boxes.tensor, expected["boxes"])
    assert torch.equal(found.scores, expected["scores"])
    assert torch.equal(found.pred_classes, expected["labels"])
    if kind == "mask_rcnn":
        assert torch.equal(found.pred_masks, expected["masks"][:, 0] > 0.5)
    if kind == "keypoint_rcnn":
        assert torch.equal(found.pred_keypoints[..., :2], expected["keypoints"][..., :2])
        assert torch.equal(found.pred_keypoints[..., 2], expected["keypoints_scores"])
    assert network.training and same_state(before, state_of(network))


@pytest.mark.parametrize("kind", TORCHVISION_SEGMENTORS)
def test_a_torchvision_segmentor_gives_its_own_logits(kind):
    network = torchvision_model(kind)
    pixels = normalize(RGB / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    found = predict(with_evidence(network, LABELS))["sem_seg"]
    assert torch.equal(found, network(pixels[None])["out"][0])


def test_a_torchvision_segmentor_takes_the_transform_of_its_weights():
    network, transform = torchvision_model("fcn"), FCN_ResNet50_Weights.DEFAULT.transforms()
    expected = network(transform(RGB / 255)[None])["out"][0]
    inputs = {"image": RGB, "height": expected.shape[1], "width": expected.shape[2]}
    model = with_evidence(network, LABELS, processor=transform, input_format="RGB")
    assert torch.equal(model([inputs])[0]["sem_seg"], expected)


@pytest.mark.parametrize("kind", QUERY_DETECTORS)
def test_a_query_detector_gives_what_its_processor_does(kind):
    network, processor = hugging_face_model(kind)
    outputs = network(**processor(PHOTO, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0.05, [SIZE])
    found = predict(with_evidence(network, processor=processor))["instances"]

    assert len(found) and torch.equal(found.pred_classes, expected["labels"])
    torch.testing.assert_close(found.scores, expected["scores"])
    boxes = clip_boxes_to_image(expected["boxes"], SIZE)
    torch.testing.assert_close(found.pred_boxes.tensor, boxes)


@pytest.mark.parametrize("kind", MASK_CLASSIFIERS)
def test_a_mask_classifier_gives_the_objects_that_its_processor_does(kind):
    network, processor = hugging_face_model(kind)
    (expected,) = processor.post_process_instance_segmentation(
        network(**processor(PHOTO, return_tensors="pt")),
        threshold=0.05,
        target_sizes=[SIZE],
        return_binary_maps=True,
    )
    found = predict(with_evidence(network, processor=processor))["instances"]

    segments = expected["segments_info"]
    assert segments and found.pred_classes.tolist() == [s["label_id"] for s in segments]
    assert found.scores.tolist() == pytest.approx([s["score"] for s in segments], abs=1e-5)
    assert torch.equal(found.pred_masks, expected["segmentation"] > 0)


@pytest.mark.parametrize("size", [SIZE, (700, 900)])
@pytest.mark.parametrize("kind", ["segformer", *MASK_CLASSIFIERS])
def test_a_label_map_is_that_of_its_processor(kind, size):
    network, processor = hugging_face_model(kind)
    outputs = network(**processor(PHOTO, return_tensors="pt"))
    (expected,) = processor.post_process_semantic_segmentation(outputs, [size])
    model = with_evidence(network, processor=processor, task="sem_seg", input_format="RGB")
    (found,) = model([{"image": RGB, "height": size[0], "width": size[1]}])
    # Rounding decides a tie.
    assert (found["sem_seg"].argmax(dim=0) == expected).float().mean() > 0.999


@pytest.mark.parametrize("kind", DETECTORS)
def test_evidence_raises_lowers_and_places_objects(kind):
    model = wrapped(kind, opts=CLICKS)
    plain = predict(model)["instances"]
    index = int(plain.pred_classes[plain.scores.argmax()])

    def best(**evidence):
        found = predict(model, **evidence)["instances"]
        return max(found.scores[found.pred_classes == index].tolist(), default=0)

    assert best(absent_tags=[NAMES[index]]) < best() < best(counts={NAMES[index]: 6})
    click = {"class": "blue box", "points": [centre("unseen blue")]}
    placed = predict(model, objects=[click])["instances"]
    assert (placed.scores[0], placed.pred_classes[0], placed.image_size) == (1, 2, SIZE)
    if placed.has("pred_masks"):
        assert (placed.pred_masks[0].numpy() == pixels_of("unseen blue")).all()


@pytest.mark.parametrize("kind", ["mask_rcnn", "retinanet", "fcos", "ssd", "detr", "mask2former"])
def test_evidence_reaches_scores_under_the_threshold(kind):
    model = wrapped(kind, opts=["EVIDENCE.POSTERIOR.PRESENT", 1])
    plain = predict(model)["instances"]
    threshold = float(plain.scores.max()) + 1e-4
    network = model.model.network
    getattr(network, "roi_heads", network).score_thresh = model.model.score_threshold = threshold
    assert not len(predict(model)["instances"])
    name = NAMES[plain.pred_classes[plain.scores.argmax()]]
    found = predict(model, tags=[name], tags_exhaustive=True, counts={name: 6})["instances"]
    assert {NAMES[index] for index in found.pred_classes} == {name}


@pytest.mark.parametrize("kind", ["fcn", "segformer", "mask2former"])
def test_evidence_rules_out_and_paints_pixels(kind):
    model = wrapped(kind, task="sem_seg", method="prune", opts=CLICKS)
    names, labels = model.model.classes.names, predict(model)["sem_seg"].argmax(dim=0)
    areas = labels.flatten().bincount(minlength=len(names))[-3:]
    largest, smallest = NAMES[areas.argmax()], NAMES[areas.argmin()]
    pruned = predict(model, absent_tags=[largest])["sem_seg"].argmax(dim=0)
    assert names.index(largest) not in pruned
    clicked = predict(model, objects=[{"class": smallest, "points": [centre("green")]}])
    assert (clicked["sem_seg"].argmax(dim=0)[pixels_of("green")] == names.index(smallest)).all()


@pytest.mark.parametrize("kind", ["mask_rcnn", "keypoint_rcnn", "ssd", "rt_detr", "mask2former"])
def test_a_refiner_gives_the_masks(kind):
    found = predict(wrapped(kind, masks="bright"), tags=["red box"])["instances"]
    assert len(found) and found.pred_masks.shape == (len(found), *SIZE)


def test_classes_index_the_names_as_they_were_given():
    network = torchvision_model("faster_rcnn", labels=91)
    network.roi_heads.score_thresh = 0
    categories = FasterRCNN_ResNet50_FPN_Weights.DEFAULT.meta["categories"]
    named = [categories[label] for label in network([RGB / 255])[0]["labels"]]
    for names in (categories, categories[1:], COCO):
        model = with_evidence(network, names)
        found = [names[index] for index in predict(model)["instances"].pred_classes]
        assert [n for n in found if n != "N/A"] == [n for n in named if n != "N/A"]
        output = predict(model, captions=["a dog in the background"])
        assert [reading["class"] for reading in output["readings"]] == ["dog"]
    with pytest.raises(InputError, match="names 2 classes, but the FasterRCNN has 91 labels"):
        with_evidence(network, ["cat", "dog"])
    with pytest.raises(InputError, match="does not hold its classes' names"):
        with_evidence(network)


def test_a_single_label_gets_a_background():
    network, processor = hugging_face_model("segformer", ["crack"])
    model = with_evidence(network, processor=processor, method="prune")
    assert model.model.classes.names == ["background", "crack"]
    assert not predict(model, absent_tags=["crack"])["sem_seg"].argmax(dim=0).any()


def test_the_processor_and_the_task_are_those_of_a_saved_model(tmp_path):
    folder = saved_model("mask2former", tmp_path / "mask2former-semantic")
    model = with_evidence(transformers.Mask2FormerForUniversalSegmentation.from_pretrained(folder))
    expected = predict(wrapped("mask2former", task="sem_seg"))["sem_seg"]
    torch.testing.assert_close(predict(model)["sem_seg"], expected)
    torch.testing.assert_close(predict(with_evidence(model))["sem_seg"], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"task": "sem_seg"}, "cannot be given the task"), ({"input_format": "HSV"}, "BGR or RGB")],
)
def test_an_option_that_cannot_apply_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        wrapped("detr", **options)


class TensorDetector(nn.Module):
    def forward(self, pixels):
        scores = pixels.amax(dim=(0, 2, 3)) * 0.9
        return torch.tensor([[10.0, 10, 40, 30]] * 3), scores, torch.arange(3)


def test_any_other_model_is_refused_and_the_documented_adapter_takes_it():
    classifier = transformers.ResNetForImageClassification(transformers.ResNetConfig(depths=[1]))
    for network in (TensorDetector(), nn.Conv2d(3, 3, 1), nn.Identity(), classifier):
        with pytest.raises(InputError, match=r"'Any other model' in docs/own-model\.md"):
            with_evidence(network, NAMES)

    section = (REPO / "docs/own-model.md").read_text().split("## Any other model")[1]
    scope = {"detector": TensorDetector(), "class_names": NAMES}
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], scope)
    inputs = {"image": RGB.flip(0), "height": 180, "width": 240}
    plain, lowered = (
        scope["model"]([{**inputs, "evidence": evidence}])[0]["instances"]
        for evidence in (None, {"absent_tags": ["blue box"]})
    )
    assert plain.pred_boxes.tensor[0].tolist() == [20, 20, 80, 60]
    assert plain.scores.tolist() == pytest.approx([0.9, 0.9, 0.9 * 215 / 255])
    assert lowered.pred_classes.tolist() == [0, 1]

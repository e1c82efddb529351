"""SAM 2.1 itself, from Hugging Face, at a small size."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from skimage import data
from transformers import Sam2Config, Sam2Model, SamConfig, SamModel

from ev_detectron import REFINER_REGISTRY, Clicks, InputError, load_config
from ev_detectron.data import load_records, register_config_datasets
from ev_detectron.data.mapper import refiner_photo
from ev_detectron.modeling.refiners.masks import Mask
from ev_detectron.paths import split_revision
from ev_detectron.training.refiner import train_decoder, true_objects

SIZE = 256
# The cup, and the spoon.
BOXES = torch.tensor([[0.28, 0.04, 0.69, 0.76], [0.54, 0.16, 0.71, 0.82]])


def build(name="sam2", **settings):
    options = load_config(model="detr-coco").EVIDENCE.REFINER
    options.update({"SIZE": SIZE, **settings})
    return REFINER_REGISTRY.get(name)(options)


@pytest.fixture(scope="module")
def sam2():
    return build()


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def pasted(segment, box, size):
    mask, whole = Mask.from_segment(segment, box, size), np.zeros(size, bool)
    whole[mask.place] = mask.pixels
    return whole


def test_the_published_decoder_gives_what_transformers_gives():
    refiner, image = build(DECODER=""), Image.fromarray(data.coffee())
    segments = refiner.segment(refiner.encode(refiner_photo(image)), BOXES)

    source, revision = split_revision(refiner.repository)
    config = Sam2Config.from_pretrained(source, revision=revision)
    config.prompt_encoder_config.image_size = SIZE
    config.vision_config.backbone_feature_sizes = [[SIZE // s] * 2 for s in (4, 8, 16)]
    stock = Sam2Model.from_pretrained(source, revision=revision, config=config)
    pixels = np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR)) / 255
    pixels = torch.tensor((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
    with torch.no_grad():
        expected = stock(
            pixels.permute(2, 0, 1)[None],
            input_boxes=BOXES[None] * SIZE - 0.5,
            multimask_output=False,
        )
    logits = torch.stack([segment.logits for segment in segments])
    torch.testing.assert_close(logits, expected.pred_masks[0, :, 0], atol=0.02, rtol=0)
    ious = [segment.predicted_iou for segment in segments]
    assert ious == pytest.approx(expected.iou_scores.flatten().tolist(), abs=0.001)

    # Clicks go to the published decoder, even where boxes go to the trained one.
    click, trained = [0.45, 0.4], build()
    segments = trained.segment_clicks(trained.encode(refiner_photo(image)), Clicks([click]))
    with torch.no_grad():
        points = torch.tensor([[[click]]]) * SIZE - 0.5
        expected = stock(pixels.permute(2, 0, 1)[None], input_points=points)
    logits = torch.stack([segment.logits for segment in segments])
    torch.testing.assert_close(logits, expected.pred_masks[0, 0], atol=0.02, rtol=0)


def triangle(size, box):
    image, corners = Image.new("RGB", size, (40, 90, 40)), np.array(box) * (size * 2)
    left, top, right, bottom = corners.tolist()
    ImageDraw.Draw(image).polygon([(left, bottom), (right, bottom), (left, top)], (250, 200, 0))
    return refiner_photo(image), np.asarray(image)[..., 0] == 250


@pytest.mark.parametrize("box", [(0.1, 0.2, 0.4, 0.5), (0.7, 0.6, 0.99, 0.99)])
def test_a_window_finds_the_object_wherever_it_is(sam2, box):
    photo, truth = triangle((320, 240), box)
    (segment,) = sam2.segment(sam2.encode(photo), torch.tensor([box]))
    assert segment.extent != (0, 0, 1, 1)
    assert iou(pasted(segment, box, truth.shape), truth) > 0.85


@pytest.mark.parametrize("box", [(0.5, 0.3, 0.53, 0.35), (0.965, 0.005, 0.995, 0.055)])
def test_a_close_up_sharpens_a_small_object_of_a_large_photo(sam2, box):
    photo, truth = triangle((1600, 1200), box)
    (coarse,), close = (
        sam2.segment(sam2.encode(photo), torch.tensor([box])),
        sam2.close_up(photo, box),
    )
    before, after = (iou(pasted(segment, box, truth.shape), truth) for segment in (coarse, close))
    assert after > max(before + 0.05, 0.85)
    assert sam2.close_up(photo, (0.1, 0.1, 0.6, 0.6)) is None
    assert sam2.close_up(photo[:, :300, :300], box) is None


def test_the_first_sam_pads_the_image_and_loads_from_a_folder(tmp_path):
    vision = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "mlp_dim": 16}
    vision |= {"image_size": 128, "global_attn_indexes": [0]}
    config = SamConfig(vision_config=vision, prompt_encoder_config={"image_size": 128})
    SamModel(config).save_pretrained(tmp_path)
    refiner = build("sam", WEIGHTS=str(tmp_path))
    features = refiner.encode(torch.zeros(3, 100, 200, dtype=torch.uint8))
    assert [segment.logits.shape for segment in refiner.segment(features, BOXES)] == [(16, 32)] * 2
    with pytest.raises(InputError, match="is a 'sam' model, and not 'sam2'"):
        build("sam2", WEIGHTS=str(tmp_path))


def test_bad_settings_are_named(tmp_path):
    with pytest.raises(InputError, match="SIZE must be a multiple of 32"):
        build(SIZE=500)
    Sam2Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="Cannot load the mask refiner"):
        build(WEIGHTS=str(tmp_path))
    (tmp_path / "decoder").write_text("no")
    with pytest.raises(InputError, match=r"Cannot load EVIDENCE\.REFINER\.DECODER"):
        build(DECODER=str(tmp_path / "decoder"))


def test_training_teaches_the_decoder_a_data_sets_outlines(new_cfg, tmp_path):
    register_config_datasets(new_cfg())
    refiner, records = build(DECODER="", SIZE=224), load_records("shapes_tune")
    objects = true_objects(refiner, records, tmp_path)
    # Only the left half of each rectangle counts, which SAM can't know.
    for true in objects:
        true.mask[:, true.mask.shape[1] // 2 :] = False

    def left_half_iou(refiner):
        true = objects[0]
        (segment,) = refiner.segment(true.features, torch.tensor([true.box]))
        left, top, right, bottom = (round(100 * corner) for corner in true.box)
        truth = np.zeros((100, 100), bool)
        truth[top:bottom, left : (left + right) // 2] = True
        return iou(pasted(segment, true.box, truth.shape), truth)

    assert left_half_iou(refiner) < 0.6
    weights = train_decoder(refiner, objects, epochs=40, learning_rate=3e-4)
    refiner.save_decoder(weights, tmp_path / "decoder", "a test")
    assert left_half_iou(build(DECODER=str(tmp_path / "decoder"), SIZE=224)) > 0.7

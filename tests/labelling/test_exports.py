"""What `predict` writes, as other people's readers see it."""

import json
import shutil

import cv2
import numpy as np
import pycocotools.mask as mask_util
import pytest
import supervision
from detectron2.data import DatasetMapper
from detectron2.data.datasets import load_coco_json
from detectron2.modeling import GeneralizedRCNN, build_model
from detectron2.utils.events import EventStorage
from pycocotools.coco import COCO
from support import CLASS_NAMES

from ev_detectron.outputs.polygons import joined, outlines


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def filled(polygons, shape):
    rles = mask_util.frPyObjects([ring.ravel().tolist() for ring in polygons], *shape)
    return mask_util.decode(mask_util.merge(rles)).astype(bool)


def test_outlines_follow_the_edges_of_pixels_round_holes_and_specks():
    mask = np.zeros((30, 40), dtype=np.uint8)
    mask[:20, 5:25], mask[5:15, 10:20], mask[8:11, 13:16] = 1, 0, 1
    mask[29, 39] = mask[25, 2:30] = 1
    polygons = outlines(mask_util.encode(np.asfortranarray(mask)))
    assert len(polygons) == 4
    assert np.array_equal(filled(polygons, mask.shape), mask)
    assert np.array_equal(filled([joined(polygons)], mask.shape), mask)
    assert outlines(mask_util.encode(np.asfortranarray(0 * mask))) == []


@pytest.mark.parametrize("seed", range(5))
def test_outlines_of_any_shape_are_close_and_have_few_points(seed):
    noise = np.random.default_rng(seed).normal(size=(150, 200))
    mask = cv2.GaussianBlur(noise, (0, 0), 2 + 2 * seed) > 0
    polygons = outlines(mask_util.encode(np.asfortranarray(mask).astype(np.uint8)))
    assert iou(filled(polygons, mask.shape), mask) > 0.92
    assert min(map(len, polygons)) >= 3
    assert sum(map(len, polygons)) < 0.6 * np.count_nonzero(np.diff(mask))


@pytest.fixture
def photos(image_folder, tmp_path):
    (tmp_path / "photos/trip").mkdir(parents=True)
    for index, name in enumerate(["a.png", "trip/a.png", "trip__a.png"]):
        shutil.copy(image_folder / f"test_{index}.png", tmp_path / "photos" / name)
    return tmp_path / "photos"


def test_supervision_reads_the_same_objects_from_polygons_and_yolo(cli, photos, tmp_path):
    output = tmp_path / "result"
    command = ["predict", photos, "--output", output, "--no-pictures"]
    assert cli(*command, opts=["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0]) is None
    everything = COCO(output / "predictions.json")
    flags = ["--min-score", 0.3, "--polygons", "--yolo"]
    assert cli(*command, *flags, opts=["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0]) is None
    expected = [[a for a in anns if a["score"] >= 0.3] for anns in everything.imgToAnns.values()]
    assert 3 <= sum(map(len, expected)) < len(everything.anns)

    read = supervision.DetectionDataset
    yolo = [str(output / "yolo" / name) for name in ("images", "labels", "data.yaml")]
    coco = read.from_coco(str(photos), str(output / "predictions.json"), force_masks=True)
    stems = ["a", "trip__a", "trip__a_2"]
    for dataset, paths in (
        (coco, coco.image_paths),
        (read.from_yolo(*yolo, force_masks=True), [f"{yolo[0]}/{stem}.png" for stem in stems]),
    ):
        assert dataset.classes == CLASS_NAMES
        for path, objects in zip(paths, expected, strict=True):
            found = dataset.annotations[path]
            names = [everything.cats[ann["category_id"]]["name"] for ann in objects]
            assert [CLASS_NAMES[index] for index in found.class_id] == names
            # It counts the pixels on the right and lower edges in.
            for mask, ann in zip(found.mask if objects else [], objects, strict=True):
                assert iou(mask, everything.annToMask(ann).astype(bool)) > 0.85


@pytest.mark.parametrize(("flags", "kind"), [([], "bitmask"), (["--polygons"], "polygon")])
def test_stock_detectron2_trains_on_the_predictions(cli, new_cfg, photos, tmp_path, flags, kind):
    assert cli("predict", photos, "--output", tmp_path / "result", "--no-pictures", *flags) is None
    records = load_coco_json(str(tmp_path / "result/predictions.json"), str(photos), str(tmp_path))
    cfg = new_cfg("MODEL.META_ARCHITECTURE", "GeneralizedRCNN", "INPUT.MASK_FORMAT", kind)
    model = build_model(cfg)
    with EventStorage():
        losses = model([DatasetMapper(cfg, is_train=True)(record) for record in records])
    assert type(model) is GeneralizedRCNN
    assert 0 < losses["loss_mask"] < 10


def test_a_model_without_masks_gives_yolo_boxes(cli, photos, tmp_path):
    command = ["predict", photos / "a.png", "--output", tmp_path / "result", "--yolo", "--polygons"]
    assert cli(*command, opts=["MODEL.MASK_ON", False]) is None
    x, y, w, h = json.loads((tmp_path / "result/predictions.json").read_text())["annotations"][0][
        "bbox"
    ]
    yolo = [str(tmp_path / "result/yolo" / name) for name in ("images", "labels", "data.yaml")]
    (found,) = supervision.DetectionDataset.from_yolo(*yolo).annotations.values()
    assert found.xyxy[0].tolist() == pytest.approx([x, y, x + w, y + h], abs=0.01)


def test_a_captioner_has_no_such_output(captioner, photos, tmp_path):
    assert "need a model that predicts objects" in captioner.cli(
        "predict", photos, "--output", tmp_path / "r", "--yolo"
    )
    assert not (tmp_path / "r").exists()

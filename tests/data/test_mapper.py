import itertools

import numpy as np
import pytest
import torch
from detectron2.structures import BoxMode
from PIL import Image
from support import CLASS_NAMES

from ev_detectron import Evidence, InputError
from ev_detectron.data import (
    TestMapper,
    TrainBatches,
    load_training_records,
    register_config_datasets,
)
from ev_detectron.data.files.images import read_image
from ev_detectron.data.mapper import InstanceTrainMapper
from ev_detectron.evidence import ClassNames

CLASSES = ClassNames(CLASS_NAMES)


def square(category, x, **fields):
    polygon = [x, 0, x + 10, 0, x + 10, 64, x, 64]
    box = {"bbox": [x, 0, 10, 64], "bbox_mode": BoxMode.XYWH_ABS}
    return {"category_id": category, "segmentation": [polygon], **box, **fields}


def test_no_ground_truth_or_stray_field_reaches_the_model(new_cfg, image_folder):
    record = {
        "file_name": str(image_folder / "test_1.png"),
        "annotations": [square(0, 0)],
        "secret": 1,
    }
    inputs = TestMapper(new_cfg())(record)
    assert set(inputs) == {"image", "height", "width", "file_name", "image_id", "evidence"}


def test_training_tags_are_true_of_the_crop(new_cfg, image_folder):
    cfg = new_cfg(
        "INPUT.CROP.ENABLED", True, "INPUT.CROP.TYPE", "absolute", "INPUT.CROP.SIZE", [64, 40]
    )
    record = {
        "file_name": str(image_folder / "test_1.png"),
        "annotations": [square(0, 0), square(1, 86), square(2, 40, iscrowd=1)],
        "evidence": {"tags": ["red box", "green box"]},
    }
    np.random.seed(0)
    seen = set()
    for _ in range(30):
        inputs = InstanceTrainMapper(cfg, CLASSES)(record)
        visible = frozenset(inputs["instances"].gt_classes.tolist())
        assert CLASSES.resolve(inputs["evidence"]) == (visible, {0, 1} - visible)
        seen.add(visible)
    assert seen == {frozenset(), frozenset({0}), frozenset({1})}


def test_a_tag_only_image_is_not_cropped(new_cfg, image_folder):
    cfg = new_cfg(
        "INPUT.CROP.ENABLED", True, "INPUT.CROP.SIZE", [0.2, 0.9], "INPUT.MIN_SIZE_TRAIN", [64]
    )
    record = {"file_name": str(image_folder / "test_1.png"), "evidence": {"tags": ["red box"]}}
    inputs = InstanceTrainMapper(cfg, CLASSES)(record)
    assert inputs["image"].shape == (3, 64, 96)
    assert inputs["evidence"] == Evidence(tags=["red box"])


def test_exif_rotation_follows_the_labels(tmp_path):
    upright = np.random.default_rng(0).integers(0, 255, (20, 30, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_image(tmp_path / "a.png", "RGB"), upright)
    assert np.array_equal(read_image(tmp_path / "a.png", "RGB", (30, 20)), upright)
    assert np.array_equal(read_image(tmp_path / "a.png", "RGB", (20, 30)), np.rot90(upright))
    with pytest.raises(InputError, match="30x20, but its labels say 9x9"):
        read_image(tmp_path / "a.png", "RGB", (9, 9))


def test_sixteen_bit_grey_is_scaled_not_clipped(tmp_path):
    Image.fromarray(np.full((4, 4), 100 * 257, dtype=np.uint16)).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png", "RGB") == 100).all()


def test_batches_depend_on_neither_workers_nor_the_starting_point(new_cfg):
    def draw(start, workers):
        cfg = new_cfg("DATALOADER.NUM_WORKERS", workers)
        register_config_datasets(cfg)
        batches = TrainBatches(
            cfg, load_training_records(cfg)[0], InstanceTrainMapper(cfg, CLASSES), seed=5
        )
        batches.start_iter = start
        return [inputs for batch in itertools.islice(batches, 9 - start) for inputs in batch]

    for whole, resumed in zip(draw(0, 0)[8:], draw(4, 2), strict=True):
        assert torch.equal(whole["image"], resumed["image"])
        assert whole["evidence"] == resumed["evidence"]


def test_training_takes_only_the_classes_of_clicks(new_cfg, image_folder):
    evidence = {"objects": [{"class": "red box", "points": [[5, 5]]}, {"bbox": [1, 1, 9, 9]}]}
    record = {"file_name": str(image_folder / "test_1.png"), "evidence": evidence}
    assert InstanceTrainMapper(new_cfg(), CLASSES)(record)["evidence"] == Evidence(tags="red box")

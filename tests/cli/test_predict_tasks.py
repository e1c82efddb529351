"""`predict` with models that output label maps or captions."""

import json
import shutil

import numpy as np
from PIL import Image
from pycocotools.coco import COCO

from ev_detectron import Evidence


def test_label_maps_are_palette_pngs_of_the_predictors_classes(
    deeplab, image_folder, image, tmp_path, capsys
):
    opts = ["INPUT.MIN_SIZE_TEST", 50, "EVIDENCE.METHOD", "prune"]
    arguments = [
        image_folder / "test_1.png",
        "--absent",
        "blue box",
        "--output",
        tmp_path / "labels",
    ]
    assert deeplab.cli("predict", *arguments, opts=opts) is None
    assert "removed blue box" in capsys.readouterr().out
    expected = deeplab.predictor(*opts)(image, Evidence(absent_tags=["blue box"]))["sem_seg"]
    with Image.open(tmp_path / "labels/sem_seg/test_1.png") as label_map:
        assert label_map.mode == "P"
        assert label_map.getpalette()[:12] == [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0]
        labels = np.asarray(label_map)
    assert np.array_equal(labels, expected.argmax(dim=0))
    assert (tmp_path / "labels/pictures/test_1.png.jpg").is_file()

    coco = COCO(tmp_path / "labels/predictions.json")
    assert coco.imgs[1]["sem_seg_file_name"] == "sem_seg/test_1.png"
    assert coco.cats[0]["name"] == "background"
    assert coco.anns
    assert np.array_equal(
        sum(a["category_id"] * coco.annToMask(a) for a in coco.anns.values()), labels
    )


def test_no_label_map_replaces_another_or_a_users_own(deeplab, image_folder, tmp_path):
    photos = tmp_path / "photos"
    (photos / "sub").mkdir(parents=True)
    for name in ("a.png", "a.jpg", "sub/a.png"):
        Image.open(image_folder / "test_1.png").save(photos / name)
    arguments = ["predict", photos, "--output", photos, "--no-pictures"]
    for _ in range(2):
        assert deeplab.cli(*arguments) is None
        images = json.loads((photos / "predictions.json").read_text())["images"]
        written = [image["sem_seg_file_name"] for image in images]
        assert written == ["sem_seg/a.jpg.png", "sem_seg/a.png.png", "sem_seg/sub/a.png"]

    users_map = shutil.copy(
        image_folder.with_name("labels") / "test_1.png", photos / "sem_seg/sub/a.png"
    )
    content = users_map.read_bytes()
    assert "has changed since" in deeplab.cli(*arguments, "--overwrite")
    assert users_map.read_bytes() == content


def test_the_longest_names_get_their_files(deeplab, image_folder, tmp_path):
    (photos := tmp_path / "photos/trip").mkdir(parents=True)
    for last in "ab":
        shutil.copy(image_folder / "test_1.png", photos / f"{'é' * 125}{last}.png")
    assert deeplab.cli("predict", photos.parent, "--output", tmp_path / "labels", "--yolo") is None
    for folder in ("pictures/trip", "sem_seg/trip", "yolo/labels"):
        assert len(list((tmp_path / "labels" / folder).iterdir())) == 2


def test_a_dense_model_reports_its_energy(dense, image_folder, image, tmp_path):
    assert dense.cli("predict", image_folder / "test_1.png", "--output", tmp_path / "maps") is None
    (entry,) = json.loads((tmp_path / "maps/predictions.json").read_text())["images"]
    assert entry["energy"] == round(dense.predictor().energy(image)["energy"], 4)


def test_a_captioner_writes_caption_annotations(captioner, image_folder, tmp_path, capsys):
    arguments = [image_folder / "test_1.png", "--tags", "green box", "--exhaustive"]
    assert captioner.cli("predict", *arguments, "--output", tmp_path / "captions") is None
    (annotation,) = COCO(tmp_path / "captions/predictions.json").anns.values()
    assert "green" in annotation["caption"]
    assert f'-> "{annotation["caption"]}"' in capsys.readouterr().out
    assert (tmp_path / "captions/pictures/test_1.png.jpg").is_file()

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO


@pytest.fixture
def photos(image_folder, tmp_path):
    folder = tmp_path / "photos"
    (folder / "trip").mkdir(parents=True)
    shutil.copy(image_folder / "test_1.png", folder / "a.png")
    shutil.copy(image_folder / "test_2.png", folder / "trip" / "a.PNG")
    (folder / "notes.txt").write_text("not an image")
    return folder


def read(output):
    return json.loads((output / "predictions.json").read_text())


def statuses(output):
    return {image["file_name"]: image["conditioning"] for image in read(output)["images"]}


def write_rows(path, *rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_the_file_is_a_coco_data_set_of_the_predictors_output(
    cli, predictor, image, photos, tmp_path
):
    output = tmp_path / "result"
    assert (
        cli("predict", photos, "--output", output, "--caption", "a blue box", "--tags", "Blue_Box")
        is None
    )
    coco = COCO(output / "predictions.json")
    assert [entry["file_name"] for entry in coco.dataset["images"]] == ["a.png", "trip/a.PNG"]
    assert coco.dataset["categories"][2] == {"id": 90, "name": "blue box"}

    expected = predictor()(image, {"captions": ["a blue box"], "tags": ["blue box"]})["instances"]
    found = coco.imgToAnns[1]
    assert [ann["score"] for ann in found] == expected.scores.tolist()
    assert np.array_equal([coco.annToMask(ann) for ann in found], expected.pred_masks)
    assert [ann["area"] for ann in found] == expected.pred_masks.sum(dim=(1, 2)).tolist()
    with Image.open(output / "pictures/trip/a.PNG.jpg") as picture:
        assert picture.width > 2 * picture.height


def test_predictions_serve_as_training_labels(cli, photos, tmp_path):
    assert cli("predict", photos, "--output", tmp_path / "result", "--no-pictures") is None
    dataset = ["EVIDENCE.DATASETS.own.IMAGES", photos]
    dataset += ["EVIDENCE.DATASETS.own.INSTANCES", tmp_path / "result/predictions.json"]
    opts = [*dataset, "DATASETS.TRAIN", ["own"], "DATASETS.TEST", []]
    assert "MIN_SCORE" in cli("train", opts=opts)
    assert cli("predict", photos, "--output", tmp_path / "result", "--min-score", 0.3) is None
    assert cli("train", opts=opts) is None
    assert json.loads((tmp_path / "out/metrics.json").read_text())["loss_mask"] > 0


def test_exhaustive_applies_only_to_images_with_tags(cli, photos, tmp_path, capsys):
    rows = [{"file_name": "a.png", "tags": ["red box"]}, {"file_name": "gone.png"}]
    flags = [
        "--evidence",
        write_rows(tmp_path / "e.jsonl", *rows),
        "--exhaustive",
        "--method",
        "prune",
    ]
    assert cli("predict", photos, "--output", tmp_path / "result", "--no-pictures", *flags) is None
    assert statuses(tmp_path / "result") == {"a.png": "conditioned", "trip/a.PNG": "no_evidence"}
    assert {
        a["category_id"] for a in read(tmp_path / "result")["annotations"] if a["image_id"] == 1
    } == {1}
    assert "such as gone.png" in capsys.readouterr().err
    assert not (tmp_path / "result/pictures").exists()


def test_bad_evidence_stops_before_anything_is_written(cli, photos, tmp_path):
    def error(*flags):
        return cli("predict", photos, "--output", tmp_path / "result", *flags)

    assert "Unknown tag 'blu box'. Did you mean 'blue box'?" in error("--tags", "red box,blu box")
    assert "such as dog=2, not 'red box'" in error("--counts", "blue box=1,red box")
    assert "'red box' is given as both" in error("--counts", "red box = 2", "--absent", "red box")
    assert "--exhaustive needs tags" in error("--exhaustive")
    (tmp_path / "e.csv").write_text("image,tags,absent\na.png,red box,\n\na.png,,Red_Box")
    assert "row 4: 'red box' is given as both" in error("--evidence", tmp_path / "e.csv")
    rows = write_rows(tmp_path / "e.jsonl", {"file_name": "a.png", "tags": ["red box"]})
    assert "a.png: 'red box' is given as both" in error("--evidence", rows, "--absent", "red box")
    assert not (tmp_path / "result").exists()


def test_a_broken_image_is_named_and_the_rest_are_kept(cli, photos, tmp_path, capsys):
    (photos / "broken.jpg").write_text("no")
    (photos / "cut.png").write_bytes((photos / "a.png").read_bytes()[:500])
    (photos / "link.png").symlink_to("gone.png")
    (photos / "loop").symlink_to(photos)
    Image.new("L", (1, 1)).save(photos / "dot.png")
    assert "3 of 6 images" in cli("predict", photos, "--output", tmp_path / "result")
    assert "broken.jpg" in capsys.readouterr().err
    assert list(statuses(tmp_path / "result")) == ["a.png", "dot.png", "trip/a.PNG"]


def test_a_second_run_into_the_input_folder_skips_its_own_pictures(cli, photos):
    for _ in range(2):
        assert cli("predict", photos, "--output", photos, "--yolo") is None
    assert list(statuses(photos)) == ["a.png", "trip/a.PNG"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,tags\nz.png,red box", "has evidence for no image, such as a.png"),
        ("image,tags,text\na.png,rd box;sunset,a beach", "'rd box' (1; red box?), 'sunset' (1)"),
        ("image,objects\na.png,red box", "other columns are ['objects']"),
    ],
)
def test_evidence_that_matches_nothing_stops_before_the_model_loads(
    deeplab, photos, tmp_path, monkeypatch, content, message
):
    monkeypatch.setattr("ev_detectron.loading.models.build_model", None)
    (tmp_path / "e.csv").write_text(content)
    flags = ["--evidence", tmp_path / "e.csv", "--output", tmp_path / "result"]
    assert message in deeplab.cli("predict", photos, *flags, "--method", "posterior")


def test_a_misspelt_keyword_erases_nothing(cli, photos, tmp_path, capsys):
    shutil.copy(photos / "a.png", photos / "b.png")
    (tmp_path / "e.csv").write_text("image,objects\na.png,red box;bleu box\nb.png,red box")
    flags = ["--evidence", tmp_path / "e.csv", "--tags-column", "Objects", "--exhaustive"]
    assert (
        cli("predict", photos, "--output", tmp_path / "result", *flags, "--method", "prune") is None
    )
    assert list(statuses(tmp_path / "result").values()) == ["unused", "conditioned", "no_evidence"]
    notes = capsys.readouterr().err
    assert "'bleu box' (1; blue box?)" in notes
    assert "1 image(s) have no row, such as trip/a.PNG" in notes


def test_evidence_that_lies_unused_is_pointed_out(cli, photos, tmp_path, capsys):
    (photos / "metadata.csv").write_text("file_name,text\na.png,a red box")
    (photos / "a.txt").write_text("a blue box")
    (photos / "camera.CR2").touch()
    command = ["predict", photos, "--output", tmp_path / "result", "--no-pictures"]
    assert cli(*command) is None
    notes = capsys.readouterr().err
    assert all(text in notes for text in (f"--evidence {photos}", "--evidence txt", "1 .cr2 file"))
    assert cli(*command, "--evidence", photos, "--evidence", "txt") is None
    readings = read(tmp_path / "result")["images"][0]["readings"]
    assert [reading["class"] for reading in readings] == ["red box", "blue box"]


def test_a_turned_photo_of_50_megapixels_gets_the_same_objects_as_a_small_one(
    cli, photos, tmp_path
):
    with Image.open(photos / "a.png") as small:
        exif = Image.Exif()
        exif[0x0112] = 6
        large = small.transpose(Image.Transpose.ROTATE_90).resize((64 * 91, 96 * 91), 0)
    large.save(photos / "großes 写真.jpg", exif=exif)
    assert cli("predict", photos, "--output", tmp_path / "result", "--polygons") is None
    coco = COCO(tmp_path / "result/predictions.json")
    assert (coco.imgs[2]["file_name"], coco.imgs[2]["width"]) == ("großes 写真.jpg", 96 * 91)
    first = coco.imgToAnns[1][0]
    assert any(
        ann["area"] / 91**2 == pytest.approx(first["area"], rel=0.2)
        and np.allclose(np.divide(ann["bbox"], 91), first["bbox"], atol=4)
        for ann in coco.imgToAnns[2]
    )


def test_inputs_with_the_same_name_stay_apart(cli, photos, tmp_path):
    shutil.copy(photos / "a.png", photos / "trip/a.png")
    assert (
        cli("predict", photos / "a.png", photos / "trip/a.png", "--output", tmp_path / "result")
        is None
    )
    assert list(statuses(tmp_path / "result")) == ["a.png", "trip/a.png"]

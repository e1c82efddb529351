"""`yolo/` stands alone, and stays in step with the labels."""

import shutil

import cv2
import numpy as np
import pytest
import yaml
from output_folders import contents, predictions
from PIL import Image

from ev_detectron.data.files.images import read_image


def sides(folder):
    """Each side's images, found as Ultralytics finds them."""
    config = yaml.safe_load((folder / "data.yaml").read_text())
    assert "path" not in config
    lists = {side: (folder / config[side]).read_text().splitlines() for side in ("train", "val")}
    assert all(x.startswith("./") and (folder / x).is_file() for xs in lists.values() for x in xs)
    return [{line.removeprefix("./images/") for line in lines} for lines in lists.values()]


@pytest.fixture
def run(cli, photos, tmp_path):
    command = ["predict", photos, "--output", tmp_path / "out", "--no-pictures"]
    return lambda *flags: cli(*command, *flags, opts=["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0])


def test_the_images_are_copies_that_any_reader_sees_as_the_model_did(run, photos, tmp_path):
    photo, turned = Image.open(photos / "0.png"), Image.Exif()
    turned[0x0112] = 6
    for name in ("plain.jpg", "motion.jpg", "a.gif", "b.tif", "two\nlines.bmp"):
        photo.save(photos / name)
    with (photos / "motion.jpg").open("ab") as file:
        file.write(b"a video")
    photo.save(photos / "turned.jfif", exif=turned)
    photo.save(photos / "sideways.png", exif=turned)
    Image.new("RGBA", (40, 30)).save(photos / "clear.png")
    originals = contents(photos)
    assert run("--yolo") is None

    moved = (tmp_path / "out/yolo").rename(tmp_path / "moved")
    assert sum(map(len, sides(moved))) == len(originals)
    assert (moved / "images/plain.jpg").read_bytes() == originals["plain.jpg"]
    for original in photos.iterdir():
        (copy,) = (moved / "images").glob(original.stem.replace("\n", "_") + ".*")
        assert copy.suffix == ".png" or copy.read_bytes().endswith(b"\xff\xd9")
        for flags in (cv2.IMREAD_COLOR, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION):
            seen = cv2.imread(str(copy), flags).astype(float)
            assert np.abs(seen - read_image(original, "BGR")).mean() < 3
        with copy.open("r+b") as file:
            file.write(b"repaired")
    assert contents(photos) == originals
    assert run() is None
    assert not (tmp_path / "out/yolo").exists()


def test_an_image_keeps_its_side_as_the_collection_grows(run, photos, tmp_path, capsys):
    photo, earlier = Image.open(photos / "0.png").copy(), [set(), set()]
    shutil.rmtree(photos)
    photos.mkdir()
    for total in (1, 2, 12):
        for index in range(sum(map(len, earlier)), total):
            photo.rotate(index).save(photos / f"{20 - index}.png")
        assert run("--yolo", "--min-score", 0.9) is None
        train, val = sides(tmp_path / "out/yolo")
        assert train >= earlier[0] and val >= earlier[1] and not train & val
        assert len(train | val) == total and train and bool(val) == (total > 1)
        assert ("val.txt is empty" in capsys.readouterr().err) == (total == 1)
        earlier = [train, val]
    assert len(val) == 2
    shutil.copy(photos / min(val), photos / "copy.png")
    assert run() is None
    assert sides(tmp_path / "out/yolo") == [train, {*val, "copy.png"}]


def test_a_rerun_without_the_flag_keeps_it_in_step(run, photos, tmp_path):
    def counts():
        labels = sorted((tmp_path / "out/yolo/labels").iterdir())
        return [len(path.read_text().splitlines()) for path in labels]

    def scoring(least):
        found = predictions(tmp_path / "out")
        kept = [a["image_id"] for a in found["annotations"] if a["score"] >= least and a["area"]]
        return [kept.count(image["id"]) for image in found["images"]]

    assert run("--yolo", "--min-score", 0.3) is None
    (cache := tmp_path / "out/yolo/labels.cache").touch()
    shutil.copy(photos / "0.png", photos / "3.png")
    shutil.copy(photos / "2.png", photos / "1.png")
    assert run() is None
    assert counts() == scoring(0.3) != scoring(0)
    assert contents(tmp_path / "out/yolo/images") == contents(photos)
    assert not cache.exists()
    assert run("--min-score", 0.01) is None
    assert counts() == scoring(0.01)

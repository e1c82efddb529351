import shutil
import uuid

import numpy as np
import pytest
from detectron2.data import DatasetCatalog
from PIL import Image
from support import CLASS_NAMES, save_palette_png

from ev_detectron import InputError, register_label_maps
from ev_detectron.data import load_records
from ev_detectron.data.datasets.builtin import SPLITS
from ev_detectron.data.files.class_files import read_class_file
from ev_detectron.data.files.label_files import labels_of, read_labels, read_lines
from ev_detectron.data.labels import PixelLabels
from ev_detectron.data.mapper import SemSegTrainMapper
from ev_detectron.evidence import ClassNames

INDICES = np.array([[0, 1, 255], [2, 2, 0]], dtype=np.uint8)


@pytest.fixture
def folder(tmp_path):
    for name in ("a", "sub/b"):
        for kind in ("images", "labels"):
            (tmp_path / kind / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (3, 2)).save(tmp_path / f"images/{name}.jpg")
        save_palette_png(INDICES, tmp_path / f"labels/{name}.png")
    return tmp_path


def load(folder, **arguments):
    name = uuid.uuid4().hex
    folders = {"images": str(folder / "images"), "labels": str(folder / "labels")}
    register_label_maps(name, **{**folders, "classes": ["sky", "cat", "dog"], **arguments})
    return load_records(name, PixelLabels(), 3)


@pytest.mark.parametrize("mode", ["P", "L", "I;16", "RGB", "LA"])
def test_every_way_to_save_indices_reads_alike(tmp_path, mode):
    path = tmp_path / "labels.png"
    if mode == "P":
        save_palette_png(INDICES, path)
    else:
        Image.fromarray(INDICES).convert(mode).save(path)
    assert read_labels(str(path), 3, 255).tolist() == [[0, 1, 3], [2, 2, 0]]


def test_a_label_outside_the_classes_names_its_file(folder):
    save_palette_png(INDICES + (INDICES == 2), folder / "labels/sub/b.png")
    with pytest.raises(InputError, match=r"sub/b\.png has the label 3, but the classes are 0 to 2"):
        load(folder)
    with pytest.raises(InputError, match=r"a\.png has the label 255"):
        load(folder, ignore_label=0)


def test_labels_that_would_train_wrongly_in_silence_are_refused(folder):
    for name in ("a", "sub/b"):
        Image.fromarray(np.uint8(255) * (INDICES > 0)).save(folder / f"labels/{name}.png")
    with pytest.raises(InputError, match="only 0 and 255, which means void"):
        load(folder, classes=["background", "crack"])
    Image.new("RGB", (3, 2), "red").save(folder / "labels/a.png")
    with pytest.raises(InputError, match=r"a\.png holds colours"):
        load(folder)


def test_files_pair_by_name_and_strays_are_named(folder):
    (folder / "images/a.jpg").rename(folder / "images/A.JPEG")
    Image.new("RGB", (3, 2)).save(folder / "images/c.jpg")
    records = load(folder)
    assert {r["image_id"]: r.get("sem_seg_classes") for r in records} == {
        "A": {0, 1, 2},
        "c": None,
        "sub/b": {0, 1, 2},
    }
    shutil.copy(folder / "images/c.jpg", folder / "images/a.png")
    with pytest.raises(InputError, match="share a name"):
        load(folder)
    (folder / "images/sub/b.jpg").unlink()
    with pytest.raises(InputError, match=r"name of the label map .*b\.png"):
        load(folder)


def test_labels_may_lie_beside_or_below_the_images(folder):
    shutil.move(folder / "labels", folder / "images/masks")
    assert len(load(folder, labels=str(folder / "images/masks"))) == 2
    shutil.copytree(folder / "images/masks", folder / "images", dirs_exist_ok=True)
    shutil.rmtree(folder / "images/masks")
    assert len(load(folder, labels=str(folder / "images"))) == 2


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("labels", ["images", "labels"])
def test_a_label_map_may_add_mask_to_its_images_name(tmp_path, suffix, labels):
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    stems = ["a_jpg.rf.01", "face_mask"]
    for stem in stems:
        Image.new("RGB", (3, 2)).save(tmp_path / f"images/{stem}{suffix}")
        Image.fromarray(INDICES).save(tmp_path / labels / f"{stem}_mask.png")
    records = load(tmp_path, labels=str(tmp_path / labels))
    assert {record["image_id"]: record["sem_seg_file_name"] for record in records} == {
        stem: str(tmp_path / labels / f"{stem}_mask.png") for stem in stems
    }


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_cvats_coloured_maps_are_read_by_its_class_file(folder, mode):
    rows = "# label:color_rgb:parts:actions\nsky:0,0,0::\ncat:250,50,83::\ndog:{}::\n"
    (classes := folder / "labelmap.txt").write_text(rows.format("2,2,2"))
    colours = np.array([[0, 0, 0], [250, 50, 83], [2, 2, 2]], np.uint8)
    expected = [[2, 1, 1], [0, 2, 1]]
    image = Image.fromarray(colours[expected])
    (image.quantize() if mode == "P" else image.convert(mode)).save(folder / "labels/a.png")
    painted, indexed = load(folder, classes=str(classes))
    assert labels_of(painted, 3).tolist() == expected
    assert labels_of(indexed, 3).tolist() == [[0, 1, 3], [2, 2, 0]]

    image.save(folder / "labels/a.png")
    classes.write_text(rows.format("7,8,9"))
    with pytest.raises(InputError, match=r"a\.png: the class file does not list .* \(2, 2, 2\)"):
        load(folder, classes=str(classes))
    classes.write_text(rows.format("2,2,2") + "cow:2,2,2::")
    with pytest.raises(InputError, match="to two classes"):
        load(folder, classes=str(classes))


def test_lists_are_read_as_people_save_them(folder):
    (folder / "split.txt").write_bytes(b"\xef\xbb\xbf\r\n .\\sub\\B.jpg \r\n\r\nsub/b\r\n")
    (folder / "classes.txt").write_bytes(b"\xef\xbb\xbfsky\r\ncat \r\n\r\ndog")
    name = uuid.uuid4().hex
    paths = {key: str(folder / key) for key in ("images", "labels")}
    lists = {key: str(folder / f"{key}.txt") for key in ("split", "classes")}
    register_label_maps(name, **paths, **lists)
    assert [record["image_id"] for record in DatasetCatalog.get(name)] == ["sub/b"]
    assert PixelLabels().classes(name).names == ["sky", "cat", "dog"]

    (folder / "split.txt").write_text("\n")
    with pytest.raises(InputError, match=r"split\.txt is empty"):
        DatasetCatalog.get(name)


@pytest.mark.parametrize(
    "text",
    [
        "__ignore__\nsky\ncat\nhot dog\n",
        "# label:color_rgb:parts:actions\nsky:0,0,0::\ncat:128,0,0:head,tail:\nhot dog:::\n",
        "Pixel Value, Class\n0, sky\n2, hot dog\n1, cat\n255, void\n",
        "class_name\nsky\ncat\nhot dog\n",
        "0 sky\n1 cat\n2 hot dog\n",
        'id,name\n0,sky\n1,cat\n2,"hot dog"\n',
        "name,r,g,b\nsky,0,0,0\ncat, 9, 0, 0\nhot dog,0,9,0\n",
    ],
    ids=["labelme", "cvat", "roboflow", "heading", "numbered", "table", "colours"],
)
def test_a_tools_class_file_gives_each_value_its_own_name(folder, text):
    (folder / "classes.txt").write_text(text)
    paths = {key: str(folder / key) for key in ("images", "labels")}
    register_label_maps(name := uuid.uuid4().hex, **paths, classes=str(folder / "classes.txt"))
    load_records(name, PixelLabels())
    assert PixelLabels().classes(name).names == ["sky", "cat", "hot dog"]


def test_numbers_in_a_class_file_are_pixel_values_only_if_they_count_from_zero(tmp_path):
    (path := tmp_path / "classes.txt").write_text("1 euro\n2 euro\n")
    assert read_class_file(str(path), 255).names == ["1 euro", "2 euro"]
    path.write_text("Pixel Value, Class\n0, sky\n5, cat\n")
    with pytest.raises(InputError, match=r"classes\.txt must have a row for each pixel value"):
        read_class_file(str(path), 255)


def test_training_tags_are_true_of_the_crop_and_never_name_the_background(deeplab, image_folder):
    records = load(image_folder.parent, classes=["background", *CLASS_NAMES])[:12]
    classes = ClassNames(["background", *CLASS_NAMES], background_names=["background"])
    mapper = SemSegTrainMapper(deeplab.cfg("INPUT.CROP.SIZE", [16, 16]), classes)
    np.random.seed(0)
    lost = 0
    for record in records:
        inputs = mapper(record)
        shown = set(inputs["sem_seg"].unique().tolist()) - {0, 255}
        assert inputs["sem_seg"].shape == inputs["image"].shape[1:] == (16, 16)
        assert classes.resolve(inputs["evidence"]) == (shown, {1, 2, 3} - shown)
        lost += shown != record["sem_seg_classes"] - {0}
    assert lost


def test_sbd_adds_to_training_but_never_a_validation_image(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(InputError, match="VOCtrainval"):
        DatasetCatalog.get("voc_2012_sem_seg_train")
    voc = tmp_path / "VOC2012"
    for name in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        (voc / name).mkdir(parents=True)
    for split in ("train", "val"):
        (voc / f"ImageSets/Segmentation/{split}.txt").write_text(f"{split}_image\n")

    def labels(name):
        files = (record["sem_seg_file_name"] for record in DatasetCatalog.get(name))
        return [file.removeprefix(f"{voc}/") for file in files]

    assert labels("voc_2012_sem_seg_train") == ["SegmentationClass/train_image.png"]
    (voc / "SegmentationClassAug").mkdir()
    for stem in ("train_image", "val_image", "extra"):
        (voc / f"SegmentationClassAug/{stem}.png").touch()
    assert labels("voc_2012_sem_seg_train")[1:] == ["SegmentationClassAug/extra.png"]
    assert labels("voc_2012_sem_seg_val") == ["SegmentationClass/val_image.png"]
    assert len(labels("voc_mini_test")) == 400


@pytest.mark.real_data("voc_mini", "nyuv2")
@pytest.mark.parametrize(("family", "classes"), [("voc_mini", 21), ("nyuv2", 40)])
def test_the_built_in_splits_are_the_listed_ones_and_share_no_image(family, classes):
    names = [f"{family}_{split}" for split in ("train", "tune", "test")]
    ids = [record["image_id"] for name in names for record in DatasetCatalog.get(name)]
    assert ids == [line for name in names for line in read_lines(SPLITS / f"{name}.txt")]
    assert len(set(ids)) == len(ids)
    present = (record["sem_seg_classes"] for record in load_records(names[2], PixelLabels()))
    assert set().union(*present) == set(range(classes))

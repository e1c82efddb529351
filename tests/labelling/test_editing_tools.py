"""`cvat/` and `label_studio/`, read by the rules of those tools."""

import json
import shutil
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import numpy as np
import pycocotools.mask as mask_util
import pytest
from output_folders import brush_mask, contents
from PIL import Image
from pycocotools.coco import COCO
from rectangles import NAMES, SCENE, SIZE, SURE, Folder, centre, painted, pixels_of

from ev_detectron import LabellingProject
from ev_detectron.labelling.exports import label_studio
from ev_detectron.labelling.exports.data_set import label_names
from ev_detectron.labelling.setups import Setup
from ev_detectron.outputs.brushes import brush_rle
from ev_detectron.outputs.coco_results import encode_mask
from ev_detectron.outputs.instances import InstancePresenter
from ev_detectron.review.folder import actions
from ev_detectron.review.folder.session import open_session

BOTH = ["--cvat", "--label-studio", "--no-pictures"]
COCO_FILE = "cvat/annotations/instances_default.json"
RED, FAINT, GREEN = (pixels_of(name) for name in ("red", "faint red", "green"))


def filled(polygons):
    return mask_util.decode(mask_util.merge(mask_util.frPyObjects(polygons, *SIZE))) > 0


def box_mask(box):
    return pixels_of([round(value) for value in box])


def in_cvat(labels):
    """For each image, its file and each object's label and mask."""
    coco, images = COCO(labels / COCO_FILE), []
    names = [label["name"] for label in json.loads((labels / "cvat/labels.json").read_text())]
    assert names == [category["name"] for category in coco.cats.values()] and 0 not in coco.cats
    assert len(coco.anns) == len(coco.dataset["annotations"])
    for number, image in coco.imgs.items():
        objects = [
            (
                coco.cats[found["category_id"]]["name"],
                coco.annToMask(found) > 0 if found["segmentation"] else box_mask(found["bbox"]),
            )
            for found in coco.imgToAnns[number]
        ]
        images.append((labels / "cvat/images/default" / image["file_name"], objects))
    return images


def tasks(labels):
    return json.loads((labels / "label_studio/tasks.json").read_text())


def in_label_studio(labels):
    """As `in_cvat`, for a server whose document root holds `labels`."""
    config, images = ElementTree.parse(labels / "label_studio/config.xml"), []
    for task in tasks(labels):
        (given,), objects = task.get("annotations") or task["predictions"], []
        for region in given["result"]:
            tool, value = config.find(f"*[@name='{region['from_name']}']"), region["value"]
            (name,) = value[region["type"]]
            assert tool.tag.lower() == region["type"] and name in [x.get("value") for x in tool]
            scale = np.array([region["original_width"], region["original_height"]]) / 100
            if "rle" in value:
                mask = brush_mask(value["rle"], *SIZE)
            elif "points" in value:
                mask = filled([(value["points"] * scale).round(2).ravel().tolist()])
            else:
                mask = box_mask(
                    [value[k] for k in ("x", "y", "width", "height")] * np.tile(scale, 2)
                )
            objects.append((name, mask))
        (path,) = parse_qs(urlsplit(task["data"]["image"]).query)["d"]
        images.append((labels.parent / path, objects))
    return images


def assert_objects(labels, *expected):
    """Both tools have these labels and masks, image by image."""

    def comparable(objects):
        return sorted((name, np.flatnonzero(mask).tolist()) for name, mask in objects)

    for images in (in_cvat(labels), in_label_studio(labels)):
        assert [comparable(objects) for _, objects in images] == list(map(comparable, expected))
        assert all(path.is_file() for path, _ in images)


@pytest.mark.parametrize("flags", [[], ["--polygons"]])
@pytest.mark.parametrize("kind", ["masks", "boxes", "maps"])
def test_each_kind_of_label_arrives_whole(tmp_path, kind, flags):
    folder = Folder(tmp_path, (), masks=kind != "boxes", maps=kind == "maps")
    ring, other = [10, 10, 40, 40], [70, 60, 50, 30]
    pixels = painted([(0, SURE, ring), (0, 30, [20, 20, 10, 12]), (0, SURE, other)])
    Image.fromarray(pixels).save(folder.photos / "a.png")
    Image.fromarray(painted([])).save(folder.photos / "empty.png")
    assert folder.predict(*BOTH, *flags) is None
    red = pixels[..., 0] == SURE
    masks = {
        "masks": [red & pixels_of(ring), pixels_of(other)],
        "boxes": [pixels_of(ring), pixels_of(other)],
        "maps": [red],
    }
    assert_objects(folder.labels, [("red", mask) for mask in masks[kind]], [])
    tool = "box" if kind == "boxes" else "polygon" if flags else "mask"
    assert tasks(folder.labels)[0]["predictions"][0]["result"][0]["from_name"] == tool


def test_any_photo_arrives_upright_under_a_name_that_finds_it(tmp_path):
    folder, turned = Folder(tmp_path, ("a.png", "a.tif", 'é "猫" & #1 50%+.bmp')), Image.Exif()
    turned[0x0112] = 6
    (folder.photos / "my trip").mkdir()
    Image.fromarray(np.rot90(painted())).save(folder.photos / "my trip/a.png", exif=turned)
    names = ['<b>"R&D"</b>', "grün $5", "blue"]
    assert folder.predict(*BOTH, opts=["EVIDENCE.CLASS_NAMES", names]) is None
    assert_objects(folder.labels, *[[(names[0], RED), (names[1], GREEN)]] * 4)
    for images in (in_cvat(folder.labels), in_label_studio(folder.labels)):
        assert len({path.stem for path, _ in images}) == 4
        for path, _ in images:
            with Image.open(path) as copy:
                assert copy.format == "PNG" and not copy.getexif()
                assert np.array_equal(copy, painted())
    assert not any('"' in path.name for path, _ in in_cvat(folder.labels))
    config = ElementTree.parse(folder.labels / "label_studio/config.xml")
    assert [label.get("html") for label in config.iter("Label")] == [None, "grün &#36;5", None]
    assert "my trip/a.png" in [task["data"]["file_name"] for task in tasks(folder.labels)]


def test_they_follow_the_review_and_keep_their_options(tmp_path, capsys):
    folder, sure = Folder(tmp_path, ("a.png", "b.png")), [("red", RED), ("green", GREEN)]
    assert folder.predict(*BOTH) is None
    assert "under a score of 0.7 are left out of cvat/ and label_studio/" in capsys.readouterr().err
    with open_session(folder.labels) as session:
        entry = {"class": "helmet", "points": [centre("unseen blue")]}
        state = session.correct(
            "b.png",
            session.state("b.png").revision,
            lambda before: actions.add(before.job.in_force, entry),
        )
        session.accept("b.png", state.revision)
        session.export()
    accepted = [*sure, ("helmet", pixels_of("unseen blue"))]
    assert_objects(folder.labels, sure, accepted)
    assert ["annotations" in task for task in tasks(folder.labels)] == [False, True]

    for flags, expected in (
        (["--min-score", 0.3, "--polygons"], [[*sure, ("red", FAINT)], accepted]),
        (["--accepted-only"], [accepted]),
        (BOTH, [sure, accepted]),
    ):
        assert folder.predict("--no-pictures", *flags) is None
        assert_objects(folder.labels, *expected)
        before = [contents(folder.labels / name) for name in ("cvat", "label_studio")]
        assert folder.predict("--no-pictures") is None
        assert [contents(folder.labels / name) for name in ("cvat", "label_studio")] == before


def test_switching_on_and_off_predicts_nothing_and_spares_the_users_files(tmp_path, labelled):
    folder = Folder(tmp_path, ("a.png", "b.png"))
    assert folder.predict("--no-pictures") is None
    labelled.clear()
    (theirs := folder.labels / "cvat/labels.json").parent.mkdir()
    theirs.write_text("mine")
    assert "labels.json was not written by" in folder.predict(*BOTH)
    theirs = theirs.rename(theirs.with_name("mine.json"))
    project = LabellingProject(folder.photos, folder.labels, model=folder.cfg())
    assert project.export(cvat=True, label_studio=True, yolo=True).images == ["a.png", "b.png"]

    (edited := folder.labels / "cvat/images/default/b.png").write_text("retouched")
    (folder.photos / "b.png").unlink()
    assert folder.predict(*BOTH, "--yolo", "--drop-missing") is None
    assert not (folder.labels / "label_studio/images/b.png").exists()
    for name in ("yolo", "label_studio"):
        shutil.rmtree(folder.labels / name)
    with open_session(folder.labels) as session:
        session.export()
    assert [path.name for path in folder.labels.glob("[!.]*") if path.is_dir()] == ["cvat"]
    assert (theirs.read_text(), edited.read_text(), labelled) == ("mine", "retouched", [])


def test_only_new_masks_are_encoded_and_edited_tasks_are_refused(tmp_path, monkeypatch, capsys):
    folder, encoded = Folder(tmp_path, ("a.png", "b.png")), []
    assert folder.predict(*BOTH) is None
    monkeypatch.setattr(
        label_studio, "brush_rle", lambda rle: encoded.append(rle) or brush_rle(rle)
    )
    monkeypatch.setattr(label_studio, "_MOST_UPLOAD_BYTES", 100)
    Image.fromarray(painted([SCENE["green"]])).save(folder.photos / "a.png")
    assert folder.predict(*BOTH) is None
    assert_objects(folder.labels, [("green", GREEN)], [("red", RED), ("green", GREEN)])
    assert len(encoded) == 1
    assert "DATA_UPLOAD_MAX_MEMORY_SIZE" in capsys.readouterr().err
    path = folder.labels / "label_studio/tasks.json"
    path.write_text(edited := path.read_text()[:-50])
    assert "tasks.json has changed since" in folder.predict(*BOTH, "--export-only")
    assert path.read_text() == edited


def test_an_empty_mask_is_left_out(tmp_path, monkeypatch):
    def export(self, output, image):
        (first, *others), maps = original(self, output, image)
        return [{**first, "segmentation": encode_mask(np.zeros(SIZE, bool))}, *others], maps

    original, folder = InstancePresenter.export, Folder(tmp_path, ("a.png",))
    monkeypatch.setattr(InstancePresenter, "export", export)
    Image.fromarray(painted([SCENE["red"]])).save(folder.photos / "a.png")
    assert folder.predict(*BOTH) is None
    assert len(folder.exported()) == 1
    assert_objects(folder.labels, [])


def test_a_photo_that_is_gone_is_named_and_the_rest_are_exported(tmp_path, capsys):
    folder = Folder(tmp_path, ("a.png", "b.png"))
    assert folder.predict("--no-pictures") is None
    (folder.photos / "a.png").unlink()
    assert "1 of 2 images" in folder.predict(*BOTH)
    assert "It is left out of cvat/ and label_studio/." in capsys.readouterr().err
    assert_objects(folder.labels, [("red", RED), ("green", GREEN)])


def test_classes_that_a_tool_could_not_tell_apart_get_their_ids(tmp_path):
    setup = Setup.of(Folder(tmp_path).predictor())
    assert list(label_names(setup, 64).values()) == NAMES
    setup = replace(setup, class_names=["crane", "crane\x0b", "x" * 70], category_ids=[0, 5, 9])
    assert label_names(setup, 64) == {0: "crane (0)", 5: "crane (5)", 9: "x" * 60 + " (9)"}

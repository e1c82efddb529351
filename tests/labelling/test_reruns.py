"""No rerun of `predict` loses a result, or mixes those of two setups."""

import os
import shutil
import threading
from pkgutil import resolve_name

import pytest
import torch
from output_folders import contents, listed, predictions
from PIL import Image

from ev_detectron import config
from ev_detectron.labelling import photos as photo_reading
from ev_detectron.labelling.labeller import Labeller
from ev_detectron.runtime import Activations

pytestmark = pytest.mark.usefixtures("no_drawing")
OTHER = ["INPUT.MIN_SIZE_TEST", 50]


@pytest.fixture
def out(cli, arguments, labelled, no_drawing, tmp_path):
    """A finished folder."""
    assert cli(*arguments("out"), "--yolo") is None
    labelled.clear()
    return tmp_path / "out"


def results(folder):
    """The report also tells of the last command."""
    return {k: v for k, v in contents(folder, hidden=False).items() if k != "report.html"}


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_an_unplugged_drive_loses_nothing(cli, arguments, photos, out, flags):
    before = results(out)
    for path in list(photos.iterdir()):
        path.unlink()
    assert "No image" in cli(*arguments("out"), *flags)
    (photos / "0.png").symlink_to("gone")
    (photos / "1.png").write_text("broken")
    assert "2 of them keep their stored results" in cli(*arguments("out"), *flags)
    assert results(out) == before
    assert "red box" in (out / "report.html").read_text()


def test_a_run_on_some_images_keeps_the_others_until_told(cli, photos, labelled, tmp_path):
    (photos / "trip").mkdir()
    (photos / "2.png").rename(photos / "trip/0.png")
    command = ["--output", out := tmp_path / "out"]
    assert cli("predict", photos, *command, "--yolo") is None
    before = results(out)
    for part in ("1.png", "trip", "trip/0.png"):
        assert cli("predict", photos / part, *command) is None
    assert len(labelled) == 3
    assert cli("predict", photos / "1.png", *command, "--overwrite") is None
    assert results(out) == before

    assert cli("predict", photos / "trip", *command, "--drop-missing") is None
    assert listed(out) == ["trip/0.png"]
    assert [name for name in results(out) if "1." in name] == []


def test_another_folders_photo_does_not_take_a_result_by_its_name(cli, photos, tmp_path):
    (other := tmp_path / "other").mkdir()
    shutil.copy(photos / "1.png", other / "0.png")
    command = ["--output", tmp_path / "out"]
    assert cli("predict", photos, *command) is None
    assert "another photo of that name" in cli("predict", other, *command)
    assert cli("predict", photos, other, *command) is None
    assert listed(tmp_path / "out") == [*(f"photos/{i}.png" for i in range(3)), "other/0.png"]


def test_forgotten_evidence_is_refused(cli, arguments, photos, out, labelled):
    before, bare = contents(out), ["predict", photos, "--output", out]
    for flags in ([], ["--tags", "green box"]):
        assert "Give --evidence as before" in cli(*bare, *flags)
    assert cli(*bare, "--export-only") is None
    assert (results(out), labelled) == ({name: before[name] for name in results(out)}, [])

    assert cli(*arguments("out"), "--exhaustive") is None
    assert "Give --exhaustive as before" in cli(*arguments("out"))
    assert cli(*bare, "--overwrite") is None
    assert {image["conditioning"] for image in predictions(out)["images"]} == {"no_evidence"}


def test_a_photo_counts_by_its_content(cli, photos, labelled, tmp_path):
    photo = Image.open(photos / "0.png")
    photo.save(path := photos / "a.bmp")
    assert cli("predict", photos, "--output", tmp_path / "out") is None
    stat = path.stat()
    photo.rotate(180).save(path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    labelled.clear()
    assert cli("predict", photos, "--output", tmp_path / "out") is None
    assert labelled == ["a.bmp"]

    copy = shutil.copytree(photos, tmp_path / "copy", copy_function=shutil.copyfile)
    photo.save(copy / "a.bmp")
    assert cli("predict", copy, "--output", tmp_path / "out") is None
    assert labelled == ["a.bmp"] * 2


def test_overwrite_replaces_nothing_until_it_can_replace_all(
    cli, arguments, photos, out, labelled, tmp_path, monkeypatch
):
    before, label = contents(out, hidden=False), Labeller.label
    command = [*arguments("out"), "--overwrite"]

    def stop_at_the_second(self, job, *others):
        if job.image.name == "1.png":
            raise KeyboardInterrupt
        return label(self, job, *others)

    with monkeypatch.context() as patch:
        patch.setattr(Labeller, "label", stop_at_the_second)
        assert cli(*command, opts=OTHER) == 130
    assert cli(*arguments("out")) is None
    (photos / "2.png").rename(tmp_path / "2.png")
    assert "not among the inputs, such as 2.png" in cli(*command, opts=OTHER)
    (photos / "2.png").write_text("broken")
    assert "could not be done again, such as 2.png" in cli(*command, opts=OTHER)
    assert contents(out, hidden=False) == before

    (photos / "2.png").unlink()
    assert cli(*command, "--drop-missing", opts=OTHER) is None
    assert labelled == ["0.png", "1.png"]
    assert cli(*arguments("fresh"), "--yolo", opts=OTHER) is None
    for name, content in contents(tmp_path / "fresh", hidden=False).items():
        # The images have kept their sides.
        assert name in ("yolo/train.txt", "yolo/val.txt") or (out / name).read_bytes() == content
    assert results(out).keys() == results(tmp_path / "fresh").keys()


def test_a_new_version_exports_old_results_and_adds_none(
    cli, arguments, photos, out, labelled, monkeypatch
):
    before, posterior = results(out), config._posterior

    def with_other_defaults():
        node = posterior()
        node.PRESENT, node.NEW_KEY = 0.777, 1
        return node

    monkeypatch.setattr(config, "_posterior", with_other_defaults)
    monkeypatch.setattr("ev_detectron.labelling.setups.__version__", "9.0")
    assert cli(*arguments("out")) is None
    for key, value in (("PRESENT", 0.6), ("NEW_KEY", 2)):
        opts = [f"EVIDENCE.POSTERIOR.{key}", value]
        assert f"{key} was" in cli(*arguments("out"), opts=opts)
    (photos / "3.png").write_text("broken")
    assert "1 of 4 images" in cli(*arguments("out"))

    monkeypatch.setattr(config, "_posterior", posterior)
    shutil.copy(photos / "0.png", photos / "3.png")
    assert "3.png is new, and results of ev-detectron 9.0" in cli(*arguments("out"))
    assert cli(*arguments("out"), "--export-only") is None
    assert (results(out), labelled) == (before, [])
    assert cli(*arguments("out"), "--overwrite") is None
    assert len(labelled) == len(listed(out)) == 4


def allocate_too_much(*_):
    torch.empty(2**60, dtype=torch.uint8)


def raiser(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("target", "fail"),
    [
        ("PIL.ImageOps.exif_transpose", raiser(MemoryError)),
        ("ev_detectron.labelling.photos.panel_photo", raiser(MemoryError)),
        ("ev_detectron.EvidencePredictor.doubt", allocate_too_much),
        ("ev_detectron.labelling.labeller.save_picture", raiser(torch.cuda.OutOfMemoryError)),
    ],
)
def test_a_photo_that_runs_out_of_memory_is_named_and_the_run_goes_on(
    cli, arguments, photos, tmp_path, monkeypatch, capsys, target, fail
):
    original, calls = resolve_name(target), []

    def first_fails(*arguments, **options):
        calls.append(target)
        return fail() if len(calls) == 1 else original(*arguments, **options)

    monkeypatch.setattr(target, first_fails)
    assert "1 of 3 images" in cli(*arguments("out"))
    assert f"out of memory on the image {photos / '0.png'}" in capsys.readouterr().err
    assert listed(tmp_path / "out") == ["1.png", "2.png"]
    assert cli(*arguments("out")) is None
    assert listed(tmp_path / "out") == ["0.png", "1.png", "2.png"]


def test_a_batch_that_does_not_fit_is_done_image_by_image(cli, arguments, out, monkeypatch):
    before = results(out)
    monkeypatch.setattr(Activations, "share_trunk", allocate_too_much)
    assert cli(*arguments("out"), "--overwrite", opts=["EVIDENCE.BATCH_SIZE", 2]) is None
    assert results(out) == before


def test_a_large_photo_is_not_read_beside_another(cli, arguments, out, monkeypatch):
    before, open_image, threads = results(out), photo_reading.open_image, []

    def spy(path):
        threads.append(threading.current_thread())
        return open_image(path)

    monkeypatch.setattr(photo_reading, "open_image", spy)
    monkeypatch.setattr(photo_reading, "_MOST_PIXELS_AHEAD", 100)
    assert cli(*arguments("out"), "--overwrite") is None
    assert threads == [threading.current_thread()] * 3
    assert results(out) == before


def test_outlines_that_do_not_fit_leave_the_masks_as_they_are(
    cli, arguments, out, monkeypatch, capsys
):
    before = predictions(out)
    monkeypatch.setattr("ev_detectron.outputs.polygons.outlines", raiser(MemoryError))
    assert "3 of them keep their stored results" in cli(*arguments("out"), "--polygons")
    assert "Ran out of memory" in capsys.readouterr().err
    assert predictions(out) == before


def test_any_other_error_is_not_taken_for_a_lack_of_memory(cli, arguments, monkeypatch):
    monkeypatch.setattr(Labeller, "label", raiser(RuntimeError("shapes differ")))
    with pytest.raises(RuntimeError, match="shapes differ"):
        cli(*arguments("out"))


def test_a_run_on_a_subfolder_does_not_take_a_namesakes_row(cli, arguments, photos, labelled):
    (photos / "trip").mkdir()
    (photos / "2.png").rename(photos / "trip/0.png")
    assert cli(*arguments("out")) is None
    before = results(out := arguments("out")[-1])
    assert cli("predict", photos / "trip", *arguments("out")[2:]) is None
    assert len(labelled) == 3
    assert results(out) == before


def test_yolo_is_exported_from_where_the_photos_are_now(cli, arguments, photos, tmp_path):
    assert cli(*arguments("out")) is None
    moved, out = photos.rename(tmp_path / "moved"), tmp_path / "out"
    (moved / "2.png").unlink()
    assert "1 of 3 images" in cli("predict", moved, "--output", out, "--export-only", "--yolo")
    assert sorted(path.name for path in out.glob("yolo/*/*")) == [
        "0.png",
        "0.txt",
        "1.png",
        "1.txt",
    ]

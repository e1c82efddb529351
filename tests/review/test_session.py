"""Corrections from their first action to later runs, without a browser."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rectangles import SCENE, Folder, centre, painted, pixels_of

from ev_detectron import InputError, LabellingProject
from ev_detectron.labelling.reopening.photos import MissingPhoto
from ev_detectron.labelling.store import Store
from ev_detectron.review.folder import actions
from ev_detectron.review.folder.session import Outdated, open_session

RED, FAINT, GREEN, BLUE = (box for *_, box in SCENE.values())
PLAIN = [("green", GREEN, False), ("red", RED, False)]
CORRECTED = [("blue", BLUE, True), ("red", RED, False)]
RELEASED = Path(os.getenv("DETECTRON2_DATASETS", "datasets")).parent / "released/0.1.0"


@pytest.fixture
def folder(tmp_path):
    made = Folder(tmp_path)
    assert made.predict() is None
    return made


def act(session, change, name="a.png"):
    def fields(state):
        return change(state.job.in_force, {label.name: label for label in state.labels})

    return session.correct(name, session.state(name).revision, fields)


def add(session, class_name, where="unseen blue", name="a.png"):
    entry = {"class": class_name, "points": [centre(where)]}
    return act(session, lambda evidence, _: actions.add(evidence, entry), name)


def correct(session, name="a.png"):
    add(session, "blue", name=name)
    return act(session, lambda evidence, labels: actions.delete(evidence, labels["green"]), name)


def accept(session, name="a.png"):
    return session.accept(name, session.state(name).revision)


def shown(state):
    return sorted(label.name for label in state.labels)


def test_corrections_reach_the_exports_and_are_an_evidence_file(folder):
    with open_session(folder.labels) as session:
        assert not session.has_unexported
        correct(session)
        # While the page is open, the file has a line for each action.
        shutil.copy(folder.corrections, folder.root / "log.jsonl")
        session.export()
    assert folder.exported() == CORRECTED and folder.exported("b.png") == PLAIN
    assert len(folder.corrections.read_text().splitlines()) == 1
    written = (folder.labels / "predictions.json").read_bytes()
    assert LabellingProject(folder.photos, folder.labels, model=folder.cfg()).plan().pending == []
    assert folder.predict("--overwrite") is None
    assert (folder.labels / "predictions.json").read_bytes() == written

    folder.labels = folder.root / "other"
    assert folder.predict("--evidence", folder.root / "log.jsonl") is None
    assert folder.exported() == CORRECTED


def test_accepted_labels_outlast_everything_and_other_corrections_are_applied_again(folder):
    with open_session(folder.labels) as session:
        for name in ("a.png", "b.png"):
            correct(session, name)
        accept(session)
        with pytest.raises(InputError, match="Reopen"):
            add(session, "red", "faint red")
    accepted = [("blue", BLUE, True), ("red", RED, True)]
    better = ["MODEL.WEIGHTS", folder.root / "better.pth"]
    renamed = [*better, "EVIDENCE.CLASS_NAMES", ["crimson", "green", "blue"]]
    for flags, opts in (
        (["--min-score", 0.99], []),
        (["--absent", "red,blue"], []),
        (["--overwrite"], renamed),
        (["--overwrite"], better),
    ):
        assert folder.predict(*flags, opts=opts) is None
        assert folder.exported(min_score=0) == accepted
    assert folder.exported("b.png") == [*CORRECTED, ("red", FAINT, False)]

    with open_session(folder.labels) as session:
        reopened = session.reopen("a.png", session.state("a.png").revision)
        assert shown(reopened) == ["blue", "red", "red"]


def test_exports_can_be_limited_to_accepted_images(folder):
    assert "no accepted image" in folder.predict("--accepted-only")
    with open_session(folder.labels) as session:
        add(session, "helmet", name="b.png")
        accept(session, "b.png")
    for flags, listed in (
        (["--accepted-only", "--yolo"], ["b.png"]),
        ([], ["a.png", "b.png", "c.png"]),
    ):
        assert folder.predict(*flags) is None
        images = json.loads((folder.labels / "predictions.json").read_text())["images"]
        assert [image["file_name"] for image in images] == listed
        assert [i["file_name"] for i in images if i.get("accepted")] == ["b.png"]
        # A training set keeps its limit until it is asked for again.
        assert [path.name for path in (folder.labels / "yolo/labels").iterdir()] == ["b.txt"]
    assert "3: helmet" in (folder.labels / "yolo/data.yaml").read_text()
    assert (folder.labels / "yolo/labels/b.txt").read_text().startswith("3 ")


def test_corrections_outrank_the_spreadsheet(tmp_path):
    folder, sheet = Folder(tmp_path), tmp_path / "e.csv"
    sheet.write_text("image,tags,absent,counts\na.png,green,blue,red=1\nb.png,red,green,\n")
    assert folder.predict("--evidence", sheet) is None
    with open_session(folder.labels) as session:
        add(session, "blue")
        add(session, "red", "red")
        assert shown(add(session, "red", "faint red")) == ["blue", "green", "red", "red"]
        assert shown(session.state("b.png")) == ["red"]
        words = {"tags": "Green, sunset", "absent_tags": ""}
        state = act(session, lambda *_: actions.describe(words), "b.png")
        assert shown(state) == ["green", "red"] and state.result["review"]["skipped"] == ["sunset"]
    sheet.write_text("image,tags,absent\na.png,green,red; blue\nb.png,,green\n")
    assert folder.predict("--evidence", sheet) is None
    assert [name for name, *_ in folder.exported()] == ["blue", "green", "red", "red"]
    assert folder.exported("b.png") == PLAIN


def test_a_relabelled_object_keeps_its_pixels_and_a_deleted_one_stays_away(folder):
    with open_session(folder.labels) as session:
        before = {label.name: label.rle for label in session.state("a.png").labels}
        for old, new in (("green", "frog"), ("frog", "green"), ("green", "blue")):
            state = act(session, lambda e, labels, o=old, n=new: actions.relabel(e, labels[o], n))
            assert {x.name: x.rle for x in state.labels} == {
                new: before["green"],
                "red": before["red"],
            }
        add(session, "red", "red")
        for name in ("blue", "red"):
            state = act(session, lambda e, labels, n=name: actions.delete(e, labels[n]))
        assert shown(state) == [] and shown(add(session, "green", "green")) == ["green"]
        session.export()
    assert len(json.loads((folder.labels / "predictions.json").read_text())["categories"]) == 3


def test_an_action_on_outdated_labels_changes_nothing_and_undo_is_exact(folder):
    with open_session(folder.labels) as session:
        first, second = session.state("a.png"), correct(session)
        with pytest.raises(Outdated):
            session.accept("a.png", first.revision)
        assert session.restore("a.png", second.revision, first.revision)[2:] == first[2:]
        assert session.restore("a.png", first.revision, second.revision)[2:] == second[2:]
        assert "Another run" in folder.predict()


@pytest.mark.parametrize("failing_call", range(3))
def test_a_full_disk_loses_nothing(folder, monkeypatch, failing_call):
    with open_session(folder.labels) as session:
        before, calls, fsync = add(session, "blue"), iter(range(99)), os.fsync

        def full(descriptor):
            if next(calls) >= failing_call:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        saved = folder.corrections.read_bytes()
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", full)
            accept(session)
            saved, before = folder.corrections.read_bytes(), session.state("a.png")
            accept(session, "b.png")
        assert folder.corrections.read_bytes() == saved and session.state("a.png") == before
        assert accept(session, "b.png").job.correction.accepted


@pytest.mark.parametrize("by", ["review", "predict"])
def test_a_kill_between_the_writes_or_in_a_line_is_mended(folder, monkeypatch, by):
    def killed(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, open_session(folder.labels) as session:
        patch.setattr(Store, "commit", killed)
        with pytest.raises(KeyboardInterrupt):
            add(session, "blue")
    folder.corrections.write_bytes((line := folder.corrections.read_bytes()) + line[:70])
    if by == "predict":
        assert folder.predict() is None
    with open_session(folder.labels) as session:
        assert session.has_unexported == (by == "review")
        accept(session, "b.png")
        session.export()
    assert folder.exported() == [CORRECTED[0], *PLAIN]
    assert len(list(map(json.loads, folder.corrections.read_text().splitlines()))) == 2


def test_typed_lines_add_up_and_bad_ones_are_named(folder):
    blue = {"file_name": "a.png", "objects": [{"class": "Blue", "points": [centre("unseen blue")]}]}
    rows = [blue, {"file_name": "a.png", "absent_objects": [{"points": [centre("green")]}]}]
    good = "\N{BYTE ORDER MARK}" + "\r\n\r\n".join(map(json.dumps, rows))
    for last, message in (
        ('{"file_name": "a.png", "tag": []}', "line 4: Unknown key 'tag'"),
        ('{"file_name": "a.png"', "line 4: This is not JSON"),
        ('{"file_name": "a.png", "format_version": 9}', "Upgrade"),
        (json.dumps(blue).replace("Blue", "bleu").replace("a.png", "b.png"), "b.png in corr"),
        ('{"file_name": "b.png", "objects": [{"points": [[500, 5]]}]}', "1 of 3 images"),
    ):
        folder.corrections.write_text(f"{good}\n{last}", encoding="utf-8")
        assert message in folder.predict()
    folder.corrections.write_text(good, encoding="utf-8")
    assert folder.predict() is None and folder.exported() == CORRECTED
    folder.corrections.unlink()
    assert "corrections.jsonl is gone" in folder.predict()


def test_corrections_follow_their_photo_and_fit_no_other(folder):
    with open_session(folder.labels) as session:
        correct(session)
        accept(session)
    shutil.copytree(folder.photos, folder.root / "more")
    both = ["predict", folder.photos, folder.root / "more", "--output", folder.labels]
    assert folder.cli(*both) is None
    assert all(checked for *_, checked in folder.exported("photos/a.png"))
    assert folder.exported("more/a.png") == PLAIN

    Image.fromarray(painted()[::-1]).save(folder.photos / "a.png")
    assert "1 of 6 images" in folder.cli(*both, "--overwrite")
    assert all(checked for *_, checked in folder.exported("photos/a.png"))


def test_moved_photos_are_asked_for_once(folder):
    moved, others = folder.photos.rename(folder.root / "moved"), folder.root / "others"
    others.mkdir()
    Image.fromarray(painted()[::-1]).save(others / "a.png")
    with open_session(folder.labels) as session:
        with pytest.raises(MissingPhoto):
            add(session, "blue")
        with pytest.raises(InputError, match="none of the photos"):
            session.add_photo_folder(others)
        assert session.results.photos.guess("a.png") == str(moved)
        session.add_photo_folder(f'"{moved}" ')
    with open_session(folder.labels) as session:
        assert shown(correct(session, "b.png")) == ["blue", "red"]


def test_the_folders_model_is_found_or_asked_for(folder):
    folder.weights.rename(elsewhere := folder.root / "elsewhere.pth")
    for model, message in (
        (None, "Cannot load the model"),
        (folder.cfg("MODEL.WEIGHTS", folder.root / "better.pth"), "other weights"),
    ):
        with pytest.raises(InputError, match=message), open_session(folder.labels, model):
            pass
    for model in (folder.cfg("MODEL.WEIGHTS", elsewhere), None):
        with open_session(folder.labels, model) as session:
            assert shown(session.state("a.png")) == ["green", "red"]


def test_our_own_architectures_are_built_again_from_the_folder_alone(
    cli, deeplab, image_folder, tmp_path
):
    opts = ["EVIDENCE.OBJECTS.REFINER", "bright", "EVIDENCE.ALIASES", {"red box": ["brick"]}]
    for run, labels in ((cli, tmp_path / "objects"), (deeplab.cli, tmp_path / "maps")):
        command = ["predict", image_folder / "test_1.png", "--output", labels, "--tags", "brick"]
        assert run(*command, opts=opts) is None
        with open_session(labels) as session:
            entry = {"class": "blue box", "bbox": [2, 2, 12, 12]}
            state = act(
                session, lambda evidence, _, e=entry: actions.add(evidence, e), "test_1.png"
            )
            assert [label.name for label in state.labels if label.row == 0] == ["blue box"]
        assert run(*command, opts=opts) is None
        (image,) = json.loads((labels / "predictions.json").read_text())["images"]
        assert [reading["words"] for reading in image["readings"]] == ["brick", "blue box"]


def test_boxes_and_the_method_none_take_corrections(tmp_path):
    folder = Folder(tmp_path, masks=False)
    assert folder.predict("--method", "none") is None
    with open_session(folder.labels) as session:
        add(session, "red")
        act(session, lambda e, labels: actions.relabel(e, labels["green"], "blue"))
        session.export()
    assert folder.exported() == [("blue", GREEN, True), PLAIN[1], ("red", BLUE, True)]


def test_a_label_map_is_corrected_accepted_and_undone(tmp_path):
    folder = Folder(tmp_path, maps=True)
    assert folder.predict() is None

    def stored():
        return np.asarray(Image.open(folder.labels / "sem_seg/a.png"))

    plain = stored()
    with open_session(folder.labels) as session:
        first = session.state("a.png")
        assert shown(first) == ["green", "red", "red"]
        state = add(session, "helmet")
        session.restore("a.png", state.revision, first.revision)
        assert np.array_equal(stored(), plain)
        add(session, "helmet")
        act(session, lambda evidence, labels: actions.delete(evidence, labels["green"]))
        accept(session)
    expected = pixels_of("red") + pixels_of("faint red") + 4 * pixels_of("unseen blue")
    assert folder.predict("--overwrite", opts=["MODEL.WEIGHTS", tmp_path / "better.pth"]) is None
    assert np.array_equal(stored(), expected)
    detector = ["EVIDENCE.CUSTOM.MAPS", False]
    assert "It is for sem_seg" in folder.predict("--overwrite", opts=detector)


@pytest.mark.skipif(not RELEASED.is_dir(), reason="needs the files of release 0.1.0")
def test_a_folder_of_release_0_1_0_is_reviewed_and_still_takes_its_command(tmp_path):
    for name in ("labels", "photos"):
        shutil.copytree(RELEASED / name, tmp_path / name, copy_function=shutil.copyfile)
    labels, (room, field) = tmp_path / "labels", sorted(os.listdir(tmp_path / "photos"))
    with open_session(labels) as session:
        session.add_photo_folder(tmp_path / "photos")
        before = session.state(field)
        assert before.job.evidence.captions == ["A dog watching cows"]
        assert [x.rle for x in accept(session, field).labels] == [x.rle for x in before.labels]
        entry = {"class": "lamp", "bbox": [330, 0, 40, 70]}
        assert "lamp" in shown(act(session, lambda e, _: actions.add(e, entry), room))
        assert session.export().notes == []
    project = LabellingProject(tmp_path / "photos", labels, evidence=RELEASED / "captions.csv")
    assert project.label().done == {room, field}
    assert project.export_image(room)["annotations"][0]["checked"]

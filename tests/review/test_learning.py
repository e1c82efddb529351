"""The learn button."""

import json

import pytest
from colours import PATCHES, make_learning_quick
from PIL import Image
from playwright.sync_api import expect
from rectangles import SURE, UNSEEN, Folder, painted

from ev_detectron import LabellingProject
from ev_detectron.review.folder import actions
from ev_detectron.review.folder.learning import Learning
from ev_detectron.review.folder.session import open_session

NAMES = [f"{number}.png" for number in range(6)]
RED = [10, 10, 24, 20]


def box_on(name):
    return [50 + 5 * NAMES.index(name), 30 + 3 * NAMES.index(name), 32, 30]


def add_lid(session, name):
    entry = {"class": "lid", "bbox": box_on(name)}
    session.correct(
        name, session.state(name).revision, lambda s: actions.add(s.job.in_force, entry)
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Each photo has a rectangle that the model misses. On four, a person has called it a lid."""
    make_learning_quick(monkeypatch.setattr)
    monkeypatch.setenv("EV_DETECTRON_CACHE", str(tmp_path / "cache"))
    made = Folder(tmp_path, NAMES)
    for name in NAMES:
        Image.fromarray(painted([(0, SURE, RED), (2, UNSEEN, box_on(name))])).save(
            made.photos / name
        )
    assert made.predict(opts=["MODEL.PATCHES.COUNT", PATCHES]) is None
    with open_session(made.labels) as session:
        for name in NAMES[:4]:
            add_lid(session, name)
            session.accept(name, session.state(name).revision)
        session.export()
    return made


def test_the_button_labels_the_unaccepted_images_with_the_new_class(folder, serve, browser):
    accepted, page = folder.exported("0.png"), browser.new_page()
    page.goto(serve(folder))
    expect(page.locator("#objects li")).to_have_count(1, timeout=60_000)
    page.keyboard.press("l")
    expect(page.locator("#learn")).to_be_disabled()
    expect(page.locator("#learned-text")).to_contain_text("is better", timeout=240_000)
    page.keyboard.press("Enter")
    expect(page.locator("#objects li span")).to_have_text(["lid", "red"])
    assert [name for name, *_ in folder.exported("5.png")] == ["lid", "red"]
    assert folder.exported("0.png") == accepted


def test_corrections_made_meanwhile_stay_and_later_runs_go_on(folder, monkeypatch):
    with open_session(folder.labels) as session:
        learning, advance = Learning(session), Learning._advance

        def correct_at_the_end(self, stage, done, total):
            if (stage, done) == ("Labelling again", total):
                add_lid(session, "4.png")
            advance(self, stage, done, total)

        monkeypatch.setattr(Learning, "_advance", correct_at_the_end)
        learning.start()
        learning.wait()
        assert learning.status["state"] == "done" and not session.has_unexported
    assert ("lid", box_on("4.png"), True) in folder.exported("4.png")
    with open_session(folder.labels) as session:
        assert session.predictor.class_names == ["red", "green", "blue", "lid"]
        assert not session.new_classes and not session.has_unexported
    project = LabellingProject(folder.photos, folder.labels, model=str(folder.labels / "models/1"))
    assert project.plan().pending == []


def test_a_failure_leaves_the_labels_as_they_were(folder):
    written = json.loads((folder.labels / "predictions.json").read_text())
    (folder.photos / "5.png").unlink()
    with open_session(folder.labels) as session:
        learning = Learning(session)
        learning.start()
        learning.wait()
    assert learning.status["state"] == "failed" and "5.png is not there" in learning.status["text"]
    assert json.loads((folder.labels / "predictions.json").read_text()) == written

"""The report and the pictures follow the export's cut."""

from functools import partial

import numpy as np
import pytest
from output_folders import contents, predictions
from PIL import Image

from ev_detectron.labelling.migration.records import cards_of
from ev_detectron.outputs import instances


@pytest.fixture
def cli(cli):
    """With weak detections in every image."""
    return partial(cli, opts=["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0])


@pytest.fixture
def drawn(monkeypatch):
    """The scores of the objects on each panel that has been drawn."""
    panels, draw = [], instances.draw_objects
    monkeypatch.setattr(
        instances,
        "draw_objects",
        lambda photo, objects: panels.append([o.score for o in objects]) or draw(photo, objects),
    )
    return panels


def test_another_cut_draws_the_exported_labels_and_predicts_nothing(
    cli, arguments, tmp_path, labelled, drawn
):
    assert cli(*arguments("first"), "--min-score", 0) is None
    exported = predictions(tmp_path / "first")["annotations"]
    # The last image has no evidence, and so one drawing for both panels.
    assert drawn[-1] == [found["score"] for found in exported if found["image_id"] == 3]
    assert len(drawn) == 5

    assert cli(*arguments("later")) is None
    at_default = contents(tmp_path / "later", hidden=False)
    labelled.clear()
    assert cli(*arguments("later"), "--min-score", 0) is None
    assert contents(tmp_path / "later") == contents(tmp_path / "first")
    assert at_default["pictures/0.png.jpg"] != contents(tmp_path / "later")["pictures/0.png.jpg"]
    assert cli(*arguments("later"), "--export-only") is None
    assert contents(tmp_path / "later", hidden=False) == at_default
    assert labelled == []


@pytest.mark.parametrize("cut", [0.02, 0.4, 1])
def test_cards_tell_of_the_exported_labels(cli, arguments, tmp_path, cut):
    assert cli(*arguments("out"), "--no-pictures") is None
    everything = predictions(tmp_path / "out")
    assert cli(*arguments("out"), "--no-pictures", "--min-score", cut) is None
    names = {category["id"]: category["name"] for category in everything["categories"]}
    for image in everything["images"]:
        found = [a for a in everything["annotations"] if a["image_id"] == image["id"]]
        kept, card = (
            [a for a in found if a["score"] >= cut],
            cards_of(tmp_path / "out")[image["file_name"]],
        )
        assert card["found"] == sorted({names[a["category_id"]] for a in kept})
        wrong, total = sum(1 - a["score"] for a in kept), sum(a["score"] for a in found)
        missed = total - (len(kept) - wrong)
        assert card["expected"] == pytest.approx({"wrong": wrong, "missed": missed}, abs=1e-3)
        suspects = sorted(a["score"] for a in kept if a["score"] < 0.85)[:8]
        assert [label["score"] for label in card["suspects"]] == pytest.approx(suspects, abs=1e-3)
        assert "plain" not in card


def test_a_picture_that_cannot_be_drawn_again_stays_and_is_not_shown(
    cli, arguments, photos, tmp_path, capsys
):
    assert cli(*arguments("out")) is None
    Image.fromarray(np.zeros((64, 96, 3), np.uint8)).save(photos / "0.png")
    (tmp_path / "out/pictures/1.png.jpg").write_text("my own")
    before = contents(tmp_path / "out")
    assert cli(*arguments("out"), "--export-only", "--min-score", 0) is None
    assert "leaves out 2 picture(s)" in capsys.readouterr().err
    after, cards = contents(tmp_path / "out"), cards_of(tmp_path / "out")
    for name, redrawn in (("0.png", False), ("1.png", False), ("2.png", True)):
        assert ("picture" in cards[name]) == redrawn
        assert (after[f"pictures/{name}.jpg"] != before[f"pictures/{name}.jpg"]) == redrawn

"""Stopping, continuing and sharing a run of `predict`."""

import errno
import os
import shutil
import signal
from itertools import count
from pathlib import Path

import pytest
import torch
from output_folders import contents
from support import run_python, torchrun

from ev_detectron.labelling.store import Store

pytestmark = pytest.mark.usefixtures("no_drawing")


def test_a_disk_that_fills_at_any_write_costs_at_most_one_image(
    deeplab, arguments, photos, labelled, tmp_path, monkeypatch
):
    (photos / "2.png").unlink()
    assert deeplab.cli(*arguments("whole")) is None
    replace = Path.replace
    for last in count():
        moves = count()

        def fill_up(draft, target, moves=moves, last=last):
            if next(moves) == last:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target))
            return replace(draft, target)

        labelled.clear()
        monkeypatch.setattr(Path, "replace", fill_up)
        if (error := deeplab.cli(*arguments(f"cut{last}"))) is None:
            break
        assert "No space left" in error
        assert deeplab.cli(*arguments(f"cut{last}")) is None
        assert contents(tmp_path / f"cut{last}") == contents(tmp_path / "whole")
        assert len(labelled) <= 3
    assert last > 10


KILLED = """
import os, signal, sys
from ev_detectron.labelling.store import Store
from ev_detectron_cli import main
commit = Store.commit
Store.commit = lambda self, name, *a, **k: (
    os.kill(os.getpid(), signal.SIGKILL) if name == "1.png" else commit(self, name, *a, **k)
)
main(sys.argv[1:])
"""


def test_a_killed_run_goes_on_in_two_processes_to_the_same_files(
    cli, arguments, photos, tiny_config, tiny_weights, tmp_path, monkeypatch
):
    # The other processes do draw.
    monkeypatch.undo()
    for name in ("3.png", "4.png"):
        shutil.copy(photos / "0.png", photos / name)
    model = ["--yolo", "--config-file", tiny_config, "--opts", "MODEL.WEIGHTS", tiny_weights]
    assert run_python("-c", KILLED, *arguments("cut"), *model).returncode == -signal.SIGKILL
    assert [path.name for path in (tmp_path / "cut/pictures").iterdir()] == ["0.png.jpg"]

    done = torchrun("-m", "ev_detectron", *arguments("cut"), *model)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("1 of 5 images are done already") == 1
    assert "2/2" in done.stderr
    assert cli(*arguments("whole"), "--yolo") is None
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


def test_only_images_whose_evidence_or_file_changed_are_done_again(
    cli, arguments, photos, labelled, tmp_path
):
    assert cli(*arguments("out")) is None
    labelled.clear()
    assert cli(*arguments("out"), "--min-score", 0.5, "--no-pictures") is None
    assert labelled == []

    (tmp_path / "e.csv").write_text("image,tags\n0.png,green box\n1.png,blue box\n")
    shutil.copy(photos / "1.png", photos / "2.png")
    assert cli(*arguments("out")) is None
    assert labelled == ["0.png", "2.png"]
    assert cli(*arguments("fresh")) is None
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


def test_another_model_or_setting_neither_joins_nor_erases_old_results(
    cli, arguments, tiny_weights, tmp_path
):
    weights = shutil.copy(tiny_weights, tmp_path / "moved.pth")
    assert cli(*arguments("out")) is None
    assert cli(*arguments("out"), opts=["MODEL.WEIGHTS", weights]) is None
    before = contents(tmp_path / "out")
    checkpoint = torch.load(weights)
    checkpoint["model"]["roi_heads.box_predictor.cls_score.bias"][0] += 1
    torch.save(checkpoint, weights)
    for opts in (
        ["MODEL.WEIGHTS", weights],
        ["INPUT.MIN_SIZE_TEST", 50],
        ["EVIDENCE.METHOD", "prune"],
    ):
        assert "another model, method or setting" in cli(*arguments("out"), opts=opts)
    assert contents(tmp_path / "out") == before

    assert cli(*arguments("out"), "--overwrite", opts=opts) is None
    assert cli(*arguments("fresh"), opts=opts) is None
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh") != before


@pytest.mark.parametrize(
    "name", ["predictions.json", "report.html", "pictures/1.png.jpg", "yolo/labels/0.txt"]
)
def test_a_file_that_the_user_made_or_mended_is_never_replaced(cli, arguments, tmp_path, name):
    theirs = tmp_path / "theirs" / name
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine")
    assert f"{name} was not written by" in cli(*arguments("theirs"), "--yolo", "--overwrite")
    assert theirs.read_text() == "mine"

    (tmp_path / "out/pictures").mkdir(parents=True)
    (tmp_path / "out/pictures/holiday.jpg").write_text("mine")
    assert cli(*arguments("out"), "--yolo") is None
    (tmp_path / "out" / name).write_text("mended")
    before = contents(tmp_path / "out")
    assert f"{name} has changed since" in cli(*arguments("out"), "--yolo", "--overwrite")
    assert contents(tmp_path / "out") == before
    assert before["pictures/holiday.jpg"] == b"mine"


def test_two_runs_do_not_share_a_folder(cli, arguments, tmp_path):
    with Store(tmp_path / "out").locked():
        assert "Another run is writing" in cli(*arguments("out"))

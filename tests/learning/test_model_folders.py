"""The command, and the folder that it writes."""

import json
import shutil

import pytest
from colours import Collection, seen_on
from safetensors.torch import load_file
from support import REPO, same_state, torchrun

from ev_detectron import InputError, learn, load_config
from ev_detectron.modeling.patches.reader import PatchReader
from ev_detectron_cli import main

RECOLOURED = {"red": "blue box"}


def run(*arguments):
    """The command's error message, if it has one."""
    try:
        main(map(str, arguments))
    except SystemExit as stop:
        return stop.code
    return None


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return Collection(tmp_path_factory.mktemp("collection"), [["red"]] * 12)


@pytest.fixture(scope="module")
def command(collection, start):
    """All but `--output`, from a copy of the weights that a test may delete."""
    weights = shutil.copy(start.MODEL.WEIGHTS, collection.root / "start.pth")
    (config := collection.root / "start.yaml").write_text(start.dump())
    model = ["--config-file", config, "--opts", "MODEL.WEIGHTS", weights]
    return ["learn", collection.photos, *model, "--evidence", collection.tags(RECOLOURED)]


@pytest.fixture(scope="module")
def model(command, collection):
    weights = (collection.root / "start.pth").read_bytes()
    assert run(*command, "--output", collection.root / "model") is None
    assert (collection.root / "start.pth").read_bytes() == weights
    return collection.root / "model"


def test_the_folder_works_after_a_move_and_names_no_path(model, collection, tmp_path):
    moved = shutil.copytree(model, tmp_path / "moved")
    names = sorted(path.name for path in moved.iterdir())
    assert names == ["model.json", "old.safetensors", "weights.safetensors"]
    text = (moved / "model.json").read_text()
    assert str(collection.root.parent) not in text
    record = json.loads(text)["learned_from"]
    assert (record["model"], record["evidence"]) == ("start.pth", ["tags.csv"])
    assert sorted(record["images"]) == list(collection.scenes)
    assert (
        run("predict", collection.photos / "00.png", "--model", moved, "--output", tmp_path / "l")
        is None
    )
    best = json.loads((tmp_path / "l/predictions.json").read_text())["annotations"][0]
    assert best["category_id"] == 90 and "segmentation" in best


def test_other_commands_take_the_folder(model, start, tmp_path):
    data = ["EVIDENCE.DATASETS", json.dumps({"shapes_test": start.EVIDENCE.DATASETS.shapes_test})]
    opts = ["--opts", *data, "DATASETS.TEST", "shapes_test", "OUTPUT_DIR", tmp_path]
    opts += ["DATALOADER.NUM_WORKERS", 0]
    assert run("compare", "--model", model, "--oracle-tags", "--timed-images", 0, *opts) is None
    assert run("train", "--model", model, "--eval-only", *opts) is None
    assert "ev-detectron learn" in run("train", "--model", model, *opts)


def test_a_rerun_changes_nothing_and_another_run_is_refused(model, command, capsys):
    written = (model / "model.json").stat().st_mtime_ns
    assert run(*command, "--output", model) is None
    assert "blue box" in capsys.readouterr().out
    assert "--overwrite" in run(*command, "--output", model, "--seed", 1)
    assert "the model to start from" in run(
        *command[:2], "--model", model, "--output", model, "--overwrite"
    )
    assert (model / "model.json").stat().st_mtime_ns == written


def test_a_file_of_the_users_is_not_replaced(command, tmp_path):
    (tmp_path / "weights.safetensors").write_text("mine")
    assert "was not written by" in run(*command, "--output", tmp_path, "--overwrite")
    assert (tmp_path / "weights.safetensors").read_text() == "mine"


def test_a_stopped_run_goes_on_to_the_same_model(collection, start, tmp_path, monkeypatch):
    monkeypatch.setenv("EV_DETECTRON_CACHE", str(tmp_path / "cache"))
    options = {"model": start, "evidence": collection.tags(RECOLOURED)}
    reads, read = [], PatchReader._patches
    monkeypatch.setattr(PatchReader, "_patches", lambda *both: reads.append(1) or read(*both))

    def stop(stage, done, total):
        if stage == "Looking at the images" and done == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        learn(collection.photos, tmp_path / "m", on_progress=stop, **options)
    assert len(reads) == 6 and not (tmp_path / "m").exists()
    learn(collection.photos, tmp_path / "m", **options)
    in_two_runs = len(reads)
    monkeypatch.setenv("EV_DETECTRON_CACHE", str(tmp_path / "empty"))
    learn(collection.photos, tmp_path / "whole", **options)
    assert len(reads) == 2 * in_two_runs
    assert same_state(
        *(load_file(tmp_path / name / "weights.safetensors") for name in ("m", "whole"))
    )


def test_two_processes_share_the_work(command, tmp_path, monkeypatch):
    (tmp_path / "quick.py").write_text("import colours, support\ncolours.make_learning_quick()\n")
    monkeypatch.setenv("PYTHONPATH", f"{REPO}:{REPO / 'tests'}")
    monkeypatch.setenv("EV_DETECTRON_CACHE", str(tmp_path / "cache"))
    options = ["--import", tmp_path / "quick.py", "--output", tmp_path / "m"]
    done = torchrun("-m", "ev_detectron", *command, *options)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count("Wrote ") == 1
    assert seen_on(tmp_path / "m", ["red"])[0] == {"red": "blue box"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.json").write_text("{"), r"model\.json is damaged"),
        (lambda folder: (folder / "old.safetensors").unlink(), r"old\.safetensors is missing"),
        (lambda folder: (folder / "model.json").unlink(), "holds no model"),
        (
            lambda folder: (folder / "model.json").write_text(
                '{"generator": "ev_detectron", "format_version": 2}'
            ),
            "format version 2",
        ),
    ],
    ids=["cut", "no weights", "unfinished", "newer"],
)
def test_a_damaged_folder_is_named(model, tmp_path, damage, message):
    damage(folder := shutil.copytree(model, tmp_path / "copy"))
    with pytest.raises(InputError, match=message):
        load_config(model=folder)

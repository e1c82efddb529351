"""Folders that release 0.1.0 wrote export again, with no prediction."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
from detectron2.config import get_cfg
from detectron2.projects.deeplab import add_deeplab_config
from output_folders import contents, predictions
from PIL import Image

from ev_detectron.labelling import setups
from ev_detectron.labelling.migration.records import cards_of, released_tables
from ev_detectron.labelling.store import SUMMARY, digest, file_digest
from ev_detectron_cli import main

DEFAULTS = released_tables()["defaults"]
RELEASED = Path(os.getenv("DETECTRON2_DATASETS", "datasets")).parent / "released/0.1.0"


def write_record(folder, name, files, content, **fields):
    record = {"format_version": 1, "name": name, **fields}
    record["files"] = {file: file_digest(folder / file) for file in files}
    path = folder / ".ev_detectron" / f"{digest(name)[:32]}.jsonl"
    path.write_text(f"{json.dumps(record)}\n{json.dumps(content)}\n")


@pytest.fixture
def old(cli, predictor, photos, labelled, tmp_path):
    """The folder of `predict --tags 'red box' --min-score 0.3 --yolo` in 0.1.0, on a GPU."""
    folder, model = tmp_path / "old", predictor()
    assert (
        cli("predict", photos, "--output", folder, "--tags", "red box", "--min-score", 0.3) is None
    )
    add_deeplab_config(cfg := get_cfg())
    stock = setups.settings_of(cfg)
    now, defaults = setups.Setup.of(model), setups.default_settings()
    settings = {
        key: DEFAULTS.get(key, value) if value == defaults.get(key) else value
        for key, value in setups.settings_of(model.cfg).items()
        if key in DEFAULTS or key in stock or key not in defaults
    }
    settings |= {"EVIDENCE.METHOD": now.method, "EVIDENCE.PRECISION": "bfloat16"}
    if setups.PRECISION in now.chosen:
        settings[setups.PRECISION] = now.settings[setups.PRECISION]
    classes = now.class_names, now.category_ids
    setup = digest([settings, now.weights, classes, model.model.provenance, "cuda"])

    yolo = ["yolo/data.yaml"]
    (folder / "yolo/images").mkdir(parents=True)
    (folder / yolo[0]).write_text("train: images\nval: images\n")
    for path in list((folder / ".ev_detectron").glob("*.jsonl")):
        record, content = map(json.loads, path.read_text().splitlines())
        path.unlink()
        if (name := record["name"])[0] != "/":
            stat = (photos / name).stat()
            key = digest([(stat.st_size, stat.st_mtime_ns), {"tags": ["red box"]}])
            del content["review"]["evidence"], content["review"]["skipped"]
            for later in ("plain", "drawn", "calibrated"):
                content["review"].pop(later, None)
            write_record(folder, name, record["files"], content, setup=setup, key=key)
            yolo.append(f"yolo/images/{name}")
            (folder / yolo[-1]).symlink_to(photos / name)
    write_record(folder, SUMMARY, ["predictions.json", "report.html", *yolo], None)
    labelled.clear()
    return folder


def test_links_become_copies_and_no_photo_is_touched(cli, old, photos, labelled):
    originals, before, cards = contents(photos), predictions(old), cards_of(old)
    command = ["predict", photos / "1.png", "--output", old, "--tags", "red box"]
    assert "another model, method or setting" in cli(*command, opts=["INPUT.MIN_SIZE_TEST", 50])
    for _ in range(2):
        assert cli(*command) is None
    assert not any(path.is_symlink() for path in old.rglob("*"))
    assert contents(old / "yolo/images") == contents(photos) == originals
    labels = b"".join(contents(old / "yolo/labels").values())
    assert len(labels.splitlines()) == len(before["annotations"])
    for name, card in cards_of(old).items():
        assert all(card[key] == cards[name][key] for key in ("evidence", "readings", "picture"))
    assert labelled == []


def test_a_turned_photo_is_noticed_and_a_dangling_link_loses_no_label(cli, old, photos, capsys):
    command = ["predict", photos, "--output", old, "--tags", "red box", "--min-score", 0.3]
    before, content = predictions(old), (photos / "0.png").read_bytes()
    Image.open(photos / "0.png").rotate(180).save(photos / "0.png")
    assert "0.png or its evidence has changed" in cli(*command)
    assert "1 of 3" in cli(*command, "--export-only")
    assert "0.png has changed since it was labelled" in capsys.readouterr().err
    assert not (old / "yolo/labels/0.txt").exists()
    (photos / "0.png").unlink()
    assert "1 of 3" in cli(*command)
    assert "left out of yolo/" in capsys.readouterr().err
    assert predictions(old) == before
    (photos / "0.png").write_bytes(content)
    assert cli(*command) is None
    assert contents(old / "yolo/images") == contents(photos)


@pytest.mark.skipif(not RELEASED.is_dir(), reason="needs released/ beside DETECTRON2_DATASETS")
@pytest.mark.real_data
def test_the_released_folder_exports_again(tmp_path, labelled, monkeypatch):
    for name, content in contents(RELEASED).items():
        if not name.startswith("model/"):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    # One photo has the time that its record expects, and the other counts as copied.
    noon = datetime(2026, 12, 31, 12, tzinfo=UTC).timestamp()
    os.utime("photos/000000000139.jpg", (noon, noon))
    labels = tmp_path / "labels"
    before, cards = contents(labels), cards_of(labels)

    def predict(*flags):
        try:
            main(["predict", "photos", "--output", "labels", *flags])
        except SystemExit as stop:
            return stop.code
        return None

    evidence = ["--evidence", "captions.csv"]
    assert "Give --evidence as before" in predict()
    assert "EVIDENCE.METHOD was posterior" in predict(*evidence, "--method", "prune")
    assert contents(labels) == before

    assert predict(*evidence, "--min-score", "0.7", "--polygons", "--yolo") is None
    scores = [found["score"] for found in json.loads(before["predictions.json"])["annotations"]]
    kept = [found["score"] for found in predictions(labels)["annotations"]]
    assert kept == [score for score in scores if score >= 0.7]
    assert contents(labels / "yolo/images") == contents(tmp_path / "photos")
    assert predict(*evidence) is None
    for name in ("predictions.json", "pictures/000000000139.jpg", "pictures/000000415990.jpg"):
        assert (labels / name).read_bytes() == before[name]
    assert all(cards[name].items() <= card.items() for name, card in cards_of(labels).items())

    assert "EVIDENCE.MASKS was model" in predict(*evidence, "--masks", "sam2")
    assert predict(*evidence, "--masks", "model", "--min-score", "0.95") is None
    assert all("picture" in card for card in cards_of(labels).values())
    assert (labels / name).read_bytes() != before[name]
    assert labelled == []

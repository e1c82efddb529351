"""The simulated user, on a model whose mistakes are known."""

import json
import runpy
import sys

import numpy as np
import pytest
from rectangles import SCENE, Folder, centre, pixels_of
from support import REPO

from ev_detectron.conditioning.objects.chooser import load_chooser
from ev_detectron.evaluation.metrics.instance_scores import InstanceScores
from ev_detectron.evaluation.true_objects import TrueObject, errors
from ev_detectron.outputs.coco_results import encode_mask

IMAGE = {"height": 90, "width": 120}


def annotation(number, category, box, image=0, crowd=False):
    fields = {"id": number + 1, "image_id": image, "category_id": category, "iscrowd": int(crowd)}
    return {
        **fields,
        "bbox": box,
        "area": box[2] * box[3],
        "segmentation": encode_mask(pixels_of(box)),
    }


def test_errors_are_those_that_coco_counts():
    rng = np.random.default_rng(0)

    def some(count, **fields):
        boxes = np.c_[rng.integers(0, 3, (count, 2)) * 6, rng.integers(20, 30, (count, 2))].tolist()
        return [annotation(n, int(rng.integers(2)), b, **fields) for n, b in enumerate(boxes)]

    for _ in range(20):
        truth, labels = some(4), some(5)
        truth[0]["iscrowd"] = int(rng.random() < 0.3)
        results = [{**found, "score": 1 - found["id"] / 100} for found in labels]
        data = {"info": {}, "images": [{"id": 0, **IMAGE}], "annotations": truth}
        data["categories"] = [{"id": 0}, {"id": 1}]
        found = errors(
            [(label["category_id"], label["segmentation"]) for label in labels],
            [TrueObject(t["category_id"], t["segmentation"], [], t["iscrowd"]) for t in truth],
        )
        expected = InstanceScores(data, results, "segm").wrong_and_missed(0.7)
        assert list(map(len, found)) == [counts.item() for counts in expected]


@pytest.fixture
def labelled(tmp_path):
    """In truth, the green rectangle is blue. So two are missed, and one is wrong and missed."""
    folder, classes = Folder(tmp_path), {"red": 1, "faint red": 1, "green": 3, "unseen blue": 3}
    objects = [(classes[name], SCENE[name][2], image) for image in range(3) for name in SCENE]
    data = {
        "images": [{"id": n, "file_name": f"{x}.png", **IMAGE} for n, x in enumerate("abc")],
        "categories": [{"id": n, "name": x} for n, x in enumerate(["red", "green", "blue"], 1)],
        "annotations": [annotation(n, *fields) for n, fields in enumerate(objects)],
    }
    (tmp_path / "truth.json").write_text(json.dumps(data))
    paths = {"IMAGES": str(folder.photos), "INSTANCES": str(tmp_path / "truth.json")}
    name = tmp_path.name
    return folder, [
        f"EVIDENCE.DATASETS.{name}",
        paths,
        "DATASETS.TEST",
        name,
        "DATASETS.TRAIN",
        name,
    ]


def test_one_click_mends_a_wrong_class_where_the_baseline_needs_two_actions(labelled):
    folder, opts = labelled
    assert folder.cli("compare", "--actions", 4, "--resamples", 5, opts=opts) is None
    (path,) = folder.output_dir.glob("*.json")
    user = json.loads(path.read_text())["simulated_user"]
    left = {tool: [value for value, *_ in errors] for tool, errors in user["errors"].items()}
    assert left == {"evidence": [4, 2, 1, 0, 0], "baseline": [4, 3, 2, 1, 0]}
    assert user["missed"] == 9
    assert user["table"]["% of missed objects that one box gets right"]["evidence"][0] == 100
    assert "A simulated user" in path.with_suffix(".md").read_text()
    assert path.with_name(f"{path.stem}_actions.png").exists()


def test_a_model_without_masks_is_refused(labelled):
    folder, opts = labelled
    message = folder.cli("compare", "--actions", 1, opts=[*opts, "MODEL.MASK_ON", False])
    assert "needs a model with masks" in message


def test_the_tool_trains_a_chooser_that_loads(labelled, monkeypatch):
    folder, opts = labelled
    flags = ["--config-file", folder.config, "--output", folder.root, "--epochs", 5]
    arguments = ["train_chooser.py", *flags, "MODEL.WEIGHTS", folder.weights, *opts]
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    runpy.run_path(str(REPO / "tools/train_chooser.py"), run_name="__main__")
    assert load_chooser(str(folder.root / "mask-chooser.safetensors")).mean.any()


def test_a_test_sets_own_clicks_are_used_and_checked_first(labelled):
    folder, opts = labelled
    opts[1]["EVIDENCE"] = str(path := folder.root / "clicks.jsonl")
    clicks = [{"class": "blue", "points": [centre(name)]} for name in ("green", "unseen blue")]
    path.write_text(
        "\n".join(json.dumps({"file_name": f"{x}.png", "objects": clicks}) for x in "abc")
    )
    flags = ["--resamples", 5, "--oracle-tags", "--missing-tags", 1]
    assert folder.cli("compare", *flags, opts=opts) is None
    (saved,) = folder.output_dir.glob("*.json")
    comparison = json.loads(saved.read_text())
    plain, _, conditioned = (row["AP"] for row in comparison["rows"][:3])
    assert "clicks" in comparison["data"] and plain < 51 and conditioned > 99

    path.write_text(json.dumps({"file_name": "c.png", "objects": [{"points": [[5, 90]]}]}))
    assert "c.png: objects[0]: the point (5, 90) is outside" in folder.cli("compare", opts=opts)

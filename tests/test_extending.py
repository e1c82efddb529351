"""The example of docs/extending.md, run as a project outside this repository."""

import json
import re
import shlex
import shutil

import torch
from support import CLASS_NAMES, REPO, run_python


def test_the_documented_head_trains_and_conditions(
    tiny_config, tiny_weights, image_folder, tmp_path
):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (REPO / "docs/extending.md").read_text(), re.S)
    code, row, config, train, predict = (text for _, text in blocks[:5])
    (tmp_path / "scene_head.py").write_text(code)
    base = f"_BASE_: {tiny_config}\nMODEL: {{WEIGHTS: {tiny_weights}}}"
    (tmp_path / "scene.yaml").write_text(re.sub(r"_BASE_: .*", base, config))
    (tmp_path / "images").mkdir()
    for name, source in (("kitchen", "train_1"), ("street", "train_2"), ("unknown", "train_4")):
        shutil.copy(image_folder / f"{source}.png", tmp_path / f"images/{name}.jpg")

    def run(command, *, first, second):
        rows = [
            row.replace("indoor", first),
            row.replace("kitchen", "street").replace("indoor", second),
        ]
        (tmp_path / "scenes.jsonl").write_text("".join(rows))
        done = run_python("-m", "ev_detectron", *shlex.split(command)[1:], cwd=tmp_path)
        assert done.returncode == 0, done.stderr

    def predictions(**scenes):
        run(predict, **scenes)
        return json.loads((tmp_path / "labels/predictions.json").read_text())

    run(train, first="indoor", second="outdoor")
    losses = [json.loads(line)["loss_scene"] for line in (tmp_path / "output/metrics.json").open()]
    assert losses[-1] < losses[0]
    assert (
        "evidence_heads.scene.classifier.weight"
        in torch.load(tmp_path / "output/model_final.pth")["model"]
    )

    true, false = (
        predictions(first="indoor", second="outdoor"),
        predictions(first="outdoor", second="outdoor"),
    )
    assert [image["conditioning"] for image in true["images"]] == ["conditioned"] * 2 + [
        "no_evidence"
    ]
    assert [category["name"] for category in true["categories"]] == CLASS_NAMES
    changed = {
        a["image_id"]
        for a in true["annotations"]
        if a["score"] not in [b["score"] for b in false["annotations"]]
    }
    assert changed == {1}


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (REPO / "docs" / page).read_text(), re.S)


def test_the_documented_domain_and_function_train(dense, tmp_path):
    (tmp_path / "nearness.py").write_text(python_blocks("extending.md")[-1])
    opts = ["MODEL.DENSE.DOMAINS", ["depth", "nearness"], "CONSISTENCY.ENERGY.PATHS", []]
    opts += ["CONSISTENCY.TERMS", [["depth", "nearness"], ["nearness", "depth"]]]
    opts += ["CONSISTENCY.FUNCTIONS.BY_PAIR.nearness_to_depth", "invert", "OUTPUT_DIR", "output"]
    command = ["train", "--import", "nearness", "--config-file", dense.config, *opts]
    done = run_python("-m", "ev_detectron", *command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    lines = (tmp_path / "output/metrics.json").read_text().splitlines()
    logged = {name: value for line in lines for name, value in json.loads(line).items()}
    assert logged["loss_perceptual_nearness_to_depth"] > 0
    assert 0 < logged["measures/nearness L1"] < 1
    assert not (tmp_path / "output/functions").exists()


def test_the_documented_loss_gives_a_gradient():
    (code,), names = python_blocks("consistency.md"), {}
    exec(code, names)
    assert len(names["losses"]) == 3
    assert names["predicted"].grad.abs().min() > 0

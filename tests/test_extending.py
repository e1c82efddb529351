"""The examples of docs/extending.md, run as a project outside this repository."""

import json
import re
import shlex
import shutil

import pytest
import torch
import yaml
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import BitMasks, ImageList, Instances
from support import CLASS_NAMES, REPO, TinyModel, run_python
from torch.nn import functional as F

from ev_detectron import (
    CONDITIONING_REGISTRY,
    BeliefSet,
    DomainModel,
    EvidenceModel,
    Stage,
    with_evidence,
)
from ev_detectron.modeling import DenseHeads, EvidenceHeads
from ev_detectron.modeling.domain_model import on_grid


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


@pytest.fixture
def documented(monkeypatch):
    """The names of the documented method and architecture, registered for one test."""
    for registry in (CONDITIONING_REGISTRY, META_ARCH_REGISTRY):
        monkeypatch.setattr(registry, "_obj_map", dict(registry))
    names = {}
    for code in python_blocks("extending.md")[1:3]:
        exec(code, names)
    return names


def configured(architecture, dataset, tiny_config, folder):
    datasets = yaml.safe_load(tiny_config.read_text())["EVIDENCE"]["DATASETS"]
    config = {
        "MODEL": {"META_ARCHITECTURE": architecture, "SEM_SEG_HEAD": {"NUM_CLASSES": 4}},
        "INPUT": {"FORMAT": "RGB", "MIN_SIZE_TEST": 96},
        "DATALOADER": {"NUM_WORKERS": 0},
        "DATASETS": {"TEST": [dataset]},
        "EVIDENCE": {"DATASETS": datasets},
    }
    (folder / "model.yaml").write_text(yaml.safe_dump(config))
    return TinyModel(folder / "model.yaml", folder / "model.pth", folder / "out")


def predicted(model, photo, *flags):
    folder = model.output_dir / "labels"
    assert model.cli("predict", photo, *flags, "--overwrite", "--output", folder) is None
    return json.loads((folder / "predictions.json").read_text())


def compared(model):
    assert model.cli("compare", "--oracle-tags", "--resamples", 5, "--timed-images", 0) is None
    (path,) = model.output_dir.glob("compare_*.json")
    rows = json.loads(path.read_text())["rows"]
    return [row for row in rows if not row["method"].startswith("control")]


def test_the_documented_architecture_and_method_work(
    documented, tiny_config, image_folder, tmp_path
):
    model = configured("SmallSegmentor", "pixels_test", tiny_config, tmp_path)
    network = documented["SmallSegmentor"](model.cfg()).requires_grad_(False)
    for parameter in network.parameters():
        parameter.zero_()
    # Each bright colour channel is a class.
    network.trunk[0].weight[:3, :, 2, 2] = torch.eye(3)
    network.classifier.weight[1:, :3, 0, 0] = 3 * torch.eye(3)
    network.classifier.bias[0] = 1.5
    torch.save(network.state_dict(), model.weights)

    assert min(row["mIoU"] for row in compared(model)) > 70
    # The last image is empty, so any class in it comes from the evidence.
    empty = image_folder / "test_4.png"
    assert predicted(model, empty)["annotations"] == []
    (found,) = predicted(model, empty, "--tags", "red box", "--method", "boost")["annotations"]
    assert found["category_id"] == 1

    inputs = {"image": torch.zeros(3, 16, 16)}
    inputs["image"][1, :8, :8] = 100
    for method in ("boost", "posterior", "weights", "latent"):
        conditioned = with_evidence(network, ["background", *CLASS_NAMES], method=method)
        plain, tagged = conditioned([inputs, {**inputs, "tags": ["green box"]}])
        before, after = (output["sem_seg"].softmax(dim=0)[2].mean() for output in (plain, tagged))
        assert after > before


def test_training_says_that_an_architecture_needs_a_forward(documented, tiny_config, tmp_path):
    model = configured("SmallSegmentor", "pixels_test", tiny_config, tmp_path)
    assert "needs a `forward" in model.cli("train", opts=["DATASETS.TRAIN", ["pixels_train"]])


class ConsistentSegmentor(DomainModel):
    task = own_domain = "sem_seg"

    def __init__(self, cfg):
        super().__init__()
        self.classifier, self.dense_heads = torch.nn.Conv2d(3, 4, 1), DenseHeads()
        self.init_evidence(4)
        self.configure_training(cfg)

    def stages(self):
        def batch(inputs):
            return ImageList.from_tensors([record["image"] / 255 for record in inputs])

        layer = self.classifier
        return [
            Stage(["inputs"], "images", batch),
            Stage(["images"], "logits", lambda images: layer(images.tensor), [layer]),
            *self.domain_stages(),
            on_grid("sem_seg", "logits"),
            Stage(["logits"], "outputs", lambda logits: [{"sem_seg": logits[0]}]),
        ]

    def losses(self, values):
        labels = torch.stack([record["sem_seg"] for record in values["inputs"]])
        return {"loss_sem_seg": F.cross_entropy(values["logits"], labels)}


def test_a_domain_model_as_documented_returns_its_terms(tiny_config, tmp_path):
    model = configured("ConsistentSegmentor", "pixels_test", tiny_config, tmp_path)
    network = ConsistentSegmentor(model.cfg("CONSISTENCY.TERMS", [["sem_seg", "edges"]]))
    labels = torch.zeros(32, 32, dtype=torch.long)
    labels[:16] = 2
    losses = network([{"image": 100.0 * labels.expand(3, -1, -1), "sem_seg": labels}])
    losses["loss_perceptual_sem_seg_to_edges"].backward()
    assert network.classifier.weight.grad.any()


class BrightChannels(EvidenceModel):
    """A detector with no early outputs, which uses their names for tensors of its own."""

    def __init__(self, cfg):
        super().__init__()
        self.threshold = torch.nn.Parameter(torch.tensor(150.0))
        self.init_evidence(3, EvidenceHeads({}))
        self.belief_sets = [BeliefSet("scores", {0: 0, 1: 1, 2: 2}, sigmoid=True)]

    def stages(self):
        return [
            Stage(["inputs"], "detections", self.find_masks),
            Stage(["detections"], "boxes", lambda masks: BitMasks(masks).get_bounding_boxes()),
            Stage(["detections"], "scores", lambda masks: 9 * masks.flatten(1).any(1).diag() - 7.0),
            Stage(["detections", "boxes", "scores"], "outputs", self.instances),
        ]

    def find_masks(self, inputs):
        (record,) = inputs
        size = record["height"], record["width"]
        return F.interpolate(record["image"][None].float(), size)[0] > self.threshold

    def instances(self, masks, boxes, logits):
        fields = {"scores": logits.diag().sigmoid(), "pred_classes": torch.arange(3)}
        found = Instances(masks.shape[1:], pred_masks=masks, pred_boxes=boxes, **fields)
        return [{"instances": found[found.scores > 0.05]}]


def test_a_detector_needs_only_outputs(documented, tiny_config, image_folder, tmp_path):
    META_ARCH_REGISTRY.register(BrightChannels)
    model = configured("BrightChannels", "shapes_test", tiny_config, tmp_path)
    torch.save(BrightChannels(None).state_dict(), model.weights)
    rows = compared(model)
    assert {row["task"] for row in rows} == {"bbox", "segm"}
    assert min(row["AP"] for row in rows) > 50

    truth = json.loads((tiny_config.parent / "instances_test.json").read_text())["annotations"]
    expected = [annotation["bbox"] for annotation in truth if annotation["image_id"] == 1]
    for flags in (["--no-pictures"], []):
        written = predicted(
            model, image_folder / "test_1.png", "--tags", ",".join(CLASS_NAMES), *flags
        )
        assert written["images"][0]["conditioning"] == "conditioned"
        boxes = [annotation["bbox"] for annotation in written["annotations"]]
        torch.testing.assert_close(
            sorted(boxes), sorted(expected), atol=1, rtol=0, check_dtype=False
        )


def test_the_documented_refiner_gives_each_box_its_ellipse(
    tiny_config, tiny_weights, image_folder, tmp_path
):
    code = next(block for block in python_blocks("extending.md") if "MaskRefiner" in block)
    (tmp_path / "ellipses.py").write_text(code)
    command = ["predict", image_folder / "test_1.png", "--output", "labels", "--import", "ellipses"]
    command += [
        "--masks",
        "ellipses",
        "--config-file",
        tiny_config,
        "--opts",
        "MODEL.WEIGHTS",
        tiny_weights,
    ]
    done = run_python("-m", "ev_detectron", *command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    annotations = json.loads((tmp_path / "labels/predictions.json").read_text())["annotations"]
    best = max(annotations, key=lambda annotation: annotation["score"])
    assert best["area"] / (best["bbox"][2] * best["bbox"][3]) == pytest.approx(0.785, abs=0.12)

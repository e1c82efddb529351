"""The commands, on configs and checkpoints that know nothing of ev_detectron."""

import json
import sys

import pytest
import torch
import yaml
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from stock_models import CONFIGS, SMALL, as_opts, stock_config, stock_model, zoo_config
from support import TinyModel, run_python

from ev_detectron import EvidencePredictor, InputError, load_config
from ev_detectron.loading.stock_configs import find_in_zoo, zoo_names
from ev_detectron_cli import main

OWN_MODEL = """
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN

def add_own_config(cfg):
    cfg.OWN_KEY = 0

@META_ARCH_REGISTRY.register()
class OwnRCNN(GeneralizedRCNN):
    def forward(self, batched_inputs):
        return self.inference(batched_inputs)
"""


def saved(kind, folder):
    torch.save({"model": stock_model(kind).state_dict()}, folder / "stock.pth")
    return folder / "stock.pth"


def on_shapes(kind, tiny_config):
    name = "pixels_test" if kind == "deeplab" else "shapes_test"
    files = yaml.safe_load(tiny_config.read_text())["EVIDENCE"]["DATASETS"][name]
    sets = ["DATASETS.TRAIN", [], "DATASETS.TEST", [name], f"EVIDENCE.DATASETS.{name}", files]
    return [*sets, "INPUT.MIN_SIZE_TEST", 64, "DATALOADER.NUM_WORKERS", 0]


@pytest.mark.parametrize("kind", CONFIGS)
def test_every_command_takes_a_stock_config(kind, tiny_config, image_folder, tmp_path):
    classes = ["MODEL.SEM_SEG_HEAD.NUM_CLASSES", 4]
    # A training crop must not fix DeepLab's image size.
    cfg = stock_config(kind, *classes, "INPUT.CROP.ENABLED", True, "INPUT.CROP.TYPE", "absolute")
    (tmp_path / "stock.yaml").write_text(cfg.dump())
    torch.save({"model": stock_model(kind, *classes).state_dict()}, tmp_path / "stock.pth")
    stock = TinyModel(tmp_path / "stock.yaml", tmp_path / "stock.pth", tmp_path / "out")
    opts = on_shapes(kind, tiny_config)

    assert stock.cli("train", "--eval-only", opts=opts) is None
    results = json.loads((tmp_path / "out/inference/results.json").read_text())
    assert (results["method"], results["evidence"]["conditioned"]) == ("posterior", 4)

    assert (
        stock.cli("compare", "--oracle-tags", "--resamples", 5, "--timed-images", 0, opts=opts)
        is None
    )
    (comparison,) = (tmp_path / "out").glob("compare_*.json")
    assert "posterior" in {row["method"] for row in json.loads(comparison.read_text())["rows"]}

    arguments = [
        image_folder / "test_1.png",
        "--caption",
        "two red boxes",
        "--output",
        tmp_path / "p",
    ]
    assert stock.cli("predict", *arguments, opts=opts) is None
    predictions = json.loads((tmp_path / "p/predictions.json").read_text())
    (reading,) = predictions["images"][0]["readings"]
    assert (reading["words"], reading["class"], reading["count"]) == ("two red boxes", "red box", 2)
    assert predictions["annotations"]
    assert "pass --eval-only" in stock.cli("train", opts=opts)


def test_a_model_zoo_name_brings_its_config_weights_and_class_names(
    image_folder, tmp_path, capsys, monkeypatch
):
    for module in ("pkg_resources", "detectron2.model_zoo"):
        monkeypatch.setitem(sys.modules, module, None)
    name = CONFIGS["retinanet"]
    cfg = load_config(model=name.removesuffix(".yaml"))
    assert cfg.MODEL.WEIGHTS.endswith("/retinanet_R_50_FPN_1x/190397773/model_final_bfca0b.pkl")
    assert cfg.MODEL.ANCHOR_GENERATOR == zoo_config(name).MODEL.ANCHOR_GENERATOR

    coco = ["MODEL.RETINANET.NUM_CLASSES", 80]
    torch.save({"model": stock_model("retinanet", *coco).state_dict()}, tmp_path / "w.pth")
    opts = [*as_opts(SMALL), *coco, "MODEL.WEIGHTS", tmp_path / "w.pth", "INPUT.MIN_SIZE_TEST", 64]
    arguments = [image_folder / "test_1.png", "--tags", "sofa", "--output", tmp_path / "p"]
    main(map(str, ["predict", *arguments, "--model", name, "--opts", *opts]))
    assert 'read "sofa" as couch' in capsys.readouterr().out


def test_the_zoo_weights_are_those_that_detectron2_names():
    pytest.importorskip("pkg_resources")
    from detectron2.model_zoo.model_zoo import _ModelZooUrls

    assert all(find_in_zoo(name)[1] == _ModelZooUrls.query(name) for name in zoo_names())


def test_every_yaml_of_the_zoo_loads():
    assert len({load_config(name).MODEL.META_ARCHITECTURE for name in zoo_names()}) >= 5
    with pytest.raises(InputError, match="Did you mean 'COCO-Detection/retinanet_R_50_FPN_1x"):
        load_config(model="COCO-Detection/retinanet_R_50_1x")


def test_the_predictor_stands_in_for_the_default_one(image_folder, tmp_path):
    cfg = stock_config(
        "fpn", "MODEL.WEIGHTS", str(saved("fpn", tmp_path)), "INPUT.MIN_SIZE_TEST", 64
    )
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = ("unregistered",)
    cfg.freeze()
    image = read_image(str(image_folder / "test_1.png"), "BGR")
    ours, theirs = (make(cfg)(image)["instances"] for make in (EvidencePredictor, DefaultPredictor))
    assert len(ours) > 0
    torch.testing.assert_close(ours.scores, theirs.scores, atol=1e-4, rtol=0)


def test_a_project_with_its_own_architecture_and_keys_is_imported(tiny_config, tmp_path):
    (tmp_path / "own.py").write_text(OWN_MODEL)
    cfg = stock_config("fpn", "MODEL.META_ARCHITECTURE", "OwnRCNN")
    (tmp_path / "own.yaml").write_text(f"OWN_KEY: 1\n{cfg.dump()}")
    opts = [*on_shapes("fpn", tiny_config), "MODEL.WEIGHTS", saved("fpn", tmp_path)]
    command = ["compare", "--import", "own.py", "--config-file", "own.yaml", "--resamples", 5]
    done = run_python("-m", "ev_detectron", *command, "--opts", *opts, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "| posterior" in done.stdout
    assert "mask AP" in done.stdout

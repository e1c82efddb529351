"""The commands, on Hugging Face models and on LazyConfig files."""

import json

import pytest
import torch
import yaml
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from detectron2.modeling import META_ARCH_REGISTRY
from library_models import NAMES, saved_model, torchvision_model
from PIL import Image
from rectangles import centre, painted

from ev_detectron import EvidencePredictor, InputError, load_config
from ev_detectron.labelling.store import SETUP, Store
from ev_detectron.review.folder.session import open_session
from ev_detectron_cli import main

COCO = {category["id"]: category["name"] for category in COCO_CATEGORIES if category["isthing"]}
LAZY = """
from pathlib import Path

from detectron2.config import LazyCall as L
from detectron2.data import DatasetMapper, transforms as T
from library_models import torchvision_model

Path(__file__).with_name("has_run").touch()
model = L(torchvision_model)(kind="mask_rcnn", labels=9)
resize = L(T.ResizeShortestEdge)(short_edge_length=64, max_size=96)
dataloader = {"test": {"mapper": L(DatasetMapper)(augmentations=[resize], image_format="RGB")}}
train = {"init_checkpoint": "", "device": "cuda"}
"""


def command(*arguments):
    """Returns its error message, if it had one."""
    try:
        main(map(str, arguments))
    except SystemExit as stop:
        return stop.code
    return None


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(painted()).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Puts a model into a Hugging Face cache, as a download of that commit would."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def publish(kind, names=NAMES, commit="a" * 40):
        saved_model(kind, tmp_path / f"hub/models--someone--{kind}/snapshots/{commit}", names)
        return f"hf://someone/{kind}@{commit}"

    return publish


def data_opts(tiny_config, name, folder):
    files = yaml.safe_load(tiny_config.read_text())["EVIDENCE"]["DATASETS"][name]
    sets = ["DATASETS.TEST", [name], f"EVIDENCE.DATASETS.{name}", files]
    return ["--opts", *sets, "DATALOADER.NUM_WORKERS", 0, "OUTPUT_DIR", folder]


@pytest.mark.parametrize("kind", ["detr", "mask2former", "segformer"])
def test_a_hub_model_labels_and_is_reviewed_and_scored(kind, hub, photo, tiny_config, tmp_path):
    is_dense = kind == "segformer"
    model = ["--model", hub(kind, ["background"] * is_dense + NAMES)]
    labels, clicks = tmp_path / "labels", ["--opts", "EVIDENCE.OBJECTS.REFINER", "bright"]
    predict = ["predict", photo, "--tags", "red box", "--output", labels, *model, *clicks]
    assert command(*predict) is None
    with open_session(labels) as session:
        click = {"class": "blue box", "points": [centre("unseen blue")]}
        session.correct("a.png", session.state("a.png").revision, lambda _: {"objects": [click]})
    assert command(*predict) is None
    if not is_dense:
        written = json.loads((labels / "predictions.json").read_text())
        assert [(c["id"], c["name"]) for c in written["categories"]] == [*enumerate(NAMES, 1)]
        assert [a["category_id"] for a in written["annotations"] if a["score"] == 1] == [3]

    opts = data_opts(tiny_config, "pixels_test" if is_dense else "shapes_test", tmp_path / "out")
    assert (
        command("compare", "--oracle-tags", "--resamples", 5, "--timed-images", 0, *model, *opts)
        is None
    )
    (comparison,) = (tmp_path / "out").glob("compare_*.json")
    assert "posterior" in {row["method"] for row in json.loads(comparison.read_text())["rows"]}
    assert command("train", "--eval-only", *model, *opts) is None
    assert "cannot be trained" in command("train", *model, *opts)
    assert "needs no export" in command("export", "--output", tmp_path / "a.safetensors", *model)


def test_a_tuned_config_loads_the_same_hub_model(hub, tiny_config, tmp_path):
    opts = [*data_opts(tiny_config, "shapes_tune", tmp_path), "DATASETS.TEST", []]
    search = ["--search", "EVIDENCE.POSTERIOR.MENTION", 0.8, "--dataset", "shapes_tune"]
    assert command("tune", *search, "--model", hub("yolos"), *opts) is None
    predictor = EvidencePredictor(load_config(tmp_path / "tuned.yaml"))
    assert (predictor.class_names, predictor.cfg.EVIDENCE.POSTERIOR.MENTION) == (NAMES, 0.8)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([COCO.get(i, "hat" if i else "N/A") for i in range(91)], COCO),
        ([name.replace("couch", "sofa") for name in COCO.values()], COCO),
        (["N/A", "cat", "N/A", "dog"], {1: "cat", 3: "dog"}),
    ],
)
def test_only_real_classes_get_category_ids(labels, expected, tmp_path):
    predictor = EvidencePredictor.from_model(str(saved_model("yolos", tmp_path, labels)))
    assert (
        dict(zip(predictor.model.classes.category_ids, predictor.class_names, strict=True))
        == expected
    )


def test_a_model_that_cannot_be_loaded_is_refused(hub, tmp_path):
    for name, message in (("hf://detr", "not of the form"), ("hf://no/model", "Cannot load")):
        with pytest.raises(InputError, match=message):
            EvidencePredictor.from_model(name)
    folder = saved_model("yolos", tmp_path / "model")
    (folder / "remote.py").write_text("raise SystemExit('The code ran.')")
    config = json.loads((folder / "config.json").read_text())
    for change, message in (
        ({"model_type": "new", "auto_map": {"AutoConfig": "remote.Config"}}, "never run"),
        ({"architectures": ["YolosModel"]}, "ten-line adapter"),
        ({"num_hidden_layers": 2}, "lacks 17 of the model's weights"),
    ):
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(InputError, match=message):
            EvidencePredictor.from_model(str(folder))


@pytest.fixture
def lazy(tmp_path):
    """The arguments for a LazyConfig's model."""
    (tmp_path / "lazy.py").write_text(LAZY)
    torch.save(torchvision_model("mask_rcnn").state_dict(), weights := tmp_path / "weights.pth")
    opts = [f"train.init_checkpoint={weights}", "model.labels", 4, "EVIDENCE.CLASS_NAMES", NAMES]
    return ["--config-file", tmp_path / "lazy.py", "--opts", *opts]


def test_a_lazy_config_labels_and_a_rerun_notices_another_model(lazy, photo, tmp_path):
    cfg = load_config(lazy[1], lazy[3:])
    assert (cfg.INPUT.FORMAT, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST) == ("RGB", 64, 96)
    predict = ["predict", photo, "--tags", "red box", "--output", tmp_path / "labels", *lazy]
    assert command(*predict) is None
    assert command(*predict) is None
    written = json.loads((tmp_path / "labels/predictions.json").read_text())
    assert {found["category_id"] for found in written["annotations"]} == {1, 2, 3}
    lazy[1].write_text(
        LAZY.replace("L(torchvision_model)", "L(lambda **k: torchvision_model(**k))")
    )
    assert "META_ARCHITECTURE was" in command(*predict)
    assert "has no key modle.labels" in command(*predict, "modle.labels=4")
    assert "cannot be trained" in command("train", *lazy)


def test_only_a_lazy_config_that_the_user_names_is_run(lazy, photo, tmp_path, monkeypatch):
    labels, ran = tmp_path / "labels", tmp_path / "has_run"
    assert command("predict", photo, "--output", labels, *lazy) is None
    cfg = load_config(lazy[1], lazy[3:])
    name = cfg.MODEL.META_ARCHITECTURE
    # As in a new process.
    monkeypatch.delitem(META_ARCH_REGISTRY._obj_map, name)
    ran.unlink()
    with pytest.raises(InputError, match="runs only if you name it"), open_session(labels):
        pass

    with (store := Store(labels)).locked():
        setup = store.content(SETUP)
        setup["settings"]["MODEL.META_ARCHITECTURE"] = str(lazy[1])
        store.commit(SETUP, content=setup)
    with pytest.raises(InputError, match="Unknown MODEL"), open_session(labels):
        pass
    (tmp_path / "named.yaml").write_text(cfg.dump().replace(name, str(lazy[1])))
    with pytest.raises(InputError, match="Unknown MODEL"):
        EvidencePredictor(load_config(tmp_path / "named.yaml"))
    assert not ran.exists()

    both = load_config(tmp_path / "named.yaml", ["MODEL.META_ARCHITECTURE", lazy[1], *lazy[4:6]])
    assert EvidencePredictor(both).class_names == NAMES

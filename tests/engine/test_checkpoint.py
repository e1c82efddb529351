import os
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import CLASS_NAMES, REPO, same_state
from torchvision.models import resnet50

from ev_detectron import EvidencePredictor, InputError, load_config
from ev_detectron.engine import EvidenceCheckpointer, export_weights, load_model
from ev_detectron.engine.loading import build_model


def test_a_checkpoint_needs_no_data_set_to_predict(predictor):
    run = predictor("DATASETS.TRAIN", [], "DATASETS.TEST", [])
    assert run.class_names == CLASS_NAMES
    assert run.model.classes.category_ids == [1, 7, 90]
    assert {"red", "picture"} <= set(run.model.evidence_heads["caption"].vocabulary.words)


def test_untrained_weights_are_refused(new_cfg, trained_cfg, tmp_path):
    with pytest.raises(InputError, match=r"MODEL\.WEIGHTS is empty"):
        EvidencePredictor(new_cfg())
    with pytest.raises(InputError, match=r"another shape, such as roi_heads\.box_head"):
        EvidencePredictor(trained_cfg("MODEL.ROI_BOX_HEAD.FC_DIM", 33))
    torch.save({"model": {"other.weight": torch.ones(1)}}, tmp_path / "other.pth")
    with pytest.raises(InputError, match=r"other\.pth lacks"):
        EvidencePredictor(new_cfg("MODEL.WEIGHTS", tmp_path / "other.pth"))


@pytest.mark.parametrize("suffix", ["pkl", "pth"])
def test_weight_files_run_no_code(new_cfg, tmp_path, suffix):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = tmp_path / f"weights.{suffix}"
    content = {"model": MakesFolder(), "__author__": "test"}
    path.write_bytes(pickle.dumps(content)) if suffix == "pkl" else torch.save(content, path)
    with pytest.raises(InputError, match="holds more than weights"):
        load_model(new_cfg("MODEL.WEIGHTS", path))
    assert not (tmp_path / "made").exists()


def test_numpy_scalars_load_and_newer_formats_are_refused(new_cfg, tiny_weights, tmp_path):
    checkpoint = {**torch.load(tiny_weights), "best": np.float64(3)}
    torch.save(checkpoint, tmp_path / "a.pth")
    assert same_state(
        load_model(new_cfg("MODEL.WEIGHTS", tmp_path / "a.pth")).state_dict(), checkpoint["model"]
    )
    checkpoint["ev_detectron"]["format_version"] = 2
    torch.save(checkpoint, tmp_path / "a.pth")
    with pytest.raises(InputError, match="format version 2"):
        load_model(new_cfg("MODEL.WEIGHTS", tmp_path / "a.pth"))


@pytest.fixture
def hub_resnet(tmp_path, monkeypatch):
    """torchvision's ResNet-50 has timm's key names. It stands in for the hub's file."""
    torch.manual_seed(0)
    reference = resnet50().eval()
    for module in reference.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_mean.normal_(std=0.1)
    save_file(reference.state_dict(), tmp_path / "hub.safetensors")
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda **_: str(tmp_path / "hub.safetensors")
    )
    return reference


def test_a_hub_resnet_loads_exactly_and_stays_out_of_exports(hub_resnet, tmp_path):
    cfg = load_config(REPO / "configs/cpu/mrcnn.yaml", ["MODEL.DEVICE", "cpu"])
    model = build_model(cfg).eval()
    EvidenceCheckpointer(model).load(cfg.MODEL.WEIGHTS)
    pixels = torch.randn(1, 3, 64, 64)
    with torch.no_grad():
        expected = torch.nn.Sequential(*list(hub_resnet.children())[:-2])(pixels)
        torch.testing.assert_close(
            model.backbone.bottom_up(pixels)["res5"], expected, atol=1e-3, rtol=1e-3
        )

    export_weights(model, tmp_path / "small.safetensors")
    stored = load_file(tmp_path / "small.safetensors")
    assert not any("bottom_up" in key for key in stored)
    cfg.MODEL.WEIGHTS = str(tmp_path / "small.safetensors")
    for key, value in load_model(cfg).state_dict().items():
        original = model.state_dict()[key]
        assert torch.equal(value, original.half().float() if key in stored else original)


@pytest.mark.parametrize(
    "opts",
    [
        ["MODEL.RESNETS.STRIDE_IN_1X1", True],
        ["INPUT.FORMAT", "BGR"],
        ["MODEL.PIXEL_STD", [1.0] * 3],
    ],
)
def test_a_hub_resnet_is_refused_where_it_would_give_wrong_features(hub_resnet, opts):
    cfg = load_config(REPO / "configs/cpu/mrcnn.yaml", opts)
    with pytest.raises(InputError, match=f"needs .*{opts[0]}"):
        EvidenceCheckpointer(build_model(cfg)).load(cfg.MODEL.WEIGHTS)

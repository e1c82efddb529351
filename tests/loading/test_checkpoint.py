import argparse
import io
import os
import pickle

import numpy as np
import pytest
import torch
from detectron2.checkpoint.catalog import ModelCatalog
from safetensors.torch import load_file, save_file
from support import CLASS_NAMES, REPO, same_state
from torchvision.models import resnet50

from ev_detectron import EvidencePredictor, InputError, load_config
from ev_detectron.loading import EvidenceCheckpointer, export_weights, load_model
from ev_detectron.loading.models import build_model, classes_before_loading
from ev_detectron.loading.weight_files import read_header, read_weights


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


@pytest.mark.parametrize("suffix", ["pkl", "pth", "pyth", "tensor.pkl"])
def test_weight_files_run_no_code(new_cfg, tmp_path, suffix):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    class Storage:
        """A pickled tensor holds a file of torch.save."""

        def __reduce__(self):
            torch.save(MakesFolder(), inner := io.BytesIO())
            return torch.storage._load_from_bytes, (inner.getvalue(),)

    path = tmp_path / f"weights.{suffix}"
    content = {"model": Storage() if suffix == "tensor.pkl" else MakesFolder()}
    path.write_bytes(pickle.dumps(content)) if "pkl" in suffix else torch.save(content, path)
    with pytest.raises(InputError, match=r"holds more than weights: it refers to \w+\.mkdir"):
        load_model(new_cfg("MODEL.WEIGHTS", path))
    assert not (tmp_path / "made").exists()


@pytest.fixture
def loads_whole(new_cfg, tiny_weights):
    def check(path):
        loaded = load_model(new_cfg("MODEL.WEIGHTS", path)).state_dict()
        return same_state(loaded, torch.load(tiny_weights)["model"])

    return check


def test_a_pkl_may_hold_tensors(loads_whole, tiny_weights, tmp_path):
    state, path = torch.load(tiny_weights)["model"], tmp_path / "a.pkl"
    for content in ({"model": state, "__author__": "test"}, state):
        path.write_bytes(pickle.dumps(content))
        assert loads_whole(path)
    torch.save({"model": state}, path)
    assert loads_whole(path)


def test_another_trainers_layout_is_refused_by_name(loads_whole, tiny_weights, tmp_path):
    state, path = torch.load(tiny_weights)["model"], tmp_path / "a.pth"
    for entry, content in (("state_dict", state), ("model", "resnet50")):
        torch.save({entry: content, "epoch": 3}, path)
        with pytest.raises(InputError, match=rf"a\.pth .* entry '{entry}' is no tensor"):
            loads_whole(path)
    torch.save(state, path)
    assert loads_whole(path)


def test_a_catalog_name_is_read_as_the_file_it_means(
    loads_whole, tiny_weights, tmp_path, monkeypatch
):
    arrays = {key: value.numpy() for key, value in torch.load(tiny_weights)["model"].items()}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "test"}))
    monkeypatch.setattr(ModelCatalog, "get", lambda _: str(tmp_path / "a.pkl"))
    assert loads_whole("catalog://ImageNetPretrained/MSRA/R-50")


@pytest.mark.parametrize("module", [b"numpy.core", b"numpy._core"])
def test_a_pth_may_hold_data_of_either_numpy(loads_whole, tiny_weights, tmp_path, module):
    beside = [np.float32(1), np.uint8(2), np.True_, np.arange(3), argparse.Namespace(lr=0.1)]
    content, file = {**torch.load(tiny_weights), "beside": beside}, io.BytesIO()
    torch.save(content, file, _use_new_zipfile_serialization=False)
    written = np.float64(0).__reduce__()[0].__module__.encode()
    (tmp_path / "a.pth").write_bytes(file.getvalue().replace(written, module + b".multiarray"))
    assert loads_whole(tmp_path / "a.pth")


def test_keys_are_matched_by_their_endings_on_request(loads_whole, tiny_weights, tmp_path):
    state = torch.load(tiny_weights)["model"]
    state = {key.removeprefix("backbone."): value for key, value in state.items()}
    torch.save(state, tmp_path / "a.pth")
    assert loads_whole(f"{tmp_path}/a.pth?matching_heuristics=True")
    with pytest.raises(InputError, match="lacks"):
        loads_whole(f"{tmp_path}/a.pth?matching_heuristics=False")


def test_a_pycls_file_is_read(tmp_path):
    state = {"stem.bn.weight": torch.ones(2), "stem.bn.num_batches_tracked": torch.ones(())}
    torch.save({"model_state": state}, tmp_path / "a.pyth")
    checkpoint = read_weights(str(tmp_path / "a.pyth"))
    assert (list(checkpoint["model"]), checkpoint["matching_heuristics"]) == (
        ["stem.bn.weight"],
        True,
    )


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


@pytest.mark.parametrize("name", ["a.pth", "a.pkl", "a.safetensors"])
def test_a_header_has_the_names_and_info_of_the_whole_file(
    trained_cfg, tiny_weights, tmp_path, name
):
    path = tmp_path / name
    if path.suffix == ".safetensors":
        export_weights(load_model(trained_cfg()), path)
    else:
        path.write_bytes(tiny_weights.read_bytes())
    header, whole = read_header(str(path)), read_weights(str(path))
    assert set(header["model"]) == set(whole["model"])
    assert header["ev_detectron"] == whole["ev_detectron"]
    assert classes_before_loading(trained_cfg("MODEL.WEIGHTS", path)).names == CLASS_NAMES

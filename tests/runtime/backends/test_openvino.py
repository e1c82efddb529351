"""Frozen stages on OpenVINO, against the model's own operations."""

import copy
import logging
import pickle

import pytest
import torch
from stock_models import CONFIGS, NAMES, STUFF, stock_inputs, stock_model
from support import run_python
from torch import nn

from ev_detectron import LabellingProject, Stage, with_evidence
from ev_detectron.runtime import Activations, Graph, disk_cache
from ev_detectron.runtime.backends import BACKENDS, conversion, on_openvino, optimized

pytestmark = pytest.mark.skipif(not conversion.has_openvino(), reason="needs OpenVINO")


@pytest.fixture(autouse=True)
def counts(monkeypatch, tmp_path):
    """Sends every module to OpenVINO, on any processor, and counts conversions and calls."""
    monkeypatch.setenv("EV_DETECTRON_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "_LEAST_FREE_BYTES", 0)
    monkeypatch.setattr(on_openvino, "_LEAST_WORK", 1)
    monkeypatch.setattr(on_openvino, "has_avx512", lambda: True)
    on_openvino._say_once.cache_clear()
    counts = {"conversions": 0, "calls": 0}

    def counted(key, function):
        def call(*args):
            counts[key] += 1
            return function(*args)

        return call

    converted = conversion.ConvertedModule
    monkeypatch.setattr(
        conversion, "openvino_model", counted("conversions", conversion.openvino_model)
    )
    monkeypatch.setattr(converted, "__call__", counted("calls", converted.__call__))
    return counts


def small_net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()).eval()


def run(module, pixels, precision="float32", runtime="auto"):
    stage = Stage(["pixels"], "map", module, [module], heavy=True)
    graph = Graph(module, [stage], BACKENDS[precision](module, runtime), "pixels")
    return Activations(graph, {"pixels": pixels})["map"]


def assert_as_exact(module, pixels, **options):
    found = run(module, pixels, **options)
    torch.testing.assert_close(found, run(module, pixels, "exact"), atol=1e-4, rtol=1e-4)


def test_one_conversion_serves_every_size_in_any_order_and_batch(counts):
    net, images = small_net(), [torch.randn(1, 3, *size) for size in ((9, 31), (40, 17), (9, 31))]
    forwards = [run(net, image) for image in images]
    backwards = [run(net, image) for image in images[::-1]][::-1]
    assert all(map(torch.equal, forwards, backwards))
    assert torch.equal(run(net, torch.cat(images[::2])), torch.cat(forwards[::2]))
    assert_as_exact(net, images[1])
    assert counts["conversions"] == 1 and counts["calls"] > 8


def test_equal_weights_load_the_conversion_from_disk_and_a_damaged_one_is_made_again(
    counts, tmp_path
):
    pixels = torch.randn(1, 3, 20, 30)
    first = run(small_net(), pixels)
    assert torch.equal(run(small_net(), pixels), first) and counts["conversions"] == 1
    (file,) = (tmp_path / "cache").rglob("*.safetensors")
    content = bytearray(file.read_bytes())
    content[-100] ^= 1
    file.write_bytes(content)
    assert torch.equal(run(small_net(), pixels), first) and counts["conversions"] == 2


CHANGES = {
    "data": lambda net: net[0].weight.data.mul_(-2),
    "buffer": lambda net: net[1].running_mean.add_(1),
    "parameter": lambda net: setattr(net[0], "bias", nn.Parameter(torch.ones(8))),
    "setting": lambda net: setattr(net[1], "eps", 3.0),
    "layer": lambda net: net.__setitem__(2, nn.Tanh()),
    "hook": lambda net: net[0].register_forward_hook(lambda module, inputs, output: -output),
    "forward": lambda net: setattr(net[2], "forward", torch.neg),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_shows_at_once_and_leaves_a_twin_alone(change):
    net, twin, pixels = small_net(), small_net(), torch.randn(1, 3, 20, 30)
    before = run(net, pixels)
    CHANGES[change](net)
    assert (run(net, pixels, "exact") - before).abs().max() > 0.1
    assert_as_exact(net, pixels)
    assert torch.equal(run(twin, pixels), before)


def test_foreign_code_runs_as_it_is_and_says_so_once(caplog, counts):
    class Moody(nn.Conv2d):
        def forward(self, x):
            return super().forward(x) * (2 if x.mean() > 0 else -1)

    net = Moody(3, 4, 1)
    with caplog.at_level(logging.WARNING):
        for offset in (1, -1):
            assert_as_exact(net, torch.randn(1, 3, 8, 8) + offset)
    assert caplog.text.count("Moody") == 1 and not counts["calls"]


def test_a_trace_that_fixes_a_size_is_refused(caplog, counts):
    class Cropping(nn.Conv2d):
        def forward(self, x):
            return super().forward(x)[..., : int(x.shape[-1]) // 2]

    Cropping.__module__ = Cropping.forward.__module__ = "ev_detectron.cropping"
    net = Cropping(3, 4, 1)
    for width in (10, 50):
        assert_as_exact(net, torch.randn(1, 3, 8, width))
    assert caplog.text.count("differs from PyTorch's") == 1 and counts["conversions"] == 1


def test_a_cache_that_cannot_be_written_changes_no_result(tmp_path, caplog, counts):
    (tmp_path / "cache").write_text("a file")
    assert_as_exact(small_net(), torch.randn(1, 3, 20, 30))
    assert "EV_DETECTRON_CACHE" in caplog.text and counts["calls"]


def test_the_runtime_can_be_chosen(counts, monkeypatch):
    compile_ = torch.compile
    # Inductor would need a C++ compiler, and a minute.
    monkeypatch.setattr(
        torch, "compile", lambda f, **options: compile_(f, backend="eager", **options)
    )
    optimized._compiled_call.cache_clear()
    net, pixels = small_net(), torch.randn(1, 3, 20, 30)
    for runtime in ("pytorch", "compile"):
        assert_as_exact(net, pixels, runtime=runtime)
        CHANGES["data"](net)
        assert_as_exact(net, pixels, runtime=runtime)
    assert optimized._compiled_call.cache_info().hits and not counts["calls"]
    optimized._compiled_call.cache_clear()


def test_bfloat16_goes_to_openvino_only_where_the_processor_has_it(counts, monkeypatch):
    net, pixels = small_net(), torch.randn(1, 3, 20, 30)
    for present in (False, True):
        monkeypatch.setattr(optimized, "has_bfloat16", lambda device, present=present: present)
        found = run(net, pixels, "bfloat16")
        assert found.dtype == torch.float32 and bool(counts["calls"]) == present
        assert (found - net(pixels)).norm() < 0.03 * found.norm()


@pytest.mark.parametrize("kind", ["fpn", "c4", "deeplab"])
def test_a_stock_model_predicts_the_same_and_can_still_be_copied(kind, counts, caplog):
    assert kind in CONFIGS
    model, names = stock_model(kind), STUFF if kind == "deeplab" else NAMES
    inputs = stock_inputs(evidence={"tags": names[1:2]})
    wrapped = with_evidence(model, names)
    (ours,), (exact,) = wrapped(inputs), with_evidence(model, names, precision="exact")(inputs)
    values = [
        o["sem_seg"] if kind == "deeplab" else o["instances"].scores[:5] for o in (ours, exact)
    ]
    torch.testing.assert_close(*values, atol=1e-3, rtol=1e-3)
    assert counts["conversions"] >= 5 and "OpenVINO" not in caplog.text
    assert pickle.dumps(model) and copy.deepcopy(wrapped)(inputs)


def test_steps_run_in_pytorch_behind_a_converted_trunk(deeplab, image, counts):
    opts = ["EVIDENCE.METHOD", "weights", "EVIDENCE.WEIGHTS.LAYERS", ["sem_seg_head"]]
    opts += ["EVIDENCE.WEIGHTS.MET_LOSS", 0]
    ours, exact = (deeplab.predictor(*opts, "EVIDENCE.PRECISION", p) for p in ("float32", "exact"))
    evidence = {"tags": ours.class_names[1:2], "tags_exhaustive": True}
    found, expected, plain = (
        run(image, given)["sem_seg"]
        for run, given in ((ours, evidence), (exact, evidence), (exact, None))
    )
    assert counts["calls"] and (found - expected).norm() < 0.1 * (plain - expected).norm()


def test_a_few_photos_do_not_wait_for_a_conversion(trained_cfg, image_folder, tmp_path, counts):
    photos = sorted(image_folder.iterdir())[:10]
    for count in (1, 10):
        project = LabellingProject(
            photos[:count], tmp_path / "labels", model=trained_cfg(), pictures=False
        )
        assert len(project.label().done) == count
        assert bool(counts["conversions"]) == (count == 10)


def test_it_loads_no_telemetry_and_opens_no_connection(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('It was imported.')")
    (tmp_path / "run.py").write_text("""
import sys, torch
from ev_detectron.runtime.backends.conversion import ConvertedModule
events = []
sys.addaudithook(lambda event, _: events.append(event))
ConvertedModule.of(torch.nn.Conv2d(3, 4, 1), [[[1, 3, 4, 4]], [[1, 3, 5, 6]]], "f32", "")
import openvino
assert openvino.convert_model and "openvino_telemetry" not in sys.modules
assert "open" in events
assert not [e for e in events if e.startswith(("socket.", "urllib.", "os.fork"))]
""")
    done = run_python(tmp_path / "run.py")
    assert done.returncode == 0, done.stderr

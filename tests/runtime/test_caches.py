"""The cache on disk, and the frozen features that it keeps."""

import pytest
import torch
from stock_models import NAMES, stock_inputs, stock_model

from ev_detectron import EvidenceTrainer, with_evidence
from ev_detectron.runtime import Graph, disk_cache
from ev_detectron.runtime.disk_cache import DiskCache
from ev_detectron.runtime.feature_store import FeatureStore

MEGABYTE = torch.ones(2**18)


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("EV_DETECTRON_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "_LEAST_FREE_BYTES", 0)
    return tmp_path / "cache"


@pytest.fixture
def computed(monkeypatch):
    """The names of the values that stages compute."""
    names, run = [], Graph.run
    monkeypatch.setattr(
        Graph, "run", lambda graph, name, *args: names.append(name) or run(graph, name, *args)
    )
    return names


def test_an_entry_keeps_its_structure_types_and_layouts():
    maps = torch.randn(1, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    entry = {
        "maps": [maps, maps[0].clone().bfloat16()],
        "others": (torch.empty(0), torch.tensor(7)),
    }
    DiskCache("things", 1).put("key", entry)
    found = DiskCache("things", 1).get("key")
    torch.testing.assert_close(found, entry, atol=0, rtol=0, check_stride=True)
    assert DiskCache("things", 1).get("other") is None


@pytest.mark.parametrize(
    "damage", [lambda b: b[:50], lambda b: b"", lambda b: b[:999] + b"x" + b[1000:]]
)
def test_a_damaged_entry_is_a_miss(folder, damage):
    DiskCache("things", 1).put("key", MEGABYTE)
    (file,) = folder.rglob("key.*")
    file.write_bytes(damage(file.read_bytes()))
    assert DiskCache("things", 1).get("key") is None


def test_old_entries_make_room_but_a_run_keeps_what_it_uses():
    def held():
        return [key for key in "abcde" if any(disk_cache.cache_folder().rglob(f"{key}.*"))]

    first = DiskCache("things", 3.5 / 1024)
    for key in "abcd":
        first.put(key, MEGABYTE)
    assert held() == ["a", "b", "c"]
    second = DiskCache("things", 3.5 / 1024)
    second.get("a")
    second.put("e", MEGABYTE)
    assert held() == ["a", "c", "e"]


def test_it_leaves_room_on_the_disk(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_LEAST_FREE_BYTES", 2**60)
    DiskCache("things", 1).put("key", MEGABYTE)
    assert not list(folder.rglob("*.*"))


def scores_with_store(model, inputs, precision="float32", gigabytes=1):
    conditioned = with_evidence(model, NAMES, precision=precision)
    graph, plain = conditioned.graph(), conditioned.encode(inputs[0])
    plain.store = FeatureStore(graph, conditioned.model.frozen_features(graph), gigabytes)
    return conditioned.predict(plain, {"tags": ["dog"]})["instances"].scores


def test_a_hit_skips_the_trunk_and_gives_the_same_bits(computed):
    expected = scores_with_store(stock_model("fpn"), stock_inputs(), gigabytes=0)
    for is_hit in (False, True):
        computed.clear()
        assert torch.equal(scores_with_store(stock_model("fpn"), stock_inputs()), expected)
        assert ("stem" in computed) != is_hit


@pytest.mark.parametrize(
    "change", ["weight", "mean", "pixel", "fusion", "precision", "hook", "head"]
)
def test_any_change_before_a_feature_is_a_miss(computed, change):
    scores_with_store(stock_model("fpn"), stock_inputs())
    model = stock_model("fpn", "MODEL.FPN.FUSE_TYPE", "avg" if change == "fusion" else "sum")
    inputs, precision = stock_inputs(), "exact" if change == "precision" else "float32"
    tensors = {
        "weight": model.backbone.bottom_up.stem.conv1.weight,
        "mean": model.pixel_mean,
        "pixel": inputs[0]["image"],
        "head": model.roi_heads.box_predictor.cls_score.weight,
    }
    if change in tensors:
        tensors[change].data.view(-1)[0] += 1
    elif change == "hook":
        model.backbone.bottom_up.res2.register_forward_hook(lambda module, inputs, output: -output)
    computed.clear()
    found = scores_with_store(model, inputs, precision)
    assert ("stem" in computed) == (change != "head")
    assert torch.equal(found, scores_with_store(model, inputs, precision, gigabytes=0))


def test_a_second_comparison_encodes_nothing(cli, computed, tmp_path):
    reports = []
    for name in ("first", "second"):
        computed.clear()
        arguments = [
            "--masks",
            "bright",
            "--methods",
            "posterior",
            "--timed-images",
            0,
            "--resamples",
            10,
        ]
        assert cli("compare", *arguments, "--output", tmp_path / name) is None
        assert [value in computed for value in ("stem", "refiner_features")] == [
            name == "first",
            True,
        ]
        reports.append(next((tmp_path / name).glob("*.json")).read_text())
    assert reports[0] == reports[1]


def test_a_second_training_encodes_nothing_and_ends_the_same(new_cfg, computed, tmp_path):
    opts = ["SOLVER.MAX_ITER", 3, "DATASETS.TEST", [], "MODEL.BACKBONE.FREEZE_AT", 3, "SEED", 1]
    weights = []
    for name in ("first", "second"):
        computed.clear()
        torch.manual_seed(0)
        trainer = EvidenceTrainer(
            new_cfg(
                *opts,
                "EVIDENCE.TRAIN.CACHE_FEATURES",
                ["res2", "res3"],
                "OUTPUT_DIR",
                tmp_path / name,
            )
        )
        trainer.train()
        assert ("stem" in computed) == (name == "first")
        weights.append(trainer.model.state_dict())
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_steps_on_the_pyramid_find_what_it_reads(cli, computed, tmp_path):
    arguments = ["--methods", "weights", "--timed-images", 0, "--resamples", 10]
    opts = ["EVIDENCE.WEIGHTS.LAYERS", ["backbone.fpn_*"]]
    for name in ("first", "second"):
        computed.clear()
        assert cli("compare", *arguments, "--output", tmp_path / name, opts=opts) is None
        assert ("stem" in computed) == (name == "first")
        assert "merged_p5" in computed


@pytest.mark.parametrize("frozen", [[], ["backbone"]])
def test_scoring_keeps_the_features_of_a_frozen_trunk_alone(cli, computed, frozen):
    opts = ["EVIDENCE.TRAIN.FROZEN", frozen, "EVIDENCE.METHOD", "posterior"]
    for _ in range(2):
        computed.clear()
        assert cli("train", "--eval-only", opts=opts) is None
    assert ("stem" in computed) == (not frozen)

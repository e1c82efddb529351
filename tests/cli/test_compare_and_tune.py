import json

import numpy as np
import pytest

from ev_detectron import EvidenceTrainer, load_config
from ev_detectron.loading import load_model


def test_compare_agrees_with_evaluation_and_pairs_its_intervals(cli, trained_cfg, tmp_path, capsys):
    assert (
        cli("compare", "--oracle-tags", "--resamples", 200, opts=["EVIDENCE.LATENT.STEPS", 0])
        is None
    )
    table = (tmp_path / "out/compare_shapes_test_oracle_tags.md").read_text()
    assert "oracle tags" in table
    assert table in capsys.readouterr().out
    saved = json.loads((tmp_path / "out/compare_shapes_test_oracle_tags.json").read_text())
    rows = {(row["method"].split(":")[0], row["task"]): row for row in saved["rows"]}
    assert [name for name, task in rows if task == "segm"] == [
        "none",
        "prune",
        "weights",
        "latent",
        "control",
    ]

    cfg = trained_cfg("EVIDENCE.TEST.ORACLE_TAGS", True)
    results = EvidenceTrainer.test(cfg, load_model(cfg))
    for task in ("bbox", "segm"):
        row = rows["weights", task]
        assert row["AP"] == pytest.approx(results[task]["AP"])
        assert row["gain_over_prune"]["AP"] == pytest.approx(row["AP"] - rows["prune", task]["AP"])
        assert row["gain_over_none"]["low"] < row["gain_over_none"]["high"]
        assert row["seconds_per_image"] > 0
        assert rows["control", task]["AP"] != row["AP"]
        # Unpaired resamples would give a method that changes nothing an interval of its own.
        assert rows["latent", task]["gain_over_none"] == {"AP": 0, "low": 0, "high": 0}


def test_tune_writes_the_best_settings_as_a_config(cli, tmp_path):
    # Large steps on the backbone may overflow, and would then score as plain inference does.
    layers = ["EVIDENCE.WEIGHTS.LAYERS", ["roi_heads.box_head"]]
    layers += ["EVIDENCE.WEIGHTS.HEAD_WEIGHTS.caption", 0]
    search = ["--search", "EVIDENCE.WEIGHTS.LR", 3, 1e-4, 1]
    assert cli("tune", "--oracle-tags", *search, opts=layers) is None
    tuned = load_config(tmp_path / "out/tuned.yaml")
    assert tuned.EVIDENCE.WEIGHTS.LR != 2e-4
    assert (tuned.DATASETS.TEST, tuned.EVIDENCE.TEST.ORACLE_TAGS) == (("shapes_test",), False)

    def tune_ap(rate):
        opts = [
            "DATASETS.TEST",
            ["shapes_tune"],
            "EVIDENCE.TEST.ORACLE_TAGS",
            True,
            "MODEL.DEVICE",
            "cpu",
        ]
        cfg = load_config(tmp_path / "out/tuned.yaml", [*opts, "EVIDENCE.WEIGHTS.LR", rate])
        # With no detection left, Detectron2 gives NaN.
        return np.nan_to_num(EvidenceTrainer.test(cfg, load_model(cfg))["bbox"]["AP"])

    scores = {rate: tune_ap(rate) for rate in (3, 1e-4, 1)}
    assert scores[tuned.EVIDENCE.WEIGHTS.LR] == max(scores.values()) > min(scores.values())


def test_the_default_search_covers_steps_optimizers_and_heads(cli, capsys):
    assert cli("tune", "--oracle-tags", "--method", "latent") is None
    printed = capsys.readouterr().out
    for setting in (
        "OPTIMIZER SGD",
        "OPTIMIZER Adam",
        "STEPS 4",
        "HEAD_WEIGHTS.tags",
        "oracle tags",
    ):
        assert setting in printed


def test_tune_refuses_test_images_and_idle_searches(cli):
    assert "shares 5 images with 'shapes_test'" in cli("tune", "--dataset", "shapes_test")
    assert "nothing to tune" in cli("tune", "--method", "prune")
    assert "not a conditioning setting" in cli("tune", "--search", "INPUT.MIN_SIZE_TEST", 32)
    assert "no use for the evidence" in cli("tune", opts=["EVIDENCE.TEST.NUM_CAPTIONS", 0])


def test_tune_fits_the_posterior_of_a_detector(cli, tmp_path, capsys):
    assert cli("tune", "--method", "posterior", "--oracle-tags", "--wrong-tags", 1) is None
    printed = capsys.readouterr().out
    assert all(key in printed for key in ("OBJECTNESS 1.0", "PRESENT 0.6"))
    # Every caption of the training split is true.
    assert load_config(tmp_path / "out/tuned.yaml").EVIDENCE.POSTERIOR.MENTION == 0.99


def test_tune_calibrates_the_presence_of_a_label_maps_classes(deeplab):
    # The defaults are so near this model's fit that they can be the fit.
    far_off = ["EVIDENCE.POSTERIOR.SLOPE", 50.0, "EVIDENCE.POSTERIOR.MIDPOINT", -50.0]
    assert deeplab.cli("tune", "--method", "posterior", "--oracle-tags", opts=far_off) is None
    tuned = load_config(deeplab.output_dir / "tuned.yaml").EVIDENCE.POSTERIOR
    assert 0.1 < tuned.SLOPE < 3 and -2 < tuned.MIDPOINT < 6
    assert "need exhaustive ones" in deeplab.cli("tune", "--wrong-tags", 1)

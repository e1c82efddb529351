import json

import pytest
from PIL import Image

from ev_detectron import EvidenceTrainer
from ev_detectron.loading import load_model


def saved_rows(model, stem):
    rows = json.loads((model.output_dir / f"{stem}.json").read_text())["rows"]
    return {(row["study"], row["method"].split(":")[0], row["task"]): row for row in rows}


def test_one_command_runs_variants_baselines_noise_and_sweeps(deeplab, tmp_path):
    multimodal = [
        *("EVIDENCE.HEADS", "[]", "EVIDENCE.MULTIMODAL.INPUT", "tags"),
        *("EVIDENCE.METHOD", "multimodal", "OUTPUT_DIR", tmp_path / "multimodal"),
    ]
    assert deeplab.cli("train", opts=multimodal) is None
    error = deeplab.cli(
        *("compare", "--oracle-tags", "--methods", "weights", "--timed-images", 1),
        *("--variant", "L2 | <b>", "EVIDENCE.WEIGHTS.STEPS", 4, "EVIDENCE.WEIGHTS.L2_WEIGHT", 20),
        *("--baseline", "multi-modal", deeplab.config, *multimodal),
        *("--wrong-tags", "0,2", "--missing-tags", 1),
        *("--sweep", "EVIDENCE.WEIGHTS.STEPS", "0,2,4"),
        *("--sweep", "EVIDENCE.WEIGHTS.L2_WEIGHT", "0,1,20", "EVIDENCE.WEIGHTS.STEPS", 4),
    )
    assert error is None
    stem = "compare_pixels_test_oracle_tags"
    rows = {key[:2]: row for key, row in saved_rows(deeplab, stem).items()}
    miou = {key: row["mIoU"] for key, row in rows.items()}

    for name, opts in (
        ("weights", []),
        ("multi-modal", [*multimodal, "MODEL.WEIGHTS", tmp_path / "multimodal/model_final.pth"]),
    ):
        cfg = deeplab.cfg("EVIDENCE.TEST.ORACLE_TAGS", True, *opts)
        expected = EvidenceTrainer.test(cfg, load_model(cfg))["sem_seg"]
        assert miou["", name] == miou["0 wrong tags", name] == pytest.approx(expected["mIoU"])
        assert rows["", name]["IoU"]["red box"] == pytest.approx(expected["IoU-red box"])
        assert miou["2 wrong tags", name] != miou["", name]

    assert miou["WEIGHTS.STEPS", "weights at 0"] == miou["", "none"] != miou["", "weights"]
    assert miou["WEIGHTS.STEPS", "weights at 2"] == miou["", "weights"]
    assert miou["WEIGHTS.L2_WEIGHT, WEIGHTS.STEPS 4", "weights at 20"] == miou["", "L2 | <b>"]
    assert miou["WEIGHTS.STEPS", "weights at 4"] != miou["", "L2 | <b>"]
    study = "1 missing tag, rest ruled out"
    assert miou[study, "prune"] < miou["", "prune"]
    gain = rows[study, "weights"]["gain_over_prune"]["mIoU"]
    assert gain == pytest.approx(miou[study, "weights"] - miou[study, "prune"])
    assert miou["1 missing tag, rest unknown", "prune"] == miou["", "none"]

    assert r"L2 \| \<b>" in (deeplab.output_dir / f"{stem}.md").read_text()
    with Image.open(deeplab.output_dir / f"{stem}_sweeps.png") as plot:
        assert plot.width > 2 * plot.height


def test_each_kind_of_evidence_scores_as_a_run_with_it_alone(cli, tmp_path):
    def rows(stem, *flags, captions):
        common = ["--methods", "posterior", "--timed-images", 0, "--resamples", 50]
        assert (
            cli("compare", *common, *flags, opts=["EVIDENCE.TEST.NUM_CAPTIONS", captions]) is None
        )
        saved = json.loads((tmp_path / f"out/compare_shapes_test{stem}.json").read_text())["rows"]
        return {(r["study"], r["method"]): r for r in saved if r["task"] == "bbox"}

    kinds = rows("_oracle_counts", "--oracle-counts", "--each-kind", captions=0)
    counts, tags = (kinds[f"oracle {k}, exhaustive", "posterior"] for k in ("counts", "tags"))
    for kind, alone in (
        (counts, kinds["", "posterior"]),
        (tags, rows("_oracle_tags", "--oracle-tags", captions=0)["", "posterior"]),
        (kinds["one caption", "posterior"], rows("", captions=1)["", "posterior"]),
    ):
        for key in ("AP", "gain_over_prune", "confident"):
            assert kind[key] == alone[key]
    assert counts["gain_over_tags"]["AP"] == pytest.approx(counts["AP"] - tags["AP"])
    assert counts["confident"]["overcounted"] == 0
    assert kinds["oracle tags, rest unknown", "prune"]["AP"] == kinds["", "none"]["AP"]
    table = (tmp_path / "out/compare_shapes_test_oracle_counts.md").read_text()
    for words in ("with oracle counts", "gain over tags", "precision", "F1 over none"):
        assert words in table


def test_multi_scale_reaches_the_baselines_and_is_saved_apart(deeplab):
    baseline = ["same", deeplab.config, "MODEL.WEIGHTS", deeplab.weights, "EVIDENCE.METHOD", "none"]
    scores = []
    for enabled, mark in ((False, ""), (True, "_multi_scale")):
        arguments = ["--methods", "none", "--timed-images", 0, "--baseline", *baseline]
        assert deeplab.cli("compare", *arguments, opts=["TEST.AUG.ENABLED", enabled]) is None
        row = saved_rows(deeplab, f"compare_pixels_test{mark}")["", "same", "sem_seg"]
        assert row["gain_over_none"] == {"mIoU": 0, "low": 0, "high": 0}
        scores.append(row["mIoU"])
    assert scores[0] != scores[1]


def test_a_captioner_is_compared_and_tuned_on_its_own_measures(captioner, capsys):
    assert captioner.cli("compare", "--oracle-tags", "--timed-images", 0) is None
    rows = saved_rows(captioner, "compare_shapes_test_oracle_tags")
    assert rows["", "control", "cider"]["CIDEr"] < rows["", "weights", "cider"]["CIDEr"]
    assert rows["", "prune", "bleu4"]["images"]["conditioned"] == 5
    search = ["--oracle-tags", "--search", "EVIDENCE.WEIGHTS.STEPS", 0, 5]
    assert captioner.cli("tune", "--task", "cider", *search) is None
    assert "CIDEr on shapes_tune" in capsys.readouterr().out
    assert "['bleu4', 'cider']" in captioner.cli("tune", "--task", "mask", *search)


def test_mistakes_in_a_study_are_named(deeplab, captioner):
    untrained = ["--baseline", "other", deeplab.config, "OUTPUT_DIR", "nowhere"]
    other_task = ["--baseline", "sat", captioner.config, "MODEL.WEIGHTS", captioner.weights]
    for arguments, message in (
        (untrained, "--baseline other: nowhere/model_final.pth does not exist"),
        (other_task, "predicts caption, not sem_seg"),
        (["--variant", "big", "INPUT.MIN_SIZE_TEST", 99], "not a conditioning setting"),
        (["--variant", "weights"], "Two rows are both 'weights'"),
        (["--sweep", "EVIDENCE.WEIGHTS.STEPS", "few"], "takes numbers"),
        (["--wrong-tags", 1], "--oracle-tags"),
        (["--oracle-counts"], "for models that detect objects"),
    ):
        assert message in deeplab.cli("compare", *arguments)

import json
import logging

import numpy as np
import pytest
import torch
from output_folders import predictions
from scipy.special import expit
from support import TinyModel, write_shapes

from ev_detectron import EvidencePredictor, InputError, load_config
from ev_detectron.modeling.refiners.calibration import (
    COUNTED,
    FEATURES,
    PRESENT,
    ScoreCalibration,
    calibration_features,
    expected_error_rate,
    expected_errors,
)
from ev_detectron.tuning.calibration import fit_logistic
from ev_detectron_cli import main


def random_features(count, rng):
    scores = expit(rng.normal(1, 3, count))
    return calibration_features(scores, *rng.random((3, count)))


def test_the_fit_recovers_the_weights_and_keeps_their_signs():
    rng, true = np.random.default_rng(0), np.array([-2, 0.6, 0.9, 1.2, 0.4, -2, -3])
    features = random_features(40_000, rng)
    right = rng.random(len(features)) < expit(features @ true)
    free = fit_logistic(features, right, [(0, -np.inf, np.inf)] * len(true))
    assert free == pytest.approx(true, abs=0.2)
    bounded = fit_logistic(features, right, list(FEATURES.values()))
    assert bounded[list(FEATURES).index("BOX_IOU")] == 0


def test_a_calibration_survives_its_config_and_follows_the_claims():
    fitted = ScoreCalibration(counted_weights=(0.0,) * 7, present_shift=0.5, dataset="2017")
    assert ScoreCalibration.from_config(json.loads(json.dumps(fitted.to_config()))) == fitted
    features = random_features(5, np.random.default_rng(0))
    assert (fitted.probabilities(features, PRESENT) > fitted.probabilities(features)).all()
    assert (fitted.probabilities(features, COUNTED) == 0.5).all()
    with pytest.raises(InputError, match="damaged at 'BIAS'"):
        ScoreCalibration.from_config({**fitted.to_config(), "WEIGHTS": {}})
    with pytest.raises(InputError, match="Upgrade"):
        ScoreCalibration.from_config({**fitted.to_config(), "FORMAT_VERSION": 2})


def test_expected_errors_are_those_of_simulated_outcomes():
    rng = np.random.default_rng(0)
    probabilities = rng.random(30)
    right, kept = rng.random((20_000, 30)) < probabilities, probabilities >= 0.5
    wrong, missed = (~right[:, kept]).sum(axis=1), right[:, ~kept].sum(axis=1)
    assert expected_errors(probabilities, 0.5) == pytest.approx([wrong.mean(), missed.mean()], 0.02)
    errors = (wrong + missed) / (kept.sum() + right.sum(axis=1))
    assert expected_error_rate(probabilities) == pytest.approx(errors.mean(), abs=0.01)


@pytest.fixture(scope="module")
def tuned(tiny_config, tiny_weights, tmp_path_factory):
    """A config that is calibrated on labels alone. It has two more data sets, "fit" and "check"."""
    folder = tmp_path_factory.mktemp("calibrated")
    sets = {name: write_shapes(folder, name, 25, seed) for seed, name in [(7, "fit"), (8, "check")]}
    del sets["fit"]["CAPTIONS"]
    opts = ["EVIDENCE.DATASETS", json.dumps(sets), "EVIDENCE.METHOD", "posterior"]
    # Scores that are far too timid, in the same order.
    checkpoint = torch.load(tiny_weights)
    for part in ("weight", "bias"):
        checkpoint["model"][f"roi_heads.box_predictor.cls_score.{part}"] *= 0.3
    torch.save(checkpoint, folder / "timid.pth")
    model = TinyModel(tiny_config, folder / "timid.pth", folder)
    assert model.cli("tune", "--dataset", "fit", "--masks", "bright", opts=opts) is None
    return folder / "tuned.yaml"


def test_tuning_makes_scores_mean_what_they_say_with_evidence_too(tuned, tmp_path):
    flags = ["--dataset", "check", "--each-kind", "--resamples", 20, "--timed-images", 0]
    main(map(str, ["compare", "--config-file", tuned, "--output", tmp_path, *flags]))
    (comparison,) = (json.loads(path.read_text()) for path in tmp_path.glob("*.json"))
    rows = {
        (row["study"], row["method"]): row for row in comparison["rows"] if row["task"] == "segm"
    }
    unrefined = rows["without the refiner", "plain"]
    assert unrefined["gain_over_none"]["high"] < 0
    for key in [("", "none"), ("", "posterior"), ("oracle counts, exhaustive", "posterior")]:
        assert rows[key]["confident"]["ECE"] < 12 < unrefined["confident"]["ECE"]
    assert comparison["review_queue"]["ROC-AUC of the queue for another image's caption"][0] > 0.6


def test_predict_writes_the_calibrated_scores(tuned, image, image_folder, tmp_path):
    photo = image_folder / "test_1.png"
    main(map(str, ["predict", photo, "--config-file", tuned, "--output", tmp_path]))
    written = [found["score"] for found in predictions(tmp_path)["annotations"]]
    assert written == EvidencePredictor(load_config(tuned))(image)["instances"].scores.tolist()
    raw = EvidencePredictor(load_config(tuned, ["EVIDENCE.REFINER.RAW_SCORES", True]))
    assert written != raw(image)["instances"].scores.tolist()
    assert "chance that a label is right" in (tmp_path / "report.html").read_text()


def test_a_calibration_holds_for_an_export_and_not_for_other_weights(
    tuned, tmp_path, caplog, monkeypatch
):
    def calibration(weights):
        return EvidencePredictor(
            load_config(tuned, ["MODEL.WEIGHTS", weights])
        ).model.refinement.calibration

    main(map(str, ["export", "--config-file", tuned, "--output", tmp_path / "half.safetensors"]))
    assert calibration(tmp_path / "half.safetensors").dataset == "fit"
    checkpoint = torch.load(load_config(tuned).MODEL.WEIGHTS)
    checkpoint["model"]["roi_heads.box_predictor.cls_score.bias"] += 0.1
    torch.save(checkpoint, tmp_path / "other.pth")
    monkeypatch.setattr(logging.getLogger("ev_detectron"), "propagate", True)
    assert calibration(tmp_path / "other.pth") is None
    assert "for other weights" in caplog.text


def test_the_energy_needs_only_a_refiner(tuned, cli, image, image_folder, tmp_path):
    photos = [image_folder / f"test_{index}.png" for index in range(3)]
    assert "--masks sam2" in cli("energy", *photos, "--output", tmp_path)
    assert cli("energy", *photos, "--output", tmp_path, "--masks", "bright") is None
    assert len(list(tmp_path.glob("heat_maps/*"))) == 3

    predictor = EvidencePredictor(load_config(tuned))
    scored, scores = predictor.energy(image), predictor(image)["instances"].scores.numpy()
    assert [*scored["inconsistency"].values()] == pytest.approx([expected_error_rate(scores)], 1e-3)
    assert scored["energy_map"].mean() == pytest.approx(scored["energy"], abs=1e-3)


def test_too_few_labels_give_no_calibration_and_lose_no_search(cli, tmp_path, capsys):
    assert "Give more labelled images" in cli("tune", "--masks", "bright", "--calibrate-only")
    assert "needs a refiner" in cli("tune", "--calibrate-only")
    assert cli("tune", "--masks", "bright", "--search", "EVIDENCE.WEIGHTS.STEPS", 1) is None
    assert "No calibration was fitted" in capsys.readouterr().out
    assert load_config(tmp_path / "out/tuned.yaml").EVIDENCE.WEIGHTS.STEPS == 1

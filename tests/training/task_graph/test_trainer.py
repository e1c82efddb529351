import json

import pytest
import torch
from support import same_state, torchrun

from ev_detectron.training.train_step import TrainStep

GRAPH = "CONSISTENCY.GRAPH"
OPTS = ["MODEL.WEIGHTS", "", f"{GRAPH}.MAX_LENGTH", 3, "SOLVER.CHECKPOINT_PERIOD", 3]


def result(folder):
    parts = ("functions", "graph")
    rounds = [json.loads((folder / part / "rounds.json").read_text())["rounds"] for part in parts]
    return torch.load(folder / "model_final.pth")["model"], rounds


def test_it_trains_the_functions_then_short_paths_then_long_ones(dense, image):
    assert dense.cli("graph", opts=OPTS) is None
    _, (functions, networks) = result(dense.output_dir)
    assert [entry["routes"] for entry in functions] == [[["sem_seg", "depth", "normals"]]]
    lengths = [len(entry["routes"][0]) for entry in networks]
    assert lengths == sorted(lengths)
    # No function leads from sem_seg to normals.
    assert networks[-1]["routes"] == [["rgb", "sem_seg", "depth", "normals"]]
    assert networks[0]["after"] < networks[0]["before"]
    trained = dense.predictor("MODEL.WEIGHTS", dense.output_dir / "model_final.pth")
    assert trained.calibration.dataset == "dense_tune"


def test_a_round_changes_its_own_network_alone(dense, tmp_path):
    for rounds in (0, 1):
        opts = [*OPTS, f"{GRAPH}.MAX_LENGTH", 2, f"{GRAPH}.MAX_ROUNDS", rounds]
        assert dense.cli("graph", opts=[*opts, "OUTPUT_DIR", tmp_path / str(rounds)]) is None
    (direct, _), (after, (_, (only,))) = result(tmp_path / "0"), result(tmp_path / "1")
    changed = {key.split(".")[2] for key in direct if not torch.equal(direct[key], after[key])}
    assert changed == {only["routes"][0][1]}


def test_after_any_number_of_kills_it_ends_as_an_unbroken_run(dense, monkeypatch, tmp_path):
    opts = [*OPTS, "DATASETS.TEST", [], f"{GRAPH}.SELECTION", "random"]
    assert dense.cli("graph", opts=[*opts, "OUTPUT_DIR", tmp_path / "whole"]) is None
    run_step, steps, kills = TrainStep.run_step, [], 0

    def fragile(self):
        steps.append(self.iter)
        if len(steps) % 6 == 0:
            raise KeyboardInterrupt
        run_step(self)

    monkeypatch.setattr(TrainStep, "run_step", fragile)
    while dense.cli("graph", "--resume", opts=opts) == 130:
        kills += 1
        assert kills < 20
    assert kills >= 5
    (whole, rounds), (resumed, same_rounds) = result(tmp_path / "whole"), result(dense.output_dir)
    assert rounds == same_rounds
    assert same_state(whole, resumed)

    other = [*opts, "CONSISTENCY.FUNCTIONS.WIDTHS", [8]]
    assert "other networks" in dense.cli("graph", "--resume", opts=other)


def test_functions_only_leaves_the_model_untrained(dense):
    opts = [*OPTS, f"{GRAPH}.DOMAINS", ["depth", "normals"], f"{GRAPH}.MAX_FUNCTION_ROUNDS", 0]
    assert dense.cli("graph", "--functions-only", opts=opts) is None
    weights = torch.load(dense.output_dir / "functions/model_final.pth")["model"]
    assert {key.split(".")[1] for key in weights} == {"sem_seg_to_depth", "normals_to_depth"}
    assert not (dense.output_dir / "model_final.pth").exists()


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        ([f"{GRAPH}.SELECTION", "best"], "SELECTION must be one of"),
        (["SOLVER.OPTIMIZER", "Lion"], "must be SGD or AdamW"),
        ([f"{GRAPH}.MAX_LENGTH", 1], "No path within"),
        ([f"{GRAPH}.ROUND_ITER", 0], "ROUND_ITER must be above 0"),
        (["CONSISTENCY.TERMS", [], "CONSISTENCY.ENERGY.PATHS", []], "no edges"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_trains(dense, opts, message):
    assert message in dense.cli("graph", opts=opts)
    assert not (dense.output_dir / "functions").exists()


@pytest.mark.parametrize("command", ["train", "graph"])
def test_two_processes_train_and_then_evaluate_like_one(dense, command):
    arguments = [command, "--config-file", dense.config, *OPTS, "OUTPUT_DIR", dense.output_dir]
    done = torchrun("-m", "ev_detectron", *arguments)
    assert done.returncode == 0, done.stderr[-4000:]
    results = dense.output_dir / "inference/results.json"
    two = json.loads(results.read_text())["measures"]
    trained = ["MODEL.WEIGHTS", dense.output_dir / "model_final.pth"]
    assert dense.cli("train", "--eval-only", opts=trained) is None
    assert json.loads(results.read_text())["measures"] == pytest.approx(two, abs=1e-4)
    assert "energy Pearson" in two

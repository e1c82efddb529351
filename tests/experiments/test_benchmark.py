import pytest
import torch
from support import REPO, run_python

from ev_detectron.experiments.benchmark import inference
from ev_detectron.experiments.benchmark.measuring import peak_bytes, with_spread
from ev_detectron.runtime.backends.conversion import has_openvino


def tables(text):
    """Each row's other cells, by its first two."""
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    return {tuple(row[:2]): row[2:] for row in rows if row}


def test_the_peak_is_of_what_is_held_at_one_time():
    def call():
        kept = torch.ones(1_000_000)
        for _ in range(5):
            torch.ones(500_000)
        return kept

    assert peak_bytes(call, torch.device("cpu")) == pytest.approx(6e6, rel=0.01)


def test_the_spread_is_the_quartiles():
    assert with_spread([9, 1, 2, 3, 4]) == "3.00 [2.00, 4.00]"


def test_all_contestants_take_turns_on_each_image(deeplab, capsys, monkeypatch):
    outputs = []

    def timed(call, device):
        outputs.append(call())
        return (1 if "conditioning" in outputs[-1] else 4), outputs[-1]

    monkeypatch.setattr(inference, "timed", timed)
    arguments = ["benchmark", "inference", "--oracle-tags", "--images", 2]
    opts = ["EVIDENCE.METHOD", "posterior", "EVIDENCE.PRECISION", "bfloat16"]
    assert deeplab.cli(*arguments, opts=opts) is None
    printed = capsys.readouterr().out
    rows = tables(printed)
    assert "with 1 caption and oracle tags" in printed
    shapes = [output["sem_seg"].shape for output in outputs]
    half = len(shapes) // 2
    assert len(set(shapes[:half])) == len(set(shapes[half:])) == 1 != len(set(shapes))

    def accuracy(*key):
        return float(rows[key][2])

    assert accuracy("none", "float32") == pytest.approx(accuracy("stock", "exact"), abs=1)
    naive = accuracy("naive weights, two steps", "exact")
    assert accuracy("weights, two steps", "float32") == pytest.approx(naive, abs=0.1)
    for precision in ("float32", "bfloat16"):
        assert rows["posterior (default) / stock", precision][0] == "0.25 [0.25, 0.25]"
        assert rows["posterior (default) / none", precision][0] == "1.00 [1.00, 1.00]"
        assert rows["latent", precision][3] == "2"
    assert int(rows["naive weights, two steps", "exact"][1]) >= int(rows["stock", "exact"][1])


def test_random_weights_stand_in_for_missing_ones(cli, capsys):
    arguments = ["benchmark", "inference", "--images", 1, "--only", "stock,weights"]
    assert "MODEL.WEIGHTS is empty" in cli(*arguments, opts=["MODEL.WEIGHTS", ""])
    assert cli(*arguments, "--random-weights", opts=["MODEL.WEIGHTS", ""]) is None
    rows = tables(capsys.readouterr().out)
    assert rows["weights, two steps", "float32"][3] == "1"
    assert ("none", "float32") not in rows
    assert "Did you mean 'stock'" in cli("benchmark", "inference", "--only", "stok")


def test_training_compares_balanced_steps_with_fixed_ones(dense, capsys):
    arguments = ["benchmark", "training", "--steps", 2]
    assert "nothing to balance" in dense.cli(*arguments, opts=["CONSISTENCY.TERMS", "[]"])
    assert dense.cli(*arguments, opts=["CONSISTENCY.TERMS", "[[depth, normals]]"]) is None
    assert {"equal", "none", "equal / none"} < {name for name, _ in tables(capsys.readouterr().out)}


def test_scaling_runs_the_real_command(tiny_config, tiny_weights):
    arguments = ["scaling", "--config-file", tiny_config, "--images", 7, "--no-pictures"]
    done = run_python(REPO / "tools/benchmark.py", *arguments, "MODEL.WEIGHTS", tiny_weights)
    assert done.returncode == 0, done.stderr
    assert "7/7" in done.stderr
    (megabytes,) = (row[0] for key, row in tables(done.stdout).items() if key[0] == "7")
    assert 100 < int(megabytes) < 4000


@pytest.mark.skipif(not has_openvino(), reason="needs OpenVINO")
def test_the_peers_predict_what_the_stock_model_does(cli, capsys):
    only = "stock,posterior,openvino,onnxruntime"
    opts = ["EVIDENCE.METHOD", "posterior"]
    assert cli("benchmark", "inference", "--images", 3, "--only", only, opts=opts) is None
    rows = tables(capsys.readouterr().out)
    for name in ("openvino", "onnxruntime"):
        assert float(rows[name, "float32"][2]) == pytest.approx(
            float(rows["stock", "exact"][2]), abs=1
        )
        assert (f"posterior (default) / {name}", "float32") in rows
    assert float(rows["stock", "exact"][2]) > 5

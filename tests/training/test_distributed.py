import json
from unittest.mock import Mock

import pytest
import torch
from detectron2.engine.launch import DEFAULT_TIMEOUT
from support import run_python, same_state, torchrun

from ev_detectron.inference import launch


@pytest.fixture
def train_net(tiny_config, tiny_weights):
    def run(output, *flags, opts=(), processes):
        start = torchrun if processes == 2 else run_python
        script = ("tools/train_net.py", "--config-file", tiny_config, *flags)
        done = start(*script, "MODEL.WEIGHTS", tiny_weights, "OUTPUT_DIR", output, *opts)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]

    return run


def test_two_processes_train_resume_and_evaluate_like_one(train_net, tiny_config, tmp_path):
    # With one image a process, a batch often lacks masks or captions on one side only.
    train = json.loads((tiny_config.parent / "instances_train.json").read_text())
    (tmp_path / "some.json").write_text(json.dumps({**train, "images": train["images"][:6]}))
    opts = [
        "EVIDENCE.DATASETS.shapes_train.INSTANCES",
        tmp_path / "some.json",
        "SOLVER.CHECKPOINT_PERIOD",
        3,
    ]
    two, single = tmp_path / "two", tmp_path / "one"
    train_net(two, opts=opts, processes=2)
    whole = torch.load(two / "model_final.pth")["model"]

    (two / "last_checkpoint").write_text("model_0000002.pth")
    train_net(two, "--resume", opts=opts, processes=2)
    assert same_state(torch.load(two / "model_final.pth")["model"], whole)

    train_net(single, "--eval-only", opts=["MODEL.WEIGHTS", two / "model_final.pth"], processes=1)
    for name in ("coco_instances_results.json", "results.json"):
        assert (single / "inference" / name).read_text() == (two / "inference" / name).read_text()
    results = json.loads((single / "inference/results.json").read_text())
    assert results["evidence"]["conditioned"] == 5
    assert results["bbox"]["AP"] > 0


@pytest.mark.parametrize(("kind", "measure"), [("deeplab", "sem_seg"), ("captioner", "caption")])
def test_other_tasks_train_in_two_processes_and_evaluate_like_one(request, kind, measure):
    model = request.getfixturevalue(kind)
    opts = ["MODEL.WEIGHTS", model.weights, "OUTPUT_DIR", model.output_dir]
    oracle = ["EVIDENCE.TEST.ORACLE_TAGS", True]
    script = ["tools/train_net.py", "--config-file", model.config, *opts, *oracle]
    done = torchrun(*script)
    assert done.returncode == 0, done.stderr[-4000:]
    two = json.loads((model.output_dir / "inference/results.json").read_text())

    trained = ["MODEL.WEIGHTS", model.output_dir / "model_final.pth", *oracle]
    assert model.cli("train", "--eval-only", opts=trained) is None
    single = json.loads((model.output_dir / "inference/results.json").read_text())
    assert json.dumps(single[measure]) == json.dumps(two[measure])
    assert two["evidence"]["conditioned"] == 5


def test_two_processes_compare_like_one(cli, tiny_config, tiny_weights, tmp_path):
    flags = ["compare", "--methods", "weights", "--resamples", 20, "--output"]
    assert cli(*flags, tmp_path / "one") is None
    config = ["--config-file", tiny_config, "MODEL.WEIGHTS", tiny_weights]
    done = torchrun("-m", "ev_detectron", *flags, tmp_path / "two", *config)
    assert done.returncode == 0, done.stderr

    def rows(folder):
        saved = json.loads((tmp_path / folder / "compare_shapes_test.json").read_text())
        return [{**row, "seconds_per_image": None} for row in saved["rows"]]

    assert rows("one") == rows("two")


def test_a_process_may_have_no_image_to_evaluate(train_net, tiny_config, tmp_path):
    test = json.loads((tiny_config.parent / "instances_test.json").read_text())
    (tmp_path / "one.json").write_text(json.dumps({**test, "images": test["images"][:1]}))
    key = "EVIDENCE.DATASETS.shapes_test"
    opts = [
        f"{key}.INSTANCES",
        tmp_path / "one.json",
        f"{key}.CAPTIONS",
        "",
        "EVIDENCE.TEST.ORACLE_TAGS",
        True,
    ]
    train_net(tmp_path, "--eval-only", opts=opts, processes=2)
    assert (
        json.loads((tmp_path / "inference/results.json").read_text())["evidence"]["conditioned"]
        == 1
    )


def test_an_error_in_training_leaves_no_thread_behind(tiny_config, tmp_path):
    opts = ["OUTPUT_DIR", tmp_path, "SOLVER.BASE_LR", 1e30]
    done = torchrun("tools/train_net.py", "--config-file", tiny_config, *opts)
    assert done.returncode == 1
    assert "error: " in done.stderr and "NaN" in done.stderr


def test_torchrun_on_gpus_waits_as_long_as_detectron2s_launcher(monkeypatch):
    # PyTorch gives NCCL 10 minutes, less than the main process may need to evaluate.
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    join, split = Mock(), Mock(return_value=(None, []))
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    monkeypatch.setattr(torch.distributed, "init_process_group", join)
    monkeypatch.setattr(torch.distributed, "new_subgroups", split)
    launch(lambda: None, device="cuda")
    join.assert_called_once_with("nccl", timeout=DEFAULT_TIMEOUT)
    split.assert_called_once_with(2, timeout=DEFAULT_TIMEOUT)

import json

import pytest
import torch
from detectron2.engine.launch import _find_free_port
from support import run_python, same_state

TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1")


@pytest.fixture
def train_net(tiny_config, tiny_weights):
    def run(output, *flags, opts=(), processes):
        launcher = (*TORCHRUN, "--master-port", _find_free_port()) if processes == 2 else ()
        script = ("tools/train_net.py", "--config-file", tiny_config, *flags)
        done = run_python(
            *launcher, *script, "MODEL.WEIGHTS", tiny_weights, "OUTPUT_DIR", output, *opts
        )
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
    two, one = tmp_path / "two", tmp_path / "one"
    train_net(two, opts=opts, processes=2)
    whole = torch.load(two / "model_final.pth")["model"]

    (two / "last_checkpoint").write_text("model_0000002.pth")
    train_net(two, "--resume", opts=opts, processes=2)
    assert same_state(torch.load(two / "model_final.pth")["model"], whole)

    train_net(one, "--eval-only", opts=["MODEL.WEIGHTS", two / "model_final.pth"], processes=1)
    for name in ("coco_instances_results.json", "results.json"):
        assert (one / "inference" / name).read_text() == (two / "inference" / name).read_text()
    results = json.loads((one / "inference/results.json").read_text())
    assert results["evidence"]["conditioned"] == 5
    assert results["bbox"]["AP"] > 0


@pytest.mark.parametrize(("kind", "measure"), [("deeplab", "sem_seg"), ("captioner", "caption")])
def test_other_tasks_train_in_two_processes_and_evaluate_like_one(request, kind, measure):
    model = request.getfixturevalue(kind)
    opts = ["MODEL.WEIGHTS", model.weights, "OUTPUT_DIR", model.output_dir]
    oracle = ["EVIDENCE.TEST.ORACLE_TAGS", True]
    script = ["tools/train_net.py", "--config-file", model.config, *opts, *oracle]
    done = run_python(*TORCHRUN, "--master-port", _find_free_port(), *script)
    assert done.returncode == 0, done.stderr[-4000:]
    two = json.loads((model.output_dir / "inference/results.json").read_text())

    trained = ["MODEL.WEIGHTS", model.output_dir / "model_final.pth", *oracle]
    assert model.cli("train", "--eval-only", opts=trained) is None
    one = json.loads((model.output_dir / "inference/results.json").read_text())
    assert json.dumps(one[measure]) == json.dumps(two[measure])
    assert two["evidence"]["conditioned"] == 5


def test_two_processes_compare_like_one(cli, tiny_config, tiny_weights, tmp_path):
    flags = ["compare", "--methods", "weights", "--resamples", 20, "--output"]
    assert cli(*flags, tmp_path / "one") is None
    config = ["--config-file", tiny_config, "MODEL.WEIGHTS", tiny_weights]
    launcher = [*TORCHRUN, "--master-port", _find_free_port(), "-m", "ev_detectron"]
    done = run_python(*launcher, *flags, tmp_path / "two", *config)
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

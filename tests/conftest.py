import os
from pathlib import Path

import pytest
import torch
from detectron2.data.detection_utils import read_image
from detectron2.utils.env import seed_all_rng
from filelock import FileLock
from support import TinyModel, write_tiny_config

from ev_detectron import EvidencePredictor, EvidenceTrainer, load_config
from ev_detectron.conditioning.shared_state import cpu_threads


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EV_DETECTRON_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    root = Path(os.getenv("DETECTRON2_DATASETS", "datasets"))
    if marker := item.get_closest_marker("real_data"):
        for folder in marker.args or ["coco_mini"]:
            if not (root / folder).is_dir():
                pytest.skip(f"needs {folder} under DETECTRON2_DATASETS")


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    return write_tiny_config(tmp_path_factory.mktemp("shapes"))


def train(config, folder, iterations):
    opts = ["OUTPUT_DIR", folder, "SOLVER.MAX_ITER", iterations, "DATASETS.TEST", []]
    # Rounding differs between machines. A rate that decays lets any of them settle on a good model.
    opts += ["SOLVER.LR_SCHEDULER_NAME", "WarmupCosineLR", "SOLVER.IMS_PER_BATCH", 4]
    opts += ["EVIDENCE.PRECISION", "exact"]
    seed_all_rng(0)
    # The order of sums, and so the trained model, would depend on the number of cores.
    with cpu_threads(1):
        EvidenceTrainer(load_config(config, opts)).train()
    return folder / "model_final.pth"


@pytest.fixture(scope="session")
def trained(tiny_config, tmp_path_factory):
    """Trains a tiny config once for all of pytest-xdist's workers."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def weights(stem, iterations):
        path = root / f"trained_{stem}/model_final.pth"
        with FileLock(root / f"{stem}.lock"):
            return (
                path
                if path.exists()
                else train(tiny_config.with_stem(stem), path.parent, iterations)
            )

    return weights


@pytest.fixture(scope="session")
def tiny_weights(trained):
    """A checkpoint that has learnt enough to find most of the rectangles."""
    return trained("tiny", 300)


@pytest.fixture(scope="session")
def deeplab_weights(trained):
    return trained("tiny_deeplab", 80)


@pytest.fixture(scope="session")
def captioner_weights(trained):
    return trained("tiny_captioner", 200)


@pytest.fixture(scope="session")
def dense_weights(trained):
    return trained("tiny_dense", 60)


@pytest.fixture
def dense(tiny_config, dense_weights, tmp_path):
    return TinyModel(tiny_config.with_stem("tiny_dense"), dense_weights, tmp_path / "out")


@pytest.fixture
def deeplab(tiny_config, deeplab_weights, tmp_path):
    return TinyModel(tiny_config.with_stem("tiny_deeplab"), deeplab_weights, tmp_path / "out")


@pytest.fixture
def captioner(tiny_config, captioner_weights, tmp_path):
    return TinyModel(tiny_config.with_stem("tiny_captioner"), captioner_weights, tmp_path / "out")


@pytest.fixture
def new_cfg(tiny_config, tmp_path):
    """Makes the tiny config, with no weights."""
    return lambda *opts: load_config(tiny_config, ["OUTPUT_DIR", tmp_path / "out", *opts])


@pytest.fixture
def trained_cfg(new_cfg, tiny_weights):
    return lambda *opts: new_cfg("MODEL.WEIGHTS", tiny_weights, *opts)


@pytest.fixture
def predictor(trained_cfg):
    return lambda *opts: EvidencePredictor(trained_cfg(*opts))


@pytest.fixture(scope="session")
def image_folder(tiny_config):
    return tiny_config.parent / "images"


@pytest.fixture
def image(image_folder):
    return read_image(str(image_folder / "test_1.png"), "BGR")


@pytest.fixture
def cli(tiny_config, tiny_weights, tmp_path):
    return TinyModel(tiny_config, tiny_weights, tmp_path / "out").cli

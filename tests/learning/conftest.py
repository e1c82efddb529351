import pytest
from colours import PATCHES, make_learning_quick

from ev_detectron import load_config


@pytest.fixture(scope="module", autouse=True)
def quick_learning(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        make_learning_quick(patch.setattr)
        # No other test may find the stand-in's features.
        patch.setenv("EV_DETECTRON_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def start(tiny_config, tiny_weights):
    """The config of a Mask R-CNN that finds red, green and blue boxes."""
    opts = ["MODEL.WEIGHTS", tiny_weights, "MODEL.PATCHES.COUNT", PATCHES]
    return load_config(tiny_config, [*opts, "EVIDENCE.OBJECTS.REFINER", "bright"])

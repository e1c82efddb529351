"""`mrcnn-coco` itself. Its trunk comes from Hugging Face."""

import pytest
from PIL import Image
from skimage import data
from support import REPO, run_python

from ev_detectron import Evidence, EvidencePredictor, InputError
from ev_detectron.data.builtin import split_ids
from ev_detectron.evaluation import EvaluationSet
from ev_detectron.paths import shipped_file


@pytest.fixture(scope="module")
def ready():
    return EvidencePredictor.from_model("mrcnn-coco")


def test_the_weights_are_small_and_say_how_they_were_trained(ready):
    assert shipped_file("weights/mrcnn-coco.safetensors").stat().st_size <= 20e6
    provenance = ready.model.provenance
    trained_on = {int(key.split(".")[0]) for key in provenance["training_images"]}
    assert len(trained_on) > 1000
    assert trained_on <= split_ids("coco_mini_train")
    assert len(provenance["commands"]) == 2
    assert all((REPO / command.split()[3]).is_file() for command in provenance["commands"])


def test_evidence_moves_what_it_names_and_erases_nothing_else(ready):
    encoded = ready.encode(data.coffee()[:, :, ::-1])

    def best(name, evidence=None):
        instances = ready(encoded, evidence)["instances"]
        return max(
            instances.scores[instances.pred_classes == ready.class_names.index(name)].tolist(),
            default=0,
        )

    assert best("spoon", Evidence(captions=["a spoon on a saucer"])) > best("spoon")
    assert best("spoon", Evidence(tags=["spoon"])) > best("spoon")
    assert best("cup", Evidence(tags=["spoon"])) == pytest.approx(best("cup"), abs=0.02)
    assert best("cup", Evidence(absent_tags=["cup"])) == 0 < best("cup")


def test_the_demo_prints_a_change_and_draws_it(tmp_path):
    done = run_python(REPO / "tools/demo.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "removed vase" in done.stdout
    with Image.open(tmp_path / "output/demo/pictures/coffee.png.jpg") as picture:
        assert picture.width > 2 * picture.height


@pytest.mark.real_data
def test_its_training_images_are_left_out_of_evaluation(ready):
    assert EvaluationSet(ready.cfg, "coco_mini_test", ready.model).left_out == 0
    with pytest.raises(InputError, match="trained on every image"):
        EvaluationSet(ready.cfg, "coco_mini_train", ready.model)

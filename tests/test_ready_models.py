"""The ready models themselves. Their trunks come from Hugging Face."""

import pytest
from PIL import Image
from skimage import data
from support import REPO, run_python

from ev_detectron import Evidence, EvidencePredictor
from ev_detectron.evaluation import EvaluationSet
from ev_detectron.loading.config_files import ready_models
from ev_detectron.paths import shipped_file


@pytest.fixture(scope="module")
def ready():
    return EvidencePredictor.from_model("detr-coco")


@pytest.mark.parametrize("name", ready_models())
def test_the_weights_are_small_and_say_how_they_were_trained(name):
    assert shipped_file(f"weights/{name}.safetensors").stat().st_size <= 20e6
    predictor = EvidencePredictor.from_model(name)
    provenance, splits = predictor.model.provenance, predictor.cfg.DATASETS.TRAIN
    trained_on = {key.split(".")[0].lstrip("0") for key in provenance["training_images"]}
    listed = {
        line.lstrip("0")
        for split in splits
        for line in shipped_file(f"data/datasets/splits/{split}.txt").read_text().split()
    }
    assert trained_on <= listed
    assert len(trained_on) > 0.9 * len(listed)
    assert provenance["commands"]
    assert all((REPO / command.split()[3]).is_file() for command in provenance["commands"])


@pytest.mark.parametrize("name", ["deeplab-voc", "deeplab-nyu"])
def test_deeplab_finds_the_astronaut_and_tags_move_her_area(name):
    predictor, image = EvidencePredictor.from_model(name), data.astronaut()[:, :, ::-1]
    encoded = predictor.encode(image)

    def share(evidence=None):
        labels = predictor(encoded, evidence)["sem_seg"].argmax(dim=0)
        return (labels == predictor.class_names.index("person")).float().mean()

    assert share(Evidence(tags=["person"])) > share() > 0.1
    assert share(Evidence(captions=["a woman in a space suit"])) > share()
    certain = EvidencePredictor.from_model(name, opts=["EVIDENCE.POSTERIOR.ABSENT", 1])
    labels = certain(image, {"absent_tags": ["person"]})["sem_seg"].argmax(dim=0)
    assert predictor.class_names.index("person") not in labels


def test_the_small_mask_rcnn_loses_its_false_vase_to_tags():
    predictor = EvidencePredictor.from_model("mrcnn-coco")
    encoded = predictor.encode(data.coffee()[:, :, ::-1])
    tags = Evidence(tags=["cup", "spoon", "table"], tags_exhaustive=True)
    before, after = (predictor(encoded, given)["instances"].pred_classes for given in (None, tags))
    assert predictor.class_names.index("vase") in set(before.tolist()) - set(after.tolist())


def test_steps_on_the_trunk_move_boxes_and_follow_only_a_likely_caption():
    predictor = EvidencePredictor.from_model("mrcnn-caption")
    encoded = predictor.encode(data.coffee()[:, :, ::-1])

    def best(name, evidence=None):
        found = predictor(encoded, evidence)["instances"]
        return found[found.pred_classes == predictor.class_names.index(name)][:1]

    caption = {"captions": ["a cup and a spoon on a table"]}
    before, after = best("dining table"), best("dining table", caption)
    assert after.scores[0] > before.scores[0]
    assert not after.pred_boxes.tensor.equal(before.pred_boxes.tensor)
    assert not (best("giraffe", {"captions": ["a giraffe in a field"]}).scores > 0.1).any()


def test_the_captioner_speaks_of_what_is_tagged():
    predictor = EvidencePredictor.from_model("sat-coco")
    encoded = predictor.encode(data.chelsea()[:, :, ::-1])
    for place in ("laptop", "bed"):
        caption = predictor(encoded, Evidence(tags=["cat", place], tags_exhaustive=True))["caption"]
        assert {"cat", place} <= set(caption.split())


def test_evidence_moves_what_it_names_and_a_wrong_tag_does_no_harm(ready):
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
    assert best("cup", Evidence(absent_tags=["cup"])) > 0.5
    assert best("spoon", Evidence(captions=["a cup with no spoon"])) < best("spoon")
    assert best("giraffe", Evidence(tags=["giraffe"])) < 0.1


@pytest.mark.parametrize("name", ["detr-coco", "mrcnn-coco"])
def test_the_detectors_ship_calibrated_for_their_own_weights(name):
    calibration = EvidencePredictor.from_model(name, masks="sam2").model.refinement.calibration
    assert (calibration.dataset, calibration.refiner) == ("coco_mini_tune", "sam2")


def test_the_demo_prints_a_change_and_draws_it(tmp_path):
    done = run_python(REPO / "tools/demo.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert " bench: 0." in done.stdout
    with Image.open(tmp_path / "output/demo/pictures/garage.png.jpg") as picture:
        assert picture.width > 2 * picture.height


@pytest.mark.real_data
def test_its_training_images_are_left_out_of_evaluation(ready):
    assert EvaluationSet(ready.cfg, "coco_mini_test", ready.model).left_out == 0
    unseen = EvaluationSet(ready.cfg, "coco_mini_train", ready.model).records
    assert not any(record["annotations"] for record in unseen)


def test_dense_nyu_sees_a_floor_below_and_a_wall_behind_and_has_an_energy():
    predictor = EvidencePredictor.from_model("dense-nyu")
    garage = predictor.encode(data.stereo_motorcycle()[0][:, :, ::-1])
    depth, normals = (predictor(garage)[name] for name in ("depth", "normals"))
    assert depth[0, -40:].median() < 0.8 * depth[0, :80].median()
    assert normals[1, -40:].median() < -0.7
    assert predictor.calibration.dataset == "nyuv2_tune"
    assert -4 < predictor.energy(garage)["energy"] < 10

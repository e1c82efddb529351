"""Models that were built without ev_detectron, with random weights."""

import shutil

import pytest
import torch
from colours import PATCHES, Collection, scene
from detectron2.structures import Boxes, Instances
from library_models import saved_model
from stock_models import NAMES, stock_inputs, stock_model

from ev_detectron import EvidencePredictor, InputError, learn, load_config, with_evidence
from ev_detectron.evidence import ClassNames
from ev_detectron.modeling.meta_arch.learned import LearnedModel
from ev_detectron.modeling.patches.corrector import Corrector
from ev_detectron.modeling.patches.reader import PatchReader


@pytest.fixture(scope="module")
def extend():
    reader = PatchReader(PATCHES)

    def learned(kind, correctors, names=NAMES):
        old = with_evidence(stock_model(kind), NAMES).model
        return LearnedModel(old, ClassNames(names), reader, correctors, [], [], input_format="BGR")

    return learned


@pytest.mark.parametrize("kind", ["fpn", "cascade", "retinanet"])
def test_a_corrector_reaches_the_detections_and_a_class_can_be_left_out(extend, kind):
    with torch.no_grad():
        plain = stock_model(kind)(stock_inputs())[0]["instances"]
        kept = extend(kind, [], NAMES[:0:-1])(stock_inputs())[0]["instances"]
        corrector = Corrector(1, 4)
        corrector.reach[:], corrector.weights[0, 1] = 0, 1000
        corrected = extend(kind, [corrector])(stock_inputs())[0]["instances"]
    plain = plain[plain.pred_classes > 0]
    assert torch.equal(kept.scores, plain.scores) and len(plain)
    assert torch.equal(kept.pred_classes, 2 - plain.pred_classes)
    assert corrected.pred_classes[:3].tolist() == [1] * 3


def test_a_sure_new_class_takes_its_object_from_an_old_one(extend):
    def found(scores, classes):
        boxes = Boxes(torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30]]))
        fields = {"scores": torch.tensor(scores), "pred_classes": torch.tensor(classes)}
        return [{"instances": Instances((40, 40), pred_boxes=boxes, **fields)}]

    (joined,) = extend("fpn", [])._joined(found([0.99, 0.98], [0, 1]), found([0.95, 0.6], [3, 3]))
    assert joined["instances"].pred_classes.tolist() == [1, 3, 3, 0]


def test_a_hugging_face_model_goes_into_the_folder(tmp_path):
    source = saved_model("detr", tmp_path / "detr")
    collection, photo = Collection(tmp_path, [["red"]] * 4), scene(["red"], 9)[0]
    cfg = load_config(model=source, opts=["MODEL.PATCHES.COUNT", PATCHES])
    before = EvidencePredictor(cfg).encode(photo)["label_logits"]
    tags = collection.tags({"red": "red box"})
    learn(collection.photos, tmp_path / "m", model=cfg, evidence=tags, masks="model")
    shutil.rmtree(source)
    predictor = EvidencePredictor.from_model(tmp_path / "m")
    assert torch.allclose(predictor.encode(photo)["label_logits"], before, atol=1e-4)
    assert len(predictor(photo, {"tags": ["red box"]})["instances"])


def test_a_model_of_another_task_is_refused(captioner, tmp_path):
    with pytest.raises(InputError, match="Only detectors and label-map models learn"):
        learn(Collection(tmp_path, [["red"]]).photos, tmp_path / "m", model=captioner.cfg())

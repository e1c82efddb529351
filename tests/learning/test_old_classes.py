"""A shifted domain: in these collections, what the old model calls red is to be called blue."""

import pytest
import torch
from colours import PATCHES, Collection, scene, seen_on
from PIL import Image
from support import same_instances

from ev_detectron import Evidence, EvidencePredictor, learn
from ev_detectron.learning import preparation, teaching
from ev_detectron.learning.old_classes.fitting import fit_corrector


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    return Collection(tmp_path_factory.mktemp("shifted"), [["red"], ["red", "green"]] * 13)


@pytest.fixture(scope="module")
def learned(shifted, start):
    output, tags = shifted.root / "model", shifted.tags({"red": "blue box"})
    return output, learn(shifted.photos, output, model=start, evidence=tags, masks="model")


def test_tags_correct_the_class_on_new_images_and_the_report_says_so(learned, start):
    assert seen_on(EvidencePredictor(start), ["red"])[0] == {"red": "red box"}
    assert seen_on(learned[0], ["red"])[0] == {"red": "blue box"}
    (row,) = learned[1].by_class
    assert (row.name, row.measure, row.images) == ("blue box", "agreement", 5)
    assert row.after > row.before + 50 and learned[1].verdict == "better"


def test_a_class_that_no_tag_names_is_not_taught_as_background(learned):
    assert seen_on(learned[0], ["red", "green"])[0] == {"red": "blue box", "green": "green box"}


def test_scores_far_from_the_collection_stay_exactly_as_they_were(learned, start):
    photo = 255 - scene([], 0)[0] // 8
    old, new = EvidencePredictor(start), EvidencePredictor.from_model(learned[0])
    assert new.model.correctors
    assert torch.equal(*(predictor.encode(photo)["box_logits"] for predictor in (old, new)))


def test_the_new_model_takes_evidence(learned):
    absent = Evidence(absent_tags=["blue box"])
    predictor = EvidencePredictor.from_model(learned[0], method="prune")
    assert seen_on(predictor, ["red"], absent)[0]["red"] != "blue box"


def test_labels_teach_that_a_detection_is_false(start, tmp_path):
    collection = Collection(tmp_path, [["red", "green"]] * 15)
    # The file lists red boxes, and has none.
    labels = collection.labels({"green": "green box", "blue": "red box"})
    learn(collection.photos, tmp_path / "m", model=start, labels=labels, masks="model")
    assert seen_on(tmp_path / "m", ["red", "green"])[0] == {"red": None, "green": "green box"}


def harmful(rows, progress, **options):
    corrector = fit_corrector(rows, progress, is_needed=True)
    corrector.weights[:, -1] -= 100
    return corrector


def test_a_model_that_got_worse_is_not_handed_back(start, tmp_path, monkeypatch):
    monkeypatch.setattr(teaching, "fit_corrector", harmful)
    collection = Collection(tmp_path, [["red"]] * 10)
    tags = collection.tags({"red": "red box"})
    report = learn(collection.photos, tmp_path / "m", model=start, evidence=tags, masks="model")
    assert report.verdict == "unchanged" and "was dropped" in str(report)
    photo = scene(["red"], 50)[0][..., ::-1]
    old, new = EvidencePredictor(start), EvidencePredictor.from_model(tmp_path / "m")
    assert same_instances(old(photo), new(photo))


def test_dark_photos_are_restored_even_if_the_corrector_is_dropped(start, tmp_path, monkeypatch):
    monkeypatch.setattr(preparation, "_TRIALS", {"EVIDENCE.PHOTOS.RESTORE": True})
    monkeypatch.setattr(teaching, "fit_corrector", harmful)
    collection = Collection(tmp_path, [["red"], ["green"]] * 10)
    for path in collection.photos.iterdir():
        Image.open(path).point(lambda value: value // 2).save(path)
    tags = collection.tags({"red": "red box", "green": "green box"})
    report = learn(collection.photos, tmp_path / "m", model=start, evidence=tags, masks="model")
    predictor = EvidencePredictor.from_model(tmp_path / "m")
    assert "was dropped" in str(report) and not predictor.model.correctors
    assert predictor.inputs(scene(["red"], 50)[0] // 2)["image"].max() > 200


def test_without_evidence_it_claims_no_gain(start, tmp_path):
    collection = Collection(tmp_path, [["red"]] * 6)
    report = learn(collection.photos, tmp_path / "m", model=start)
    assert report.verdict in ("unchecked", "unchanged") and not report.by_class


def test_a_label_map_learns_an_old_class_from_labels_and_a_new_one_from_tags(deeplab, tmp_path):
    cfg = deeplab.cfg("MODEL.PATCHES.COUNT", PATCHES)
    first = Collection(tmp_path / "first", [["red"], ["red", "green"]] * 5)
    report = learn(
        first.photos, tmp_path / "m1", model=cfg, labels=first.labels({"red": "blue box"})
    )
    assert report.by_class[0].measure == "IoU" and report.by_class[0].after > 50
    second = Collection(tmp_path / "second", [["grey"], ["grey", "green"]] * 5)
    tags = second.tags({"grey": "stone"})
    learn(second.photos, tmp_path / "m2", model=tmp_path / "m1", evidence=tags, add_classes="stone")
    predictor = EvidencePredictor.from_model(tmp_path / "m2")
    assert seen_on(predictor, ["red", "green"])[0] == {"red": "blue box", "green": "green box"}
    assert seen_on(predictor, ["grey"])[0] == {"grey": "stone"}

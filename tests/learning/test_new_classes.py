import pytest
from colours import Collection, scene, seen_on
from detectron2.modeling import META_ARCH_REGISTRY

from ev_detectron import Evidence, EvidencePredictor, InputError, learn, load_config
from ev_detectron.evidence import Claim, ClassNames
from ev_detectron.labelling.image_files import ImageFile
from ev_detectron.learning.class_list import choose_classes
from ev_detectron.learning.examples import Example
from ev_detectron.learning.new_classes import lessons
from ev_detectron.learning.student import Student
from ev_detectron.learning.work import Work

OLD = ["red box", "green box", "blue box"]


@pytest.fixture(scope="module")
def stones(tmp_path_factory):
    return Collection(tmp_path_factory.mktemp("stones"), [["grey"], ["grey", "red"], ["red"]] * 5)


@pytest.fixture(scope="module")
def with_stone(stones, start):
    """A model of the old classes and of one more, which it has learned from tags alone."""
    output, tags = stones.root / "model", stones.tags({"grey": "stone"})
    options = {"evidence": tags, "add_classes": "stone", "masks": "model"}
    return output, learn(stones.photos, output, model=start, **options)


def test_one_model_labels_the_old_classes_and_one_from_tags(with_stone):
    predictor = EvidencePredictor.from_model(with_stone[0])
    assert predictor.class_names == [*OLD, "stone"]
    assert predictor.model.classes.category_ids == [1, 7, 90, 91]
    assert seen_on(predictor, ["grey", "blue"])[0] == {"grey": "stone", "blue": "blue box"}
    assert with_stone[1].verdict == "better"
    assert "Only 10 images show 'stone'." in with_stone[1].lacks[0]


def test_a_new_class_takes_evidence_and_clicks(with_stone):
    predictor = EvidencePredictor.from_model(with_stone[0], masks="bright")
    only_red = Evidence(tags=["red box"], tags_exhaustive=True)
    assert seen_on(predictor, ["grey", "red"], only_red, least=0.9)[0]["grey"] is None
    x, y, width, height = scene(["green"], 1000)[1][0]
    clicked = Evidence(objects=[{"class": "stone", "bbox": [x, y, width, height]}])
    classes, found = seen_on(predictor, ["green"], clicked)
    assert classes == {"green": "stone"} and found.pred_masks[0, y + 5, x + 5]


def test_learning_again_keeps_a_class_that_the_collection_lacks(with_stone, tmp_path):
    collection = Collection(tmp_path, [["olive"]] * 6)
    options = {"labels": collection.labels({"olive": "moss"}), "masks": "model"}
    # Without an old class, the model is a detector of its own.
    learn(
        collection.photos, tmp_path / "m", model=with_stone[0], classes=["moss", "stone"], **options
    )
    cfg = load_config(model=tmp_path / "m")
    predictor = EvidencePredictor(cfg)
    assert type(predictor.model) is META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)
    assert sorted(predictor.class_names) == ["moss", "stone"]
    assert seen_on(predictor, ["olive", "grey"])[0] == {"olive": "moss", "grey": "stone"}
    assert sorted(path.name for path in (tmp_path / "m").iterdir()) == [
        "model.json",
        "weights.safetensors",
    ]


def test_an_image_that_leaves_a_class_unknown_teaches_nothing_against_it(start, tmp_path):
    collection = Collection(tmp_path, [["grey"]] * 4 + [["olive", "grey"]] * 2 + [["olive"]] * 4)
    tagged = [{0: Claim(True)}] * 4 + [{1: Claim(True)}] * 5 + [{0: Claim(False), 1: Claim(True)}]
    examples = [
        Example(ImageFile(collection.photos / name, name), claims=claims, photo=name)
        for name, claims in zip(collection.scenes, tagged, strict=True)
    ]
    student = Student(EvidencePredictor(start), ClassNames(["stone", "moss"]))
    taught = lessons.Lessons(student, examples, [0, 1], Work(lambda *_: None, 0)).all()
    assert len(taught) == len(examples)
    for name, (_, targets) in zip(["04.png", "05.png"], taught[4:6], strict=True):
        x, y, width, height = collection.scenes[name]["grey"]
        rows, columns = targets.known.shape[1:]
        assert not targets.known[
            0, (y + height // 2) * rows // 64, (x + width // 2) * columns // 96
        ]
        assert targets.known[0].float().mean() < 0.4
    assert taught[-1][1].known[0].all()


def test_a_new_class_that_nothing_shows_is_refused(stones, start, tmp_path):
    with pytest.raises(InputError, match=r"'gren box' is a new class.*Did you mean 'green box'"):
        learn(stones.photos, tmp_path / "m", model=start, classes=["red box", "gren box"])
    assert not (tmp_path / "m").exists()


def test_old_classes_keep_their_spelling_and_ids_and_a_kind_is_a_new_class():
    old = ClassNames(["person", "bicycle", "bird"], [1, 2, 16], aliases={"person": ["rider"]})
    chosen = choose_classes(
        old, ["Bicycles", "penguin", " bird", "Penguin"], ["RBC"], of_pixels=False
    )
    assert chosen.names == ["bicycle", "penguin", "bird", "RBC"]
    assert chosen.category_ids == [2, 17, 16, 18] and not chosen.aliases
    assert choose_classes(old, ["RBC", "WBC"], [], of_pixels=False).category_ids == [1, 2]

import json
from pathlib import Path

import numpy as np
import pytest
from detectron2.evaluation import DatasetEvaluator
from PIL import Image
from support import CLASS_NAMES, write_shapes

from ev_detectron import EvidenceTrainer, InputError
from ev_detectron.loading.models import load_model


@pytest.fixture
def data_set(tmp_path):
    """Writes the same labelled images, and gives the options that register them under a name."""

    def make(name, change=lambda content: None):
        files = write_shapes(tmp_path / name, "own", 5, seed=2)
        content = json.loads(Path(files["INSTANCES"]).read_text())
        change(content)
        Path(files["INSTANCES"]).write_text(json.dumps(content))
        return f"EVIDENCE.DATASETS.{name}", {key: files[key] for key in ("IMAGES", "INSTANCES")}

    return make


def reorder(content):
    new_ids = {1: 30, 7: 10, 90: 20}
    for category in content["categories"]:
        category.update(id=new_ids[category["id"]], name=category["name"].title())
    for annotation in content["annotations"]:
        annotation["category_id"] = new_ids[annotation["category_id"]]
    content["categories"].append({"id": 5, "name": "never used"})


def name_images(content):
    for entries, key in ((content["images"], "id"), (content["annotations"], "image_id")):
        for entry in entries:
            entry[key] = f"photo {entry[key]}"


def evaluate(cfg, trainer=EvidenceTrainer):
    return trainer.test(cfg, load_model(cfg))


def class_indices(records):
    return [[obj["category_id"] for obj in record.get("annotations", [])] for record in records]


def test_a_test_set_scores_the_same_whatever_its_ids_and_order(data_set, trained_cfg):
    scores = []
    for name, change in (("tidy", len), ("reordered", reorder), ("named", name_images)):
        opts = ["DATASETS.TEST", [name], "EVIDENCE.TEST.ORACLE_TAGS", True]
        cfg = trained_cfg(*data_set(name, change), *opts, "EVIDENCE.METHOD", "posterior")
        scores.append(evaluate(cfg)["segm"])
        if name == "reordered":
            written = Path(cfg.OUTPUT_DIR, "inference/coco_instances_results.json").read_text()
            assert {found["category_id"] for found in json.loads(written)} <= {10, 20, 30}
    assert scores[0]["AP"] > 0
    assert scores[1:] == [pytest.approx(scores[0], nan_ok=True)] * 2


def test_an_evaluator_of_ones_own_never_meets_renumbered_classes(data_set, trained_cfg):
    class Trainer(EvidenceTrainer):
        @classmethod
        def build_evaluator(cls, *arguments):
            return DatasetEvaluator()

    with pytest.raises(InputError, match="not numbered as the model's"):
        evaluate(trained_cfg(*data_set("other", reorder), "DATASETS.TEST", ["other"]), Trainer)


def test_label_maps_in_another_order_score_the_same(deeplab, tmp_path):
    write_shapes(tmp_path, "own", 3, seed=2)
    entry = {"IMAGES": str(tmp_path / "images"), "LABELS": str(tmp_path / "labels")}

    def score(names):
        data = {**entry, "CLASSES": names}
        cfg = deeplab.cfg("EVIDENCE.DATASETS.maps", data, "DATASETS.TEST", ["maps"])
        return evaluate(cfg)["sem_seg"]

    expected = score(["background", *CLASS_NAMES])
    for path in (tmp_path / "labels").iterdir():
        labels = np.asarray(Image.open(path))
        Image.fromarray(np.where(labels == 255, labels, 4 - labels)).save(path)
    assert score(["unused", *CLASS_NAMES[::-1], "background"]) == pytest.approx(
        expected, nan_ok=True
    )


def test_training_sets_in_different_orders_teach_the_same_classes(data_set, new_cfg):
    opts = [*data_set("first"), *data_set("second", reorder), "DATASETS.TRAIN", ["first", "second"]]
    indices = class_indices(EvidenceTrainer(new_cfg(*opts))._records)
    assert indices[:4] == indices[4:]


@pytest.mark.parametrize("count", [3, 4])
def test_roboflows_parent_category_is_a_class_only_where_the_model_has_room(
    data_set, new_cfg, count
):
    def add_parent(content):
        for category in content["categories"]:
            category["supercategory"] = "red box"
        content["categories"].insert(0, {"id": 0, "name": "red box", "supercategory": "none"})

    sets = {"TRAIN": ["exported"], "TEST": ["exported"]}
    opts = ["DATASETS", sets, "MODEL.ROI_HEADS.NUM_CLASSES", count]
    trainer = EvidenceTrainer(new_cfg(*data_set("exported", add_parent), *opts))
    classes = trainer.evidence_model.classes
    assert (classes.names[-3:], classes.index("red box")) == (CLASS_NAMES, count - 3)
    tidy = EvidenceTrainer(new_cfg(*data_set("plain"), "DATASETS.TRAIN", ["plain"]))
    assert class_indices(trainer._records) == [
        [index + count - 3 for index in image] for image in class_indices(tidy._records)
    ]


@pytest.mark.parametrize("split", ["TRAIN", "TEST"])
def test_an_image_of_another_size_than_its_labels_stops_the_run_at_its_start(
    data_set, new_cfg, split
):
    opts = data_set("resized", lambda content: content["images"][1].update(width=192, height=128))
    with pytest.raises(InputError, match=r"own_1\.png is 96x64, but its labels say 192x128"):
        EvidenceTrainer(new_cfg(*opts, f"DATASETS.{split}", ["resized"]))


def test_a_test_object_without_a_mask_is_named_before_training(data_set, new_cfg, monkeypatch):
    opts = data_set("boxed", lambda content: content["annotations"][1].pop("segmentation"))
    warnings = []
    monkeypatch.setattr("logging.Logger.warning", lambda _, text: warnings.append(text))
    EvidenceTrainer(new_cfg(*opts, "DATASETS.TEST", ["boxed"]))
    assert any("Mask AP is left out" in text and "annotation 1 " in text for text in warnings)


def test_label_maps_with_two_classes_of_one_name_stop_the_run_at_its_start(deeplab):
    names = ["background", "box", "box", "blue box"]
    cfg = deeplab.cfg("EVIDENCE.DATASETS.pixels_train.CLASSES", names)
    with pytest.raises(InputError, match="are named 'box'"):
        EvidenceTrainer(cfg)

import json
import uuid
from pathlib import Path

import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from support import CLASS_NAMES

from ev_detectron import EvidenceTrainer, InputError
from ev_detectron.data import image_key, register_config_datasets
from ev_detectron.loading import load_model


def evaluate(cfg, model=None):
    return EvidenceTrainer.test(cfg, model or load_model(cfg))


@pytest.fixture
def own_records(trained_cfg):
    """A data set registered from Python, with no JSON file behind it."""
    register_config_datasets(trained_cfg())
    name, records = uuid.uuid4().hex, DatasetCatalog.get("shapes_test")
    DatasetCatalog.register(name, lambda: records)
    MetadataCatalog.get(name).thing_classes = CLASS_NAMES
    return name, records


def test_results_are_labelled_and_use_the_data_sets_category_ids(trained_cfg):
    cfg = trained_cfg("EVIDENCE.TEST.ORACLE_TAGS", True)
    assert evaluate(cfg)["evidence"]["oracle_tags"] == 1
    folder = Path(cfg.OUTPUT_DIR, "inference")
    assert (
        "with 1 caption and oracle tags"
        in json.loads((folder / "results.json").read_text())["data"]
    )
    detections = json.loads((folder / "coco_instances_results.json").read_text())
    assert {detection["category_id"] for detection in detections} == {1, 7, 90}


def test_fallbacks_are_counted_and_score_as_plain(trained_cfg):
    broken = evaluate(trained_cfg("EVIDENCE.WEIGHTS.LR", 1e30))
    assert (broken["evidence"]["fallback"], broken["evidence"]["conditioned"]) == (5, 0)
    assert (
        broken["bbox"]["AP"] == evaluate(trained_cfg("EVIDENCE.METHOD", "none"))["bbox"]["AP"] > 0
    )


def test_a_changed_data_set_never_meets_old_ground_truth(trained_cfg, own_records):
    name, records = own_records
    cfg = trained_cfg("DATASETS.TEST", [name], "EVIDENCE.METHOD", "none")
    assert (
        evaluate(cfg)["bbox"]["AP"]
        == evaluate(trained_cfg("EVIDENCE.METHOD", "none"))["bbox"]["AP"]
        > 0
    )
    for annotation in (a for record in records for a in record["annotations"]):
        annotation["bbox"] = [0, 0, 1, 1]
    assert evaluate(cfg)["bbox"]["AP"] == 0


def test_training_images_leave_the_ground_truth_too(trained_cfg, own_records):
    name, records = own_records
    cfg = trained_cfg("DATASETS.TEST", [name], "EVIDENCE.METHOD", "none")
    model = load_model(cfg)
    model.provenance["training_images"] = [image_key(records[0])]
    skipping = evaluate(cfg, model)
    assert skipping["evidence"]["training_images_left_out"] == 1
    del records[0]
    assert skipping["bbox"]["AP"] == evaluate(cfg)["bbox"]["AP"]


def test_a_data_set_with_other_classes_is_refused(trained_cfg):
    with pytest.raises(InputError, match="the model lacks 'green box'"):
        evaluate(trained_cfg("EVIDENCE.CLASS_NAMES", ["red box", "green ball", "blue ball"]))

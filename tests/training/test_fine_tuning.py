"""Training on new labels, from weights and a config that were made for others."""

import json
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from support import state_of, write_shapes

from ev_detectron import EvidenceTrainer, InputError, load_config
from ev_detectron.data import image_key, load_records
from ev_detectron.loading import load_model
from ev_detectron.loading.config_files import ready_models
from ev_detectron.loading.models import build_model
from ev_detectron.modeling.trainable import trainable_values

DETECTOR = ["backbone", "proposal_generator", "roi_heads"]


@pytest.fixture
def on_new_data(trained_cfg, tmp_path):
    """Makes the config for some files of a new data set, whose classes may have other names."""

    def make(*opts, kinds=("INSTANCES",), names=None):
        files = write_shapes(tmp_path, "new", 6, seed=7)
        if names:
            content = json.loads(Path(files["INSTANCES"]).read_text())
            ids = [1, 7, 90, 91]
            content["categories"] = [{"id": i, "name": n} for i, n in zip(ids, names, strict=False)]
            Path(files["INSTANCES"]).write_text(json.dumps(content))
        entry = {key: files[key] for key in ("IMAGES", *kinds)}
        sets = {"TRAIN": ["new"], "TEST": []}
        return trained_cfg("EVIDENCE.DATASETS.new", entry, "DATASETS", sets, *opts)

    return make


def moved_modules(cfg):
    trainer = EvidenceTrainer(cfg)
    trainer.resume_or_load(resume=False)
    before = state_of(trainer.evidence_model)
    trainer.train()
    after = state_of(trainer.evidence_model)
    return {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])}


@pytest.mark.parametrize("name", ready_models())
def test_a_ready_config_trains_its_primary_task_and_caches_only_what_is_frozen(name):
    cfg = load_config(model=name)
    model = build_model(cfg)
    trainable = trainable_values(model)
    outputs = [beliefs.name for beliefs in model.belief_sets]
    outputs += [f"predicted_{domain}" for domain in model.domains]
    assert outputs and set(outputs) <= trainable
    assert not trainable & set(cfg.EVIDENCE.TRAIN.CACHE_FEATURES)


def test_new_classes_without_captions_train_the_detector_and_drop_the_caption_head(
    on_new_data, tmp_path
):
    names, head = ["ant", "bee", "cod", "doe"], ("EVIDENCE.CAPTION_HEAD.IN_FEATURE", "presence")
    with pytest.raises(InputError, match=r"Set MODEL\.ROI_HEADS\.NUM_CLASSES 4"):
        EvidenceTrainer(on_new_data(*head, names=names))
    cfg = on_new_data(*head, "MODEL.ROI_HEADS.NUM_CLASSES", 4, names=names)
    assert moved_modules(cfg) == {*DETECTOR, "evidence_heads"}
    model = load_model(cfg, resume=True)
    assert model.classes.names == names
    heads = model.evidence_heads.named_heads()
    assert [name for name, head in heads if head.has_weights] == ["tags"]


def test_an_inherited_test_set_of_other_classes_is_named_with_its_key(on_new_data):
    with pytest.raises(InputError, match=r"(?s)'shapes_test' has 3 classes.*DATASETS\.TEST"):
        EvidenceTrainer(on_new_data("DATASETS.TEST", ["shapes_test"], names=["a", "b", "c"]))


def test_a_test_set_that_the_starting_weights_saw_stops_the_run_at_its_start(new_cfg, tmp_path):
    first = EvidenceTrainer(new_cfg())
    seen = [image_key(record) for record in load_records("shapes_test")]
    first.evidence_model.provenance["training_images"] = seen
    (tmp_path / "out").mkdir(exist_ok=True)
    first.checkpointer.save("start")
    second = EvidenceTrainer(new_cfg("MODEL.WEIGHTS", tmp_path / "out/start.pth"))
    with pytest.raises(InputError, match="trained on every image of 'shapes_test'"):
        second.resume_or_load(resume=False)


def test_a_frozen_classifier_never_takes_other_classes_names(on_new_data):
    names = ["blue box", "green box", "red box"]
    cfg = on_new_data("EVIDENCE.TRAIN.FROZEN", DETECTOR, names=names)
    with pytest.raises(InputError, match=r"other classes .* are frozen"):
        moved_modules(cfg)
    cfg.EVIDENCE.CLASS_NAMES = names
    assert moved_modules(cfg) == {"evidence_heads"}


def test_captions_alone_leave_the_detector_as_it_was(on_new_data):
    assert moved_modules(on_new_data(kinds=["CAPTIONS"])) == {"evidence_heads"}


def test_labels_that_reach_no_trainable_weight_stop_the_run(on_new_data):
    cfg = on_new_data("EVIDENCE.TRAIN.FROZEN", [*DETECTOR, "evidence_heads.tags"])
    with pytest.raises(InputError, match=r"No label of DATASETS\.TRAIN reaches a weight"):
        moved_modules(cfg)


def test_a_term_on_frozen_layers_stops_the_run(on_new_data):
    cfg = on_new_data("EVIDENCE.TRAIN.FROZEN", DETECTOR, "CONSISTENCY.TERMS", [["masks", "edges"]])
    with pytest.raises(InputError, match="can train nothing"):
        moved_modules(cfg)


def test_a_run_does_not_resume_with_other_layers_frozen(on_new_data):
    moved_modules(on_new_data("EVIDENCE.TRAIN.FROZEN", DETECTOR, "SOLVER.MAX_ITER", 1))
    with pytest.raises(InputError, match="trained other layers"):
        EvidenceTrainer(on_new_data()).resume_or_load(resume=True)


@pytest.mark.parametrize(
    ("opts", "names"),
    [
        (["EVIDENCE.TRAIN.FROZEN", DETECTOR], None),
        (["EVIDENCE.CAPTION_HEAD.IN_FEATURE", "presence"], ["ant", "bee", "cod"]),
    ],
)
def test_the_starting_weights_are_read_whole_once(on_new_data, monkeypatch, opts, names):
    cfg = on_new_data(*opts, names=names)
    monkeypatch.setattr(torch, "load", load := Mock(wraps=torch.load))
    EvidenceTrainer(cfg).resume_or_load(resume=False)
    assert sum(not call.kwargs.get("mmap") for call in load.call_args_list) == 1

"""Consistency terms in the trainer, for each kind of model."""

import json
from pathlib import Path

import pytest
import torch
from detectron2.utils.events import EventStorage
from support import same_state, state_of

from ev_detectron import EvidencePredictor, EvidenceTrainer, InputError, load_config
from ev_detectron.loading import export_weights, load_model

NO_TEST = ("DATASETS.TEST", [])
TERMS, FUNCTIONS = "CONSISTENCY.TERMS", "CONSISTENCY.FUNCTIONS"
SMALL_FUNCTIONS = (f"{FUNCTIONS}.WIDTHS", [8, 8], f"{FUNCTIONS}.MAX_ITER", 3)


def train(cfg, *, resume=False):
    Path(cfg.OUTPUT_DIR).mkdir(exist_ok=True)
    torch.manual_seed(int(resume))
    trainer = EvidenceTrainer(cfg)
    trainer.resume_or_load(resume=resume)
    trainer.train()
    return trainer.evidence_model


def logged(cfg):
    return [json.loads(line) for line in Path(cfg.OUTPUT_DIR, "metrics.json").open()]


def reached_by(cfg, loss):
    """The modules, two levels deep, to which one loss gives a gradient."""
    trainer = EvidenceTrainer(cfg)
    trainer.resume_or_load(resume=False)
    batch = next(iter(trainer.data_loader))
    with EventStorage():
        trainer.model(batch)[loss].backward()
    parameters = trainer.evidence_model.named_parameters()
    names = (name for name, weight in parameters if weight.grad is not None and weight.grad.any())
    return {".".join(name.split(".")[:2]) for name in names}


def test_mask_terms_reach_the_heads_that_they_are_about(trained_cfg):
    cfg = trained_cfg(*NO_TEST, TERMS, [["masks", "edges"], ["masks", "tags"]])
    edges, tags = (reached_by(cfg, f"loss_perceptual_masks_to_{end}") for end in ("edges", "tags"))
    assert "roi_heads.mask_head" in edges & tags
    assert "roi_heads.box_predictor" in tags - edges


def test_a_function_learns_from_masks_before_it_serves(new_cfg):
    opts = [TERMS, [["masks", "tags"]], f"{FUNCTIONS}.DEFAULT", "learned", *SMALL_FUNCTIONS]
    cfg = new_cfg(*NO_TEST, "SOLVER.MAX_ITER", 1, *opts, f"{FUNCTIONS}.MAX_ITER", 40)
    train(cfg)
    lines = Path(cfg.OUTPUT_DIR, "functions/metrics.json").read_text().splitlines()
    first, last = (json.loads(line)["total_loss"] for line in lines)
    assert last < first
    assert logged(cfg)[-1]["loss_perceptual_masks_to_tags"] > 0


@pytest.mark.parametrize("keep_empty", [False, True])
def test_a_batch_without_objects_has_the_same_terms_at_no_cost(new_cfg, keep_empty):
    terms = [["masks", "edges"], ["masks", "tags"]]
    cfg = new_cfg(*NO_TEST, TERMS, terms, "DATALOADER.FILTER_EMPTY_ANNOTATIONS", not keep_empty)
    trainer = EvidenceTrainer(cfg)
    trainer.resume_or_load(resume=False)
    mapper = trainer.build_train_mapper(cfg, trainer.evidence_model, ["masks"])
    with EventStorage():
        losses = trainer.model([mapper(trainer.data_loader.records[-1])] * 2)
    sum(losses.values()).backward()
    assert losses["loss_perceptual_masks_to_edges"] == losses["loss_perceptual_masks_to_tags"] == 0
    assert all(weight.grad.isfinite().all() for weight in trainer.model.parameters())


def test_a_trained_mask_rcnns_masks_line_up_with_their_labels(trained_cfg):
    trainer = EvidenceTrainer(trained_cfg(*NO_TEST, TERMS, [["masks", "edges"]]))
    trainer.resume_or_load(resume=False)
    for batch, _ in zip(trainer.data_loader, range(3), strict=False):
        predicted, targets = trainer.model.probe(batch)
        found, true = predicted["masks"], targets["masks"]
        overlap = (found.values * true.values).sum() / torch.maximum(
            found.values, true.values
        ).sum()
        assert overlap > 0.55
        assert found.classes.shape == true.classes.shape


@pytest.mark.parametrize("crop", [0, 32])
def test_deeplab_trains_against_edges_tags_and_depth_from_its_config_alone(deeplab, crop):
    terms = [["sem_seg", end] for end in ("edges", "tags", "normals")]
    terms += [{"PATH": ["sem_seg", end], "LOSS": "triangle"} for end in ("depth", "tags")]
    opts = [TERMS, terms, "MODEL.DENSE", {"DOMAINS": ["depth"], "CHANNELS": 8}, *SMALL_FUNCTIONS]
    if crop:
        cache = {"FROZEN": ["backbone"], "CACHE_FEATURES": ["res2", "res3"], "CACHE_CROP": crop}
        opts += ["EVIDENCE.TRAIN", cache]
    cfg = deeplab.cfg(*NO_TEST, "DATASETS.TRAIN", ["dense_train"], *opts)
    model = train(cfg)
    losses = {name: value for name, value in logged(cfg)[-1].items() if name.startswith("loss")}
    assert {name for name in losses if "_to_" in name} == {
        *(f"loss_perceptual_sem_seg_to_{end}" for end in ("edges", "tags", "normals")),
        *(f"loss_triangle_sem_seg_to_{end}" for end in ("depth", "tags")),
    }
    assert all(losses[name] > 0 for name in losses if name != "loss_caption")
    assert not model.cross_task.untrained(model.cross_task.pairs)


def test_terms_of_weight_zero_leave_training_as_it_was(dense):
    quiet = [{"PATH": ["depth", "normals"], "WEIGHT": 0}]
    with_zero, without, with_one = (
        state_of(train(dense.cfg(*NO_TEST, TERMS, terms)).dense_heads)
        for terms in (quiet, [], [["depth", "normals"]])
    )
    assert same_state(with_zero, without)
    changed = {key.split(".")[1] for key in without if not torch.equal(without[key], with_one[key])}
    assert changed == {"depth"}


def test_functions_stay_frozen_and_survive_a_resume(dense):
    cfg = dense.cfg(*NO_TEST, "MODEL.WEIGHTS", "", "SOLVER.CHECKPOINT_PERIOD", 4)
    whole = state_of(train(cfg))
    folder = Path(cfg.OUTPUT_DIR)
    as_trained = torch.load(folder / "functions/model_final.pth")["model"]
    assert as_trained and all(torch.equal(whole[key], as_trained[key]) for key in as_trained)

    (folder / "last_checkpoint").write_text("model_0000003.pth")
    (folder / "functions/state.pth").unlink()
    assert same_state(state_of(train(cfg, resume=True)), whole)
    assert not (folder / "functions/state.pth").exists()


def test_functions_come_from_another_run_and_a_random_one_never_does(dense, dense_weights):
    opts = (*NO_TEST, "MODEL.WEIGHTS", "", f"{FUNCTIONS}.WEIGHTS", dense_weights)
    theirs = state_of(load_model(dense.cfg()).cross_task)
    assert same_state(state_of(train(dense.cfg(*opts)).cross_task), theirs)
    random = load_model(dense.cfg(f"{FUNCTIONS}.BY_PAIR.sem_seg_to_depth", "random")).cross_task
    assert not theirs.keys() & random.state_dict().keys()
    with pytest.raises(InputError, match="another shape"):
        train(dense.cfg(*opts, f"{FUNCTIONS}.WIDTHS", [8, 16]))


def test_plain_inference_needs_no_function(dense, dense_weights, image, tmp_path):
    checkpoint = torch.load(dense_weights)
    checkpoint["model"] = {k: v for k, v in checkpoint["model"].items() if "cross_task" not in k}
    torch.save(checkpoint, bare := tmp_path / "bare.pth")
    predictor = dense.predictor("MODEL.WEIGHTS", bare)
    assert torch.equal(predictor(image)["depth"], dense.predictor()(image)["depth"])
    assert dense.cli("train", "--eval-only", opts=["MODEL.WEIGHTS", bare]) is None
    for lacking in (predictor, dense.predictor(f"{FUNCTIONS}.WIDTHS", [8, 16])):
        with pytest.raises(InputError, match="sem_seg_to_depth, which is not trained"):
            lacking.energy(image)


def test_the_energy_is_logged_and_its_last_measurement_is_stored(dense, image, tmp_path):
    opts = ["MODEL.WEIGHTS", "", "SOLVER.MAX_ITER", 40, "SOLVER.CHECKPOINT_PERIOD", 20]
    cfg = dense.cfg(*NO_TEST, *opts, "CONSISTENCY.ENERGY.PERIOD", 20)
    model = train(cfg)
    first, last = (line for line in logged(cfg) if "energy" in line)
    assert first["energy"] == 0 != last["energy"]
    export_weights(model, exported := tmp_path / "exported.safetensors")
    for weights in (dense.output_dir / "model_final.pth", exported):
        calibration = dense.predictor("MODEL.WEIGHTS", weights).calibration
        assert calibration.dataset == "dense_tune"
        assert calibration.mu["depth_to_normals"] == last["inconsistency/depth_to_normals"]


def test_further_training_drops_a_calibration_that_it_does_not_renew(dense, image):
    train(dense.cfg(*NO_TEST, "CONSISTENCY.ENERGY.PERIOD", 0))
    with pytest.raises(InputError, match="export --calibrate"):
        dense.predictor("MODEL.WEIGHTS", dense.output_dir / "model_final.pth").energy(image)


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        ([TERMS, [["curvature", "depth"]]], "needs a prediction of 'curvature'"),
        (["DATASETS.TRAIN", ["pixels_train"]], "has labels for depth"),
        (["EVIDENCE.TUNE_DATASET", ""], "calibrated on EVIDENCE.TUNE_DATASET"),
        (["CONSISTENCY.BALANCE", "auto"], "BALANCE must be in"),
        ([f"{FUNCTIONS}.DEFAULT", "fixed"], "No fixed operator leads from sem_seg to depth"),
        ([f"{FUNCTIONS}.BY_PAIR.depth_to_normal", "learned"], "Did you mean 'depth_to_normals'"),
        (["MODEL.DENSE.NUM_CLASSES", 0], "needs classes"),
        (["MODEL.DENSE.DOMAINS", ["depth", "tags"]], r"cannot have \['tags'\]"),
    ],
)
def test_a_wrong_setting_is_refused_before_training(dense, opts, message):
    with pytest.raises(InputError, match=message):
        EvidenceTrainer(dense.cfg(*opts))


def test_a_model_without_domains_says_which_have_them(tiny_config):
    cfg = load_config(tiny_config.with_stem("tiny_captioner"), [TERMS, [["depth", "normals"]]])
    with pytest.raises(InputError, match="EvidenceDeepLab or DenseModel"):
        EvidencePredictor(cfg)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["dense", "masks"])
def test_training_on_cuda_with_mixed_precision(dense, trained_cfg, kind):
    cuda = ["MODEL.DEVICE", "cuda", "SOLVER.AMP.ENABLED", True]
    masks = [TERMS, [["masks", "edges"], ["masks", "tags"]], "DATASETS.TEST", []]
    cfg = dense.cfg(*cuda, "MODEL.WEIGHTS", "") if kind == "dense" else trained_cfg(*cuda, *masks)
    assert all(value.isfinite().all() for value in train(cfg).state_dict().values())
    assert sum("_to_" in name and name.startswith("loss") for name in logged(cfg)[0]) == 2

import json
from pathlib import Path

import pytest
import torch
from detectron2.utils.env import seed_all_rng
from support import same_state, state_of

from ev_detectron import EVIDENCE_HEAD_REGISTRY, EvidenceHead, EvidenceTrainer, InputError
from ev_detectron.loading import load_model
from ev_detectron.runtime import Activations
from ev_detectron.training.feature_cache import FeatureCache

NO_TEST = ("DATASETS.TEST", [])
CACHED = (
    *("EVIDENCE.TRAIN.FROZEN", ["backbone.bottom_up"]),
    *("EVIDENCE.TRAIN.CACHE_FEATURES", ["res2", "res3", "res4", "res5"]),
)


def train(cfg, *, resume=False, seed=0):
    seed_all_rng(seed)
    Path(cfg.OUTPUT_DIR).mkdir(exist_ok=True)
    trainer = EvidenceTrainer(cfg)
    trainer.resume_or_load(resume=resume)
    trainer.train()
    return state_of(trainer.model)


@pytest.mark.parametrize(
    "opts",
    [
        ["SOLVER.OPTIMIZER", "SGD", "SEED", -1, "DATALOADER.NUM_WORKERS", 2],
        ["SOLVER.AMP.ENABLED", True, "SOLVER.LR_SCHEDULER_NAME", "WarmupCosineLR", *CACHED],
    ],
)
def test_resume_continues_exactly(trained_cfg, opts):
    cfg = trained_cfg(*NO_TEST, "SOLVER.CHECKPOINT_PERIOD", 4, *opts)
    whole = train(cfg)
    Path(cfg.OUTPUT_DIR, "last_checkpoint").write_text("model_0000003.pth")
    assert same_state(train(cfg, resume=True, seed=99), whole)
    assert not same_state(torch.load(Path(cfg.OUTPUT_DIR, "model_0000003.pth"))["model"], whole)


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_mixed_precision_trains_every_part(trained_cfg, monkeypatch, has_bfloat16):
    monkeypatch.setattr("ev_detectron.training.base_trainer.has_bfloat16", lambda _: has_bfloat16)
    cfg = trained_cfg(*NO_TEST, "SOLVER.AMP.ENABLED", True, "SOLVER.MAX_ITER", 1)
    trainer = EvidenceTrainer(cfg)
    types = set()
    trainer.model.roi_heads.box_head.register_forward_hook(lambda *call: types.add(call[2].dtype))
    trainer.train()
    assert [name for name, value in trainer.model.named_parameters() if value.grad is None] == []
    assert (torch.bfloat16 in types) == has_bfloat16


def test_a_finished_run_can_be_extended(new_cfg):
    cosine = (*NO_TEST, "SOLVER.LR_SCHEDULER_NAME", "WarmupCosineLR")
    short = train(new_cfg(*cosine))
    longer = train(new_cfg(*cosine, "SOLVER.MAX_ITER", 7), resume=True)
    key = "roi_heads.box_predictor.cls_score.weight"
    assert not torch.equal(short[key], longer[key])


def test_evaluation_during_training_is_conditioned_and_leaves_training_alone(trained_cfg):
    undisturbed = train(trained_cfg(*NO_TEST))
    cfg = trained_cfg("TEST.EVAL_PERIOD", 3)
    assert same_state(train(cfg), undisturbed)
    metrics = map(json.loads, Path(cfg.OUTPUT_DIR, "metrics.json").read_text().splitlines())
    assert [line["evidence/conditioned"] for line in metrics if "segm/AP" in line] == [5, 5]


def test_frozen_layers_and_their_statistics_stay_put(trained_cfg):
    cfg = trained_cfg(
        *NO_TEST, "EVIDENCE.TRAIN.FROZEN", ["backbone", "proposal_generator", "roi_heads"]
    )
    before, after = state_of(load_model(cfg)), train(cfg)
    changed = {
        ".".join(key.split(".")[:2]) for key in before if not torch.equal(before[key], after[key])
    }
    assert changed == {"evidence_heads.caption", "evidence_heads.tags"}


def test_cached_features_are_the_models_own(trained_cfg):
    model = load_model(trained_cfg()).requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    batch = [
        {"image": torch.randint(255, size, generator=generator)}
        for size in [(3, 32, 64), (3, 64, 32)]
    ]
    cache = FeatureCache(model, ["res3"], gigabytes=1)
    cached = cache(batch)[1]["res3"]
    exact = Activations(model.graph(), {"inputs": batch[:1]})["res3"][0]
    torch.testing.assert_close(cached[0, :, :4], exact, atol=exact.max().item() / 250, rtol=0)
    assert not cached[0, :, 4:].any()
    assert torch.equal(FeatureCache(model, ["res3"], gigabytes=0)(batch)[1]["res3"], cached)
    model.backbone.bottom_up.stem.register_forward_hook(lambda *_: pytest.fail("not cached"))
    assert torch.equal(cache(batch)[1]["res3"], cached)


def test_fine_tuning_keeps_the_vocabulary_of_its_checkpoint(trained_cfg):
    cfg = trained_cfg(*NO_TEST, "EVIDENCE.CAPTION_HEAD.MIN_WORD_COUNT", 15)
    key = "evidence_heads.caption.vocabulary.spellings"
    assert torch.equal(train(cfg)[key], load_model(cfg).state_dict()[key])


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["DATASETS.TRAIN", ["shapes_trian"]], "Did you mean 'shapes_train'"),
        (["DATASETS.TEST", ["nowhere"]], "'nowhere' is not registered"),
        (["MODEL.WEIGHTS", "absent.pkl"], "absent.pkl do not exist"),
        (["MODEL.ROI_HEADS.NUM_CLASSES", 80], "names 3 classes"),
        (["EVIDENCE.METHOD", "wrong"], "Unknown conditioning method"),
        (["EVIDENCE.DATASETS.shapes_train.CAPTIONS", ""], "'caption' head would stay untrained"),
        (["EVIDENCE.TRAIN.CACHE_FEATURES", ["res3"]], "not a frozen feature"),
        (["MODEL.META_ARCHITECTURE", "GeneralizedRCNN"], "pass --eval-only"),
    ],
)
def test_mistakes_stop_the_run_before_its_first_step(new_cfg, opts, message):
    with pytest.raises(InputError, match=message):
        EvidenceTrainer(new_cfg(*opts)).resume_or_load(resume=False)


@pytest.mark.parametrize("schedule", ["WarmupCosineLR", "WarmupPolyLR"])
def test_a_run_no_longer_than_its_warm_up_still_learns(new_cfg, schedule):
    steps = ["SOLVER.MAX_ITER", 100, "SOLVER.WARMUP_ITERS", 100]
    cfg = new_cfg("SOLVER.LR_SCHEDULER_NAME", schedule, *steps)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler, rates = EvidenceTrainer.build_lr_scheduler(cfg, optimizer), []
    for _ in range(100):
        rates += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    assert rates[0] < 0.01 < 0.49 < max(rates)
    assert cfg.SOLVER.WARMUP_ITERS == 100


def test_a_head_that_needs_present_tags_gets_those_of_the_objects(new_cfg, monkeypatch):
    class CountsTags(EvidenceHead):
        in_feature = "presence"

        def __init__(self, cfg, input_shape):
            super().__init__()
            self.count = torch.nn.Parameter(torch.zeros(()))

        def target(self, evidence, classes):
            return len(evidence.tags) or None

        def loss(self, features, targets):
            return (self.count - torch.tensor(targets)).square().mean()

    monkeypatch.setitem(EVIDENCE_HEAD_REGISTRY._obj_map, "count", CountsTags)
    state = train(new_cfg("EVIDENCE.HEADS", ["count"], "SOLVER.MAX_ITER", 1, *NO_TEST))
    assert state["evidence_heads.count.count"] > 0


@pytest.mark.gpu
def test_training_on_cuda_with_mixed_precision(trained_cfg):
    cfg = trained_cfg(
        "MODEL.DEVICE", "cuda", "SOLVER.AMP.ENABLED", True, "SOLVER.MAX_ITER", 30, *CACHED
    )
    before, after = state_of(load_model(cfg)), train(cfg)
    assert all(value.isfinite().all() for value in after.values())
    assert not same_state(before, after)

import pytest
import torch
from support import same_state, state_of

from ev_detectron import Evidence, EvidenceTrainer, InputError
from ev_detectron.loading import load_model
from ev_detectron.training.feature_cache import FeatureCache

FEATURES = ["res2", "res3"]


def test_a_crop_cuts_pixels_labels_features_and_tags_alike(deeplab):
    model = load_model(deeplab.cfg()).requires_grad_(False)
    rows, columns = torch.meshgrid(torch.arange(61), torch.arange(90), indexing="ij")
    labels = torch.where(columns < 20, 1, torch.where(rows > 50, 2, 0))
    # Each pixel holds its own position.
    inputs = {"image": torch.stack([rows, columns, rows]), "sem_seg": labels}
    inputs["evidence"] = Evidence(tags=["red box", "green box"], absent_tags=["blue box"])
    whole = FeatureCache(model, FEATURES, gigabytes=1)([inputs])[1]
    cache, seen = FeatureCache(model, FEATURES, gigabytes=1, crop_size=32), torch.zeros(61, 90)
    torch.manual_seed(0)
    for _ in range(200):
        (crop,), features = cache([inputs])
        top, left, _ = crop["image"][:, 0, 0].tolist()
        assert torch.equal(crop["sem_seg"], labels[top : top + 32, left : left + 32])
        for name, stride in zip(FEATURES, (4, 8), strict=True):
            expected = whole[name][..., top // stride :, left // stride :]
            assert torch.equal(features[name], expected[..., : 32 // stride, : 32 // stride])
        visible = set(crop["sem_seg"].unique().tolist()) - {0}
        assert model.classes.resolve(crop["evidence"]) == (visible, {1, 2, 3} - visible)
        seen[top : top + 32, left : left + 32] = 1
    assert seen.all()


def test_training_on_crops_resumes_exactly_and_its_schedule_can_grow(deeplab):
    def train(*opts, resume):
        trainer = EvidenceTrainer(
            deeplab.cfg(
                *("EVIDENCE.TRAIN.FROZEN", ["backbone"], "EVIDENCE.TRAIN.CACHE_CROP", 32),
                *("EVIDENCE.TRAIN.CACHE_FEATURES", FEATURES, "INPUT.CROP.ENABLED", False),
                *("MODEL.SEM_SEG_HEAD.INPUT_DROPOUT", 0.2, "MODEL.SEM_SEG_HEAD.CLASS_BALANCE", 0.4),
                *("SOLVER.CHECKPOINT_PERIOD", 3, "DATASETS.TEST", [], *opts),
            )
        )
        trainer.resume_or_load(resume=resume)
        first_rate = trainer.optimizer.param_groups[0]["lr"]
        trainer.train()
        return state_of(trainer.model), first_rate

    whole, _ = train(resume=False)
    (deeplab.output_dir / "last_checkpoint").write_text("model_0000002.pth")
    assert same_state(train(resume=True)[0], whole)
    _, rate = train("SOLVER.MAX_ITER", 8, resume=True)
    assert rate == pytest.approx(0.01 * (1 - 6 / 8) ** 0.9)


@pytest.mark.parametrize(
    ("features", "size", "message"),
    [(FEATURES, 30, "multiple of the backbone's stride, 8"), (["res3"], 32, "to be .'res2'")],
)
def test_a_crop_that_the_features_cannot_follow_is_refused(deeplab, features, size, message):
    model = load_model(deeplab.cfg()).requires_grad_(False)
    with pytest.raises(InputError, match=message):
        FeatureCache(model, features, gigabytes=1, crop_size=size)

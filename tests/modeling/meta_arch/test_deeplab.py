import copy

import numpy as np
import pytest
import torch
from detectron2.modeling import META_ARCH_REGISTRY, SemanticSegmentor
from detectron2.utils.events import EventStorage
from support import same_state, state_of
from torch.nn import functional as F

from ev_detectron import ConditionedModel, Evidence, EvidenceTrainer, InputError
from ev_detectron.loading import load_model
from ev_detectron.modeling.stages import label_maps

V3 = [
    *("MODEL.SEM_SEG_HEAD.NAME", "DeepLabV3Head", "MODEL.SEM_SEG_HEAD.IN_FEATURES", ["res3"]),
    *("MODEL.SEM_SEG_HEAD.COMMON_STRIDE", 8, "EVIDENCE.WEIGHTS.LAYERS", ["sem_seg_head.aspp"]),
]
MULTI_SCALE = ["TEST.AUG.ENABLED", True]
# Of an image that has red and blue boxes.
FALSE_TAGS = Evidence(tags=["green box"], tags_exhaustive=True)


@pytest.fixture
def inputs(image):
    return {"image": torch.from_numpy(image.transpose(2, 0, 1).copy())}


def stock_model(cfg, weights=None):
    cfg = cfg.clone()
    cfg.INPUT.CROP.ENABLED = False
    model = SemanticSegmentor(cfg).eval()
    if weights:
        model.load_state_dict({k: v for k, v in weights.items() if "evidence_heads" not in k})
    return model


@pytest.mark.parametrize("head", [[], V3])
def test_a_stock_checkpoint_gives_stock_logits_and_loss(deeplab, inputs, tmp_path, head):
    stock = stock_model(deeplab.cfg(*head))
    torch.nn.init.normal_(stock.sem_seg_head.predictor.weight)
    torch.save({"model": stock.state_dict()}, tmp_path / "stock.pth")
    ours = load_model(deeplab.cfg(*head, "MODEL.WEIGHTS", tmp_path / "stock.pth"))
    with torch.no_grad():
        (expected,), (found,) = (m([{**inputs, "height": 50, "width": 70}]) for m in (stock, ours))
    torch.testing.assert_close(found["sem_seg"], expected["sem_seg"], atol=1e-4, rtol=1e-4)

    batch, losses = [{**inputs, "sem_seg": torch.randint(4, (64, 96))}], []
    for model in (stock, ours):
        torch.manual_seed(0)
        losses.append(model.train()(batch)["loss_sem_seg"])
    torch.testing.assert_close(*losses)


def test_v3_trains_from_a_stock_checkpoint_and_conditions(deeplab, tmp_path):
    start = {"model": stock_model(deeplab.cfg(*V3)).state_dict()}
    torch.save(start, tmp_path / "stock.pth")
    cfg = deeplab.cfg(*V3, "MODEL.WEIGHTS", tmp_path / "stock.pth")
    trainer = EvidenceTrainer(cfg)
    trainer.train()
    assert trainer.test(cfg, trainer.model)["evidence"]["conditioned"] == 5


@pytest.mark.parametrize("size", [(1, 1), (37, 201), (3, 9000)])
@pytest.mark.parametrize("views", [[], MULTI_SCALE])
def test_any_size_of_image_works_though_training_cropped(deeplab, size, views):
    output = deeplab.predictor(*views)(np.zeros((*size, 3), np.uint8), FALSE_TAGS)
    assert (output["sem_seg"].shape, output["conditioning"]) == ((4, *size), "conditioned")


def naively_adapted(model, inputs, options):
    """Algorithm 1 on a copy, with the tag head on ASPP's output."""
    model = copy.deepcopy(model)
    aspp = model.sem_seg_head.decoder["res3"]["project_conv"]
    moving = [*model.backbone.res3.parameters(), *aspp.parameters()]
    optimizer = torch.optim.SGD(moving, lr=options.LR)
    for _ in range(options.STEPS):
        z = aspp(model.backbone(((inputs["image"] - 60.0) / 60.0)[None])["res3"])
        logits = model.evidence_heads["tags"].classifier(F.adaptive_avg_pool2d(z, 3))[0, 1:]
        optimizer.zero_grad()
        target = torch.tensor([0.0, 1.0, 0.0])
        F.binary_cross_entropy_with_logits(logits, target, reduction="sum").backward()
        optimizer.step()
    return model


@pytest.mark.parametrize("views", [[], MULTI_SCALE])
def test_weights_adapts_once_and_every_view_uses_the_result(deeplab, inputs, views):
    cfg = deeplab.cfg(*views, "TEST.AUG.MIN_SIZES", [64, 128])
    model = load_model(cfg)
    before = state_of(model)
    adapted = stock_model(cfg, naively_adapted(model, inputs, cfg.EVIDENCE.WEIGHTS).state_dict())

    def logits(scale, flip):
        image = F.interpolate(inputs["image"][None].float(), scale_factor=scale, mode="bilinear")
        image = image.flip(-1) if flip else image
        features = adapted.backbone((image - 60) / 60)
        found = F.interpolate(adapted.sem_seg_head.layers(features), (64, 96), mode="bilinear")[0]
        return found.flip(-1) if flip else found

    pairs = [(1, False), (1, True), (2, False), (2, True)] if views else [(1, False)]
    expected = torch.stack([logits(*pair) for pair in pairs]).mean(dim=0)
    calls = []
    model.evidence_heads["tags"].classifier.register_forward_hook(lambda *_: calls.append(1))
    plain, found = ConditionedModel(cfg, model)([inputs, {**inputs, "evidence": FALSE_TAGS}])
    torch.testing.assert_close(found["sem_seg"], expected, atol=1e-3, rtol=1e-3)
    assert (found["sem_seg"] - plain["sem_seg"]).abs().max() > 0.1
    assert len(calls) == cfg.EVIDENCE.WEIGHTS.STEPS
    assert same_state(before, state_of(model))


def test_latent_moves_a_flipped_view_as_it_does_the_inputs_own(deeplab, image):
    predictor = deeplab.predictor(*MULTI_SCALE)
    plain = predictor.encode(image)
    change = torch.randn_like(plain["aspp"])
    moved = plain.vary(edits={"aspp": change.add})
    torch.testing.assert_close(moved["aspp@flip"] - plain["aspp@flip"], change.flip(-1))
    assert not torch.equal(moved["logits@32"], plain["logits@32"])


@pytest.mark.parametrize("method", ["weights", "latent"])
@pytest.mark.parametrize("evidence", [FALSE_TAGS, Evidence(captions=["a green box"])])
def test_each_head_and_method_changes_the_logits(deeplab, image, method, evidence):
    predictor = deeplab.predictor("EVIDENCE.METHOD", method)
    assert not torch.equal(predictor(image, evidence)["sem_seg"], predictor(image)["sem_seg"])


@pytest.mark.parametrize("views", [[], MULTI_SCALE])
def test_exhaustive_tags_keep_the_background_and_no_other_class(deeplab, image, views):
    predictor = deeplab.predictor("EVIDENCE.METHOD", "prune", *views)
    plain, pruned = (predictor(image, e)["sem_seg"].argmax(dim=0) for e in (None, FALSE_TAGS))
    assert set(plain.unique().tolist()) - {0, 2}
    assert set(pruned.unique().tolist()) <= {0, 2}
    assert (pruned[plain == 0] == 0).all()


def test_without_a_background_class_exhaustive_tags_rule_out_the_first_too(deeplab, image):
    names = ["floor", "red box", "green box", "blue box"]
    predictor = deeplab.predictor("EVIDENCE.METHOD", "prune", "EVIDENCE.CLASS_NAMES", names)
    assert predictor(image, FALSE_TAGS)["sem_seg"].argmax(dim=0).unique().tolist() == [2]
    assert predictor(image, Evidence(tags_exhaustive=True))["conditioning"] == "unused"


@pytest.mark.parametrize("loss_type", ["cross_entropy", "hard_pixel_mining"])
@pytest.mark.parametrize("labels", [{}, {"sem_seg": torch.full((64, 96), 255)}])
def test_a_batch_with_no_labelled_pixel_reaches_every_parameter(deeplab, inputs, labels, loss_type):
    model = load_model(deeplab.cfg("MODEL.SEM_SEG_HEAD.LOSS_TYPE", loss_type)).train()
    with EventStorage():
        losses = model([{**inputs, **labels}])
    assert losses == {"loss_sem_seg": 0, "loss_tags": 0, "loss_caption": 0}
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_head_that_is_not_deeplabs_is_refused(deeplab):
    with pytest.raises(InputError, match=r"SEM_SEG_HEAD\.NAME must be"):
        deeplab.predictor("MODEL.SEM_SEG_HEAD.NAME", "SemSegFPNHead")


def test_labels_found_in_chunks_are_the_argmax(monkeypatch):
    logits = torch.randn(7, 5, 6, generator=torch.Generator().manual_seed(0))
    expected = F.interpolate(logits[None], (11, 13), mode="bilinear")[0].argmax(dim=0)
    monkeypatch.setattr(label_maps, "_RESIZED_VALUES", 3 * 11 * 13)
    assert torch.equal(label_maps.labels_at(logits, 11, 13).long(), expected)


@pytest.mark.parametrize("size", [(1, 1), (9, 200), (40, 50), (333, 217)])
def test_labels_of_smooth_logits_are_the_argmax_at_any_size(size):
    coarse = torch.randn(1, 7, 4, 5, generator=torch.Generator().manual_seed(0)).double()
    logits = F.interpolate(coarse, (40, 50), mode="bicubic")
    resized = F.interpolate(logits, size, mode="bilinear")[0]
    chosen = resized.gather(0, label_maps.labels_at(logits[0], *size).long()[None])
    assert (resized.amax(dim=0) - chosen).max() < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["weights+prune", "latent"])
def test_a_gpu_agrees_with_the_cpu(deeplab, image, method):
    on_cpu, on_gpu = (
        deeplab.predictor("MODEL.DEVICE", device, "EVIDENCE.METHOD", method, *MULTI_SCALE)(
            image, FALSE_TAGS
        )["sem_seg"].argmax(dim=0)
        for device in ("cpu", "cuda")
    )
    assert (on_cpu == on_gpu.cpu()).float().mean() > 0.98


def test_class_balance_weighs_classes_alike_at_1_and_pixels_alike_at_0():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(1, 2, 30, 30, generator=generator)
    logits[:, 0] += 3
    targets = torch.zeros(1, 30, 30, dtype=torch.long)
    targets[:, :9], targets[:, -1] = 1, 255
    by_pixel = F.cross_entropy(logits, targets, ignore_index=255, reduction="none")
    by_class = (by_pixel[targets == 0].mean() + by_pixel[targets == 1].mean()) / 2
    unweighted, weighted = (
        label_maps.balanced_cross_entropy(logits, targets, 255, power) for power in (0, 1)
    )
    assert unweighted == pytest.approx(by_pixel[targets != 255].mean().item())
    assert weighted == pytest.approx(by_class.item(), rel=0.03)


def test_detectron2s_own_builder_keeps_aliases_and_background_names(deeplab):
    naming = ["EVIDENCE.ALIASES", {"b": ["bee"]}, "EVIDENCE.BACKGROUND_CLASSES", ["a"]]
    cfg = deeplab.cfg("EVIDENCE.CLASS_NAMES", list("abcd"), *naming)
    classes = META_ARCH_REGISTRY.get("EvidenceDeepLab")(cfg).classes
    assert classes.resolve(Evidence(tags=["bee"], tags_exhaustive=True)) == ({1}, {2, 3})

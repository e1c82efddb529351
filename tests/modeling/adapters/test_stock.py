"""Evidence for models that were built without ev_detectron."""

import copy
import logging
from functools import partial

import pytest
import torch
from detectron2.config import LazyConfig, instantiate
from detectron2.modeling import Backbone, GeneralizedRCNN
from detectron2.structures import Boxes, Instances, RotatedBoxes
from stock_models import (
    CONFIGS,
    DETECTORS,
    NAMES,
    STUFF,
    ZOO,
    stock_config,
    stock_inputs,
    stock_model,
)
from support import same_state, state_of
from torch import nn
from torch.nn import functional as F

from ev_detectron import ConditionedModel, InputError, Stage, with_evidence
from ev_detectron.config import with_evidence_keys
from ev_detectron.loading.models import adapt_as_configured
from ev_detectron.modeling import ADAPTER_REGISTRY, StockModel
from ev_detectron.modeling.stages import rcnn as rcnn_stages


def assert_same(ours, theirs):
    if "instances" in theirs:
        assert ours["instances"].get_fields().keys() == theirs["instances"].get_fields().keys()
        assert len(theirs["instances"]) > 0
        for name, field in theirs["instances"].get_fields().items():
            mine = ours["instances"].get(name)
            assert torch.equal(getattr(mine, "tensor", mine), getattr(field, "tensor", field))
    if "sem_seg" in theirs:
        assert torch.equal(ours["sem_seg"], theirs["sem_seg"])
    if "panoptic_seg" in theirs:
        assert torch.equal(ours["panoptic_seg"][0], theirs["panoptic_seg"][0])


@torch.no_grad()
def plain(model):
    return model(stock_inputs())[0]


def conditioned(model, evidence, names=NAMES, precision="exact", **options):
    wrapped = with_evidence(model, names, precision=precision, **options)
    return wrapped(stock_inputs(evidence=evidence))[0]


def belief(output, index):
    if "instances" not in output:
        return output["sem_seg"].softmax(dim=0)[index].mean().item()
    instances = output["instances"]
    return instances.scores[instances.pred_classes == index].sum().item()


@pytest.mark.parametrize("kind", CONFIGS)
def test_without_evidence_the_output_is_the_stock_one_to_the_bit(kind):
    model = stock_model(kind)
    assert_same(conditioned(model, None), plain(model))


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.02)])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_optimized_back_ends_stay_near_the_stock_output(kind, precision, tolerance, device):
    model = stock_model(kind).to(device)
    ours, theirs = conditioned(model, None, precision=precision), plain(model)
    # cuDNN's float32 convolutions keep ten bits.
    close = partial(torch.testing.assert_close, atol=tolerance + 0.01 * (device == "cuda"), rtol=0)
    if "sem_seg" in theirs:
        close(
            ours["sem_seg"].softmax(dim=0).mean((1, 2)),
            theirs["sem_seg"].softmax(dim=0).mean((1, 2)),
        )
    if "instances" in theirs:
        scores = ours["instances"].scores
        close(scores[:3], theirs["instances"].scores[:3])
        assert not torch.equal(scores, scores.bfloat16().float())


def test_a_users_model_is_in_float32_whatever_the_hardware(monkeypatch):
    monkeypatch.setattr("ev_detectron.conditioning.wrapper.has_bfloat16", lambda _: True)
    assert with_evidence(stock_model("fpn"), NAMES).precision == "float32"


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize("method", ["posterior", "prune", "weights", "latent", "latent+posterior"])
def test_every_method_acts_without_a_head_and_leaves_the_model_alone(kind, method):
    model = stock_model(kind)
    before, state = plain(model), state_of(model)
    model.train()
    after = conditioned(model, {"absent_tags": ["cat"]}, precision="float32", method=method)
    assert after["conditioning"] == "conditioned"
    assert belief(after, 1) < 0.98 * belief(before, 1)
    assert same_state(state_of(model), state)
    assert all(module.training for module in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("kind", ["fpn", "deeplab"])
def test_tags_of_reliability_one_half_say_nothing(kind):
    model, evidence = stock_model(kind), {"tags": ["cat"], "tags_exhaustive": True}
    opts = ["EVIDENCE.POSTERIOR.PRESENT", 0.5, "EVIDENCE.POSTERIOR.ABSENT", 0.5]
    assert_same(conditioned(model, evidence, opts=opts), plain(model))


def with_one_candidate(kind, probabilities):
    """A detector that sees one object, with these class scores."""
    model = stock_model(kind, "MODEL.RPN.POST_NMS_TOPK_TEST", 1)
    scores = torch.tensor(probabilities)
    if kind == "retinanet":

        def one_anchor(module, inputs, logits):
            logits = torch.full_like(logits, -20)
            if logits.shape[2] == 12:
                logits[0, :3, 4, 5] = scores.logit()
            return logits

        model.head.cls_score.register_forward_hook(one_anchor)
    for name, parameter in model.named_parameters():
        if "cls_score" in name and kind != "retinanet":
            logits = torch.cat([scores, 1 - scores.sum(dim=0, keepdim=True)]).log()
            parameter.data = logits if name.endswith("bias") else torch.zeros_like(parameter)
    return model


@pytest.mark.parametrize("kind", DETECTORS)
@pytest.mark.parametrize("scores", [[0.6, 0.25, 0.01], [0.01, 0.03, 0.01]], ids=["wrong", "missed"])
def test_a_tag_relabels_or_recovers_a_box_with_its_own_box_and_mask(kind, scores):
    model = with_one_candidate(kind, scores)
    assert plain(model)["instances"].pred_classes[:1].tolist() != [1]
    found = conditioned(model, {"tags": ["cat"]})["instances"][:1]
    assert found.pred_classes.tolist() == [1]
    assert found.scores.item() == pytest.approx(9 * scores[1] / (8 * scores[1] + 1), rel=1e-4)

    sure = plain(with_one_candidate(kind, [0.01, 0.9, 0.01]))["instances"]
    assert torch.equal(found.pred_boxes.tensor, sure.pred_boxes.tensor)
    assert kind == "retinanet" or torch.equal(found.pred_masks, sure.pred_masks)


@pytest.mark.parametrize("kind", DETECTORS)
def test_a_mention_is_boosted_by_its_objects_share_of_the_image(kind):
    model, opts = with_one_candidate(kind, [0.01, 0.5, 0.01]), ["EVIDENCE.POSTERIOR.MENTION", 0.5]
    found = conditioned(model, {"captions": ["a cat"]}, opts=opts)["instances"][:1]
    share = found.pred_boxes.area() / (105 * 135)
    torch.testing.assert_close(found.scores.logit(), 1.8 * share.sqrt())


def test_a_tag_changes_a_label_map_beyond_pruning():
    model = stock_model("deeplab")
    logits = plain(model)["sem_seg"]
    model.sem_seg_head.predictor.bias.data[1] -= (logits[1] - logits[0]).max() + 0.1
    evidence = {"tags": ["dog", "cat"], "tags_exhaustive": True}
    pruned, ours = (
        conditioned(model, evidence, method=method)["sem_seg"].argmax(dim=0)
        for method in ("prune", "posterior")
    )
    assert pruned.unique().tolist() == [0]
    assert ours.unique().tolist() == [0, 1]


def test_panoptic_evidence_reaches_the_stuff_but_a_list_of_things_spares_it():
    model = stock_model("panoptic", "MODEL.PANOPTIC_FPN.COMBINE.STUFF_AREA_LIMIT", 1)
    model.sem_seg_head.predictor.bias.data[1] += 1

    def stuff(evidence):
        output = conditioned(model, evidence, NAMES + STUFF, method="prune")
        return {
            STUFF[part["category_id"]] for part in output["panoptic_seg"][1] if not part["isthing"]
        }

    assert "sky" in stuff(None) == stuff({"tags": ["dog"], "tags_exhaustive": True})
    assert stuff({"absent_tags": ["sky"]}) == {"grass"}
    assert stuff({"tags": ["grass"], "tags_exhaustive": True}) == {"grass"}


def test_a_panoptic_model_may_have_no_stuff():
    model = stock_model("panoptic", "MODEL.SEM_SEG_HEAD.NUM_CLASSES", 1)
    assert [
        beliefs.dense for beliefs in with_evidence(model, [*NAMES, "things"]).model.belief_sets
    ] == [False]


@pytest.mark.parametrize("kind", ["deeplab", "fpn"])
def test_padding_constraints_count_as_they_do_in_this_detectron2(kind):
    model = stock_model(kind)
    constraints = {"square_size": 128}
    if hasattr(Backbone, "padding_constraints"):
        constraints = property(lambda _: {"square_size": 128})
    backbone = type(model.backbone)
    model.backbone.__class__ = type("Square", (backbone,), {"padding_constraints": constraints})
    assert_same(conditioned(model, None), plain(model))


def with_views(model, sizes, method="posterior", kind="deeplab"):
    views = ["TEST.AUG.ENABLED", True, "TEST.AUG.MIN_SIZES", sizes, "INPUT.MIN_SIZE_TEST", 70]
    cfg = with_evidence_keys(stock_config(kind, *views))
    cfg.EVIDENCE.CLASS_NAMES = NAMES
    return ConditionedModel(cfg, adapt_as_configured(model, cfg), method)


@torch.no_grad()
def test_a_segmentor_averages_its_own_outputs_over_scales_and_flips():
    model, image = stock_model("deeplab"), stock_inputs()[0]["image"]
    larger = F.interpolate(image[None], (105, 135), mode="bilinear", antialias=True)[0]
    maps = []
    for scaled in (image, larger):
        maps.append(model([{"image": scaled, "height": 70, "width": 90}])[0]["sem_seg"])
        flipped = [{"image": scaled.flip(-1), "height": 70, "width": 90}]
        maps.append(model(flipped)[0]["sem_seg"].flip(-1))
    ours = with_views(model, [70, 105])([{"image": image}])[0]["sem_seg"]
    torch.testing.assert_close(ours, sum(maps) / 4, atol=1e-4, rtol=0)
    assert not torch.allclose(ours, maps[0], atol=1e-4)


@pytest.mark.parametrize("method", ["posterior", "prune", "weights", "latent"])
def test_every_method_reaches_the_other_scales(method):
    model = with_views(stock_model("deeplab"), [56, 105], method)
    before, after = (model(stock_inputs(absent_tags=tags))[0] for tags in ([], ["cat"]))
    assert belief(after, 1) < 0.98 * belief(before, 1)


@pytest.mark.parametrize(
    ("kind", "sizes", "expected"),
    [("deeplab", [70, 105], True), ("deeplab", [105], False), ("fpn", [70, 105], False)],
)
def test_only_a_model_that_runs_several_scales_is_multi_scale(kind, sizes, expected):
    assert with_views(stock_model(kind), sizes, kind=kind).model.is_multi_scale == expected


def test_a_model_from_a_lazy_config_is_seen_into():
    lazy = LazyConfig.load(str(ZOO / "common/models/mask_rcnn_fpn.py")).model
    lazy.roi_heads.num_classes, lazy.pixel_std = 3, [1e4] * 3
    lazy.proposal_generator.post_nms_topk = (2, 2)
    model = instantiate(lazy).eval()
    assert_same(conditioned(model, None), plain(model))
    assert belief(conditioned(model, {"tags": ["sofa"]}, method="weights"), 2) > belief(
        plain(model), 2
    )


class Fixed(nn.Module):
    """A model in plain Python, with no weights."""

    def __init__(self, **output):
        super().__init__()
        self.output = output

    def forward(self, batched_inputs):
        return [self.output for _ in batched_inputs]


def fixed_detector():
    boxes = Boxes(torch.tensor([[10.0, 0, 19, 9], [0, 0, 9, 9], [20, 20, 30, 30]]))
    fields = {"scores": torch.tensor([0.6, 0.3, 0.2]), "pred_classes": torch.tensor([0, 1, 2])}
    return Fixed(
        instances=Instances((40, 40), pred_boxes=boxes, index=torch.arange(3), **fields), z=7
    )


def test_any_other_detector_is_rescored_at_its_output():
    model = fixed_detector()
    before = copy.deepcopy(model.output)
    output = conditioned(model, {"captions": ["a kitten"], "absent_tags": ["sofa"]})
    assert (output["instances"].index.tolist(), output["z"]) == ([1, 0], 7)
    assert output["instances"].scores[0] > 0.9
    assert output["instances"].scores[1] == before["instances"].scores[0]
    assert [reading["class"] for reading in output["readings"]] == ["cat", "couch"]
    assert_same(model.output, before)


@pytest.mark.parametrize("as_probabilities", [False, True])
def test_any_other_segmentor_keeps_its_kind_of_scores(as_probabilities):
    logits = torch.tensor([1.0, 0.0, -4.0]).view(3, 1, 1).repeat(1, 4, 4)
    model = Fixed(sem_seg=logits.softmax(dim=0) if as_probabilities else logits)
    scores = conditioned(model, {"absent_tags": ["dog"]})["sem_seg"]
    assert scores.argmax(dim=0).unique().tolist() == [1]
    assert torch.allclose(scores.sum(dim=0), torch.ones(4, 4)) == as_probabilities


def test_a_subclass_that_infers_in_its_own_way_is_not_bypassed():
    class Halving(GeneralizedRCNN):
        def inference(self, batched_inputs):
            outputs = super().inference(batched_inputs)
            outputs[0]["instances"].scores /= 2
            return outputs

    model = stock_model("fpn")
    model.__class__ = Halving
    assert_same(conditioned(model, None), plain(model))
    with pytest.raises(
        InputError, match=r"'weights' needs .* Halving .* take .*none, objects, posterior, prune"
    ):
        with_evidence(model, NAMES, method="posterior+weights")


def test_a_model_that_shows_only_its_outputs_says_why_once(caplog, monkeypatch):
    # A command's logger does not propagate.
    monkeypatch.setattr(logging.getLogger("ev_detectron"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("ev_detectron"), "propagate", False)
    unknown, stock, altered = (
        type("Unknown", (Fixed,), {})(sem_seg=torch.zeros(3, 4, 4)),
        stock_model("fpn"),
        stock_model("fpn"),
    )
    heads = {"_forward_box": lambda *_: None}
    altered.roi_heads.__class__ = type("OddHeads", (type(altered.roi_heads),), heads)
    for network in (unknown, stock, altered, unknown, altered):
        with_evidence(network, NAMES)
    first, second = caplog.messages
    assert "what Unknown returns, as no adapter is registered for its class" in first
    assert "as its OddHeads scores boxes in a way of its own" in second


def test_the_latest_registered_adapter_that_fits_is_chosen(monkeypatch):
    monkeypatch.setattr(ADAPTER_REGISTRY, "_obj_map", dict(ADAPTER_REGISTRY))

    @ADAPTER_REGISTRY.register()
    class MaskAdapter(StockModel):
        stock_class = GeneralizedRCNN

        def __init__(self, network):
            super().__init__(network, 3)

        @classmethod
        def mismatch(cls, network):
            return None if network.roi_heads.mask_on else "it has no masks"

        def stages(self):
            return [Stage(["inputs"], "outputs", lambda inputs: [{"adapted": True}])]

    assert conditioned(stock_model("fpn"), None)["adapted"]
    without_masks = stock_model("fpn", "MODEL.MASK_ON", False)
    assert_same(conditioned(without_masks, None), plain(without_masks))


@pytest.mark.parametrize(
    ("model", "names", "message"),
    [
        (lambda: stock_model("fpn"), NAMES[:2], "names 2 classes, but the model has 3"),
        (lambda: stock_model("fpn"), "dog", "must be a list of strings"),
        (fixed_detector, NAMES[:2], "returns the class index 2"),
        (lambda: Fixed(sem_seg=torch.zeros(5, 2, 2)), NAMES, r"shape \(5, 2, 2\)"),
        (lambda: Fixed(depth=0), NAMES, "'instances' or 'sem_seg'"),
        (
            lambda: stock_model("fpn", "MODEL.PROPOSAL_GENERATOR.NAME", "PrecomputedProposals"),
            NAMES,
            "each input needs 'proposals'",
        ),
        (object, NAMES, "Expected a torch.nn.Module"),
    ],
)
def test_a_model_and_names_that_do_not_fit_are_refused(model, names, message):
    with pytest.raises(InputError, match=message):
        conditioned(model(), {"tags": ["dog"]}, names)


def test_rotated_boxes_take_evidence_but_are_not_written_as_upright_ones():
    fields = {"scores": torch.tensor([0.4]), "pred_classes": torch.tensor([0])}
    boxes = RotatedBoxes(torch.tensor([[40.0, 40, 20, 10, 30]]))
    model = with_evidence(Fixed(instances=Instances((105, 135), pred_boxes=boxes, **fields)), NAMES)
    encoded = model.encode(stock_inputs()[0])
    assert model.predict(encoded, {"tags": ["dog"]})["instances"].scores > 0.5
    for output in ("detections", "boxes"):
        with pytest.raises(InputError, match="rotated boxes"):
            model.predict(encoded, None, output)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize("method", ["posterior", "weights"])
def test_cuda_agrees_with_the_cpu(kind, method):
    evidence = {"counts": {"cat": 2}, "tags": ["dog"], "tags_exhaustive": True}
    model = stock_model(kind)
    on_cpu = belief(conditioned(model, evidence, method=method), 1)
    assert belief(conditioned(model.cuda(), evidence, method=method), 1) == pytest.approx(
        on_cpu, abs=0.02
    )


@pytest.mark.parametrize("first_candidates", [30, 200])
def test_suppressing_only_the_best_candidates_changes_no_detection(monkeypatch, first_candidates):
    monkeypatch.setattr(rcnn_stages, "_FIRST_CANDIDATES", first_candidates)
    opts = ["MODEL.ROI_HEADS.NUM_CLASSES", 40, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0]
    opts += ["MODEL.RPN.POST_NMS_TOPK_TEST", 100, "TEST.DETECTIONS_PER_IMAGE", 3]
    model = stock_model("fpn", *opts)
    with torch.no_grad():
        expected = model(stock_inputs())[0]["instances"]
    for precision in ("exact", "float32"):
        wrapped = with_evidence(model, [f"kind{i}" for i in range(40)], precision=precision)
        found = wrapped(stock_inputs())[0]["instances"]
        torch.testing.assert_close(found.scores, expected.scores)
        if torch.equal(found.pred_classes, expected.pred_classes) or precision == "exact":
            assert (found.pred_masks != expected.pred_masks).float().mean() < 1e-3

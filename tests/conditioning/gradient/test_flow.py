"""Steps that are sized by their effect, and claims that are weighed by their reliability."""

import math

import pytest
import torch
from detectron2.structures import Boxes, Instances
from stock_models import NAMES, stock_inputs, stock_model

from ev_detectron import ConditionedModel, Evidence, with_evidence
from ev_detectron.conditioning import WeightsMethod
from ev_detectron.conditioning.gradient.belief_loss import belief_loss
from ev_detectron.conditioning.gradient.flow import LossInputs, flow_step
from ev_detectron.conditioning.gradient.proposals import with_new_objects
from ev_detectron.conditioning.gradient.trust import ClaimTrust
from ev_detectron.conditioning.posterior.pixels import class_leads
from ev_detectron.evidence import Claim
from ev_detectron.modeling import BeliefSet

TAGS = Evidence(tags=["blue box"], absent_tags=["red box"])
BIASES = ["roi_heads.box_predictor.cls_score.bias"]


def weights(**settings):
    return [item for key, value in settings.items() for item in (f"EVIDENCE.WEIGHTS.{key}", value)]


def stepped(run, image, evidence):
    plain, resolved = run.encode(image), run.conditioned.resolve(evidence)
    with run.conditioned.inference():
        return plain, WeightsMethod(run.cfg, run.model)(plain, resolved)


@pytest.mark.parametrize("loss", ["heads", "beliefs"])
def test_on_the_class_biases_flow_is_sgd(predictor, image, loss):
    shared = weights(LAYERS=BIASES, LOSS=loss, STEPS=2, **{"HEAD_WEIGHTS.caption": 0})
    evidence = Evidence(tags=["red box", "green box", "blue box"])
    plain, by_flow = stepped(predictor(*shared, *weights(OPTIMIZER="Flow", LR=3)), image, evidence)
    _, by_sgd = stepped(predictor(*shared, *weights(OPTIMIZER="SGD", LR=1.5)), image, evidence)
    torch.testing.assert_close(by_flow["box_logits"], by_sgd["box_logits"], atol=1e-3, rtol=0)
    assert (by_flow["box_logits"] - plain["box_logits"]).abs().max() > 0.3


@pytest.mark.parametrize(
    "layers", [["backbone"], ["backbone.fpn_output3"], ["backbone.bottom_up.res3"]]
)
def test_a_short_step_lowers_the_loss_as_far_whichever_layers_adapt(predictor, image, layers):
    evidence = Evidence(captions=["a picture of green box and blue box"])
    settings = weights(OPTIMIZER="Flow", LAYERS=layers, STEPS=1, **{"HEAD_WEIGHTS.tags": 0})
    head = (run := predictor(*settings)).model.evidence_heads["caption"]
    targets = [run.conditioned.resolve(evidence).head_targets["caption"]]
    grid = run.encode(image)["grid"].clone().requires_grad_()
    (before := head.loss(grid, targets)).backward(inputs=[grid])
    # The rate at which a step on the grid itself would take 0.01 off the loss.
    rate = 0.01 / grid.grad.square().sum().item()

    _, after = stepped(predictor(*settings, *weights(LR=rate)), image, evidence)
    assert (before - head.loss(after["grid"], targets)).item() == pytest.approx(0.01, rel=0.2)


def test_more_steps_go_no_further(predictor, image):
    def shift(steps):
        settings = weights(OPTIMIZER="Flow", LAYERS=BIASES, LR=2, STEPS=steps, TEMPERATURE=4)
        run = predictor(*settings, *weights(**{"HEAD_WEIGHTS.caption": 0}))
        plain, after = stepped(run, image, TAGS)
        return (after["box_logits"] - plain["box_logits"])[0].abs()

    assert (shift(8) <= shift(2) + 1e-4).all()
    assert shift(8).max() > 0.7 * shift(2).max() > 0


def test_a_step_is_cut_short_where_it_would_spoil_other_scores():
    beliefs = BeliefSet("logits", {0: 0, 1: 1}, sigmoid=True)

    def step(side_effect):
        weight = torch.zeros(1, requires_grad=True)

        def rerun():
            return {"logits": weight * torch.tensor([[1.0, side_effect]])}

        logits = rerun()["logits"]
        (-logits[0, 0]).backward(inputs=[weight, logits])
        inputs = LossInputs([(beliefs, logits)], [])
        flow_step({"weight": weight}, {"weight": torch.ones(())}, inputs, 0.5, rerun)
        return weight.item()

    assert step(0.0) == pytest.approx(0.5)
    # Near 0 the cross-entropy is a square, so the best fraction is 1 / (1 + side_effect ** 2).
    assert step(1.0) == pytest.approx(0.25)
    assert step(3.0) == pytest.approx(0.05)


def test_trust_is_bayes_rule_for_objects(trained_cfg, predictor):
    model = predictor().model
    cfg = trained_cfg("EVIDENCE.POSTERIOR.PRESENT", 0.9, "EVIDENCE.POSTERIOR.ABSENT", 0.8)
    p = torch.tensor([[0.1, 0.6, 0.001, 0.299], [0.2, 0.5, 0.001, 0.299]])
    apart = torch.tensor([[0.0, 0.0, 0.2, 0.2], [0.5, 0.5, 0.9, 0.9]])
    values = {"box_logits": p.log(), "region_boxes": apart}
    claims = {0: Claim(True, tagged=True), 1: Claim(False, tagged=True)}
    present, absent = 1 - 0.9 * 0.8, 0.4 * 0.5
    expected = {
        0: 0.9 * present / (0.9 * present + 0.1 * (1 - present)),
        1: 0.8 * absent / (0.8 * absent + 0.2 * (1 - absent)),
    }
    assert ClaimTrust(cfg, model)(values, claims) == pytest.approx(expected, rel=1e-4)


def test_trust_in_a_label_map_follows_the_calibrated_lead(deeplab, image):
    run = deeplab.predictor("EVIDENCE.POSTERIOR.SLOPE", 0.5, "EVIDENCE.POSTERIOR.MIDPOINT", 2.0)
    plain = run.encode(image)
    odds = math.exp(0.5 * (class_leads(plain["logits"])[3].item() - 2)) * 0.9 / 0.1
    trust = ClaimTrust(run.cfg, run.model)(plain, {3: Claim(True, tagged=True)})
    assert trust == pytest.approx({3: odds / (1 + odds)}, rel=1e-4)


@pytest.mark.parametrize("dense", [False, True])
def test_a_claim_without_trust_adds_no_belief_loss(dense):
    torch.manual_seed(0)
    logits = torch.randn(1, 3, 4, 4) if dense else torch.randn(5, 3)
    values, beliefs = {"x": logits}, BeliefSet("x", {0: 0, 1: 1}, dense=dense)
    claims = {0: Claim(True), 1: Claim(False)}
    parts = [belief_loss(values, beliefs, claims, {0: 1 - w, 1: w}) for w in (0.0, 1.0)]
    assert belief_loss(values, beliefs, claims, {0: 0.0, 1: 0.0}).item() == pytest.approx(
        0, abs=1e-6
    )
    torch.testing.assert_close(sum(parts), belief_loss(values, beliefs, claims))


def test_the_heads_weigh_tags_singly_and_a_caption_by_its_least_likely_claim(predictor, image):
    run = predictor()
    plain, heads = run.encode(image), run.model.evidence_heads
    evidence = run.conditioned.resolve(
        Evidence(captions=["green box and blue box"], tags=["red box"])
    )
    trust = {0: 0.1, 1: 0.5, 2: 0.8}
    for name, weight in [("caption", 0.5), ("tags", 0.1)]:
        features, target = plain[heads[name].in_feature], evidence.head_targets[name]
        torch.testing.assert_close(
            heads[name].trusted_loss(features, target, evidence, trust),
            weight * heads[name].loss(features, [target]),
        )


def test_weighed_steps_follow_a_likely_tag_and_not_an_absurd_one():
    model = stock_model("fpn", "MODEL.RPN.POST_NMS_TOPK_TEST", 1)
    classifier = model.roi_heads.box_predictor.cls_score
    classifier.weight.data.zero_()
    classifier.bias.data.fill_(-12)
    classifier.bias.data[[0, -1]] = torch.tensor([-1.0, 0.0])

    def rise(index, weighed):
        opts = weights(OPTIMIZER="Flow", LR=1.0, STEPS=1, WEIGH_CLAIMS=weighed, LAYERS=BIASES)
        wrapped = with_evidence(model, NAMES, method="weights", opts=opts)
        plain = wrapped.encode(stock_inputs()[0])
        with wrapped.inference():
            after = wrapped._methods[0](plain, wrapped.resolve({"tags": [NAMES[index]]}))
            return (after["box_logits"] - plain["box_logits"])[0, index].item()

    assert rise(1, weighed=False) > 0.9
    assert rise(1, weighed=True) < 0.001
    assert rise(0, weighed=True) > 0.7 * rise(0, weighed=False) > 0.3


@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_divergence_gives_the_plain_prediction_and_names_the_setting(
    predictor, image, monkeypatch, rate
):
    run = predictor(*weights(OPTIMIZER="SGD", LR=rate, STEPS=3))
    conditioned = ConditionedModel(run.cfg, run.model)
    evidence = Evidence(tags=["red box", "green box", "blue box"])
    warnings = []
    monkeypatch.setattr("ev_detectron.conditioning.wrapper.logger.warning", warnings.append)
    outputs = conditioned([{**run.inputs(image), "evidence": evidence}] * 2)
    assert [output["conditioning"] for output in outputs] == ["fallback"] * 2
    assert torch.equal(outputs[0]["instances"].scores, run(image)["instances"].scores)
    (message,) = warnings
    assert "Lower EVIDENCE.WEIGHTS.LR" in message
    assert "EVIDENCE.WEIGHTS.OPTIMIZER Flow" in message


def test_weighed_steps_give_a_captions_mentions_to_the_tag_head(deeplab, image):
    settings = weights(WEIGH_CLAIMS=True, **{"HEAD_WEIGHTS.caption": 0})
    alike = ["EVIDENCE.POSTERIOR.MENTION", 0.9, "EVIDENCE.POSTERIOR.DENIAL", 0.975]
    run = deeplab.predictor("EVIDENCE.METHOD", "weights", *settings, *alike)
    by_caption = run(image, {"captions": ["a blue box and no red box"]})["sem_seg"]
    assert torch.equal(by_caption, run(image, TAGS)["sem_seg"])
    assert not torch.equal(by_caption, run(image)["sem_seg"])


def test_the_presence_head_needs_no_training_and_steps_on_the_trunk(predictor, image):
    settings = weights(OPTIMIZER="Flow", LR=1.0, LAYERS=["backbone.fpn_*"], TEMPERATURE=4)
    run = predictor("EVIDENCE.HEADS", ["presence"], *settings)
    # The likeliest class, as a step that changes no probability is cut to nothing.
    index = run.encode(image)["presence"].argmax()
    plain, after = stepped(run, image, {"absent_tags": [run.class_names[index]]})
    # On the same proposals, as the output's are made again.
    held = plain.vary(parameters=after._parameters, differentiable=True)
    assert held["presence"][0, index] < plain["presence"][0, index] - 0.05


def test_kept_proposals_gain_only_those_on_other_objects():
    def proposals(*boxes):
        return [Instances((99, 99), proposal_boxes=Boxes(torch.tensor(boxes).view(-1, 4)))]

    old, moved, new = [0, 0, 10, 10], [1, 0, 11, 10], [50, 50, 70, 70]
    (joined,) = with_new_objects(proposals(old), proposals(moved, new))
    assert joined.proposal_boxes.tensor.tolist() == [old, new]
    assert len(with_new_objects(proposals(), proposals(moved, new))[0]) == 2


def test_the_output_starts_from_the_plain_proposals_if_they_are_kept(predictor, image):
    for keep in (False, True):
        run = predictor(*weights(KEEP_PROPOSALS=keep, LR=0.002))
        before, after = (v["proposals"][0].proposal_boxes for v in stepped(run, image, TAGS))
        assert torch.equal(after.tensor[: len(before)], before.tensor) == keep


def test_limited_steps_raise_no_more_objects_than_the_evidence_names():
    def likely(limit, evidence):
        opts = weights(OPTIMIZER="SGD", LR=30, LAYERS=BIASES, LIMIT_OBJECTS=limit, MET_LOSS=0)
        model = with_evidence(stock_model("fpn"), NAMES, method="weights", opts=opts)
        found = model(stock_inputs(evidence=evidence))[0]["instances"]
        return found.pred_classes[found.scores > 0.5].tolist()

    assert likely(True, None) == [] and len(likely(False, {"tags": ["cat"]})) > 1
    assert likely(True, {"tags": ["cat"]}) == [1]

"""Gradient steps on the model's own beliefs."""

import pytest
import torch
from stock_models import NAMES, stock_inputs, stock_model

from ev_detectron import with_evidence
from ev_detectron.conditioning.gradient.belief_loss import belief_loss
from ev_detectron.evidence import Claim
from ev_detectron.modeling import BeliefSet

MET = -torch.tensor(0.9).log()


def test_the_loss_over_objects_is_minus_the_log_of_each_belief():
    p = torch.tensor([[0.2, 0.5, 0.3], [0.1, 0.4, 0.5], [0.1, 0.3, 0.6]])
    boxes = torch.tensor([[0.0, 0, 9, 9], [20, 20, 30, 30], [20, 20, 30, 31]])
    values, beliefs = {"x": p.log(), "at": boxes}, BeliefSet("x", {0: 0, 1: 1}, boxes="at")
    cases = [
        ({0: Claim(True)}, 1 - 0.8 * 0.9),
        ({1: Claim(False)}, 0.5 * 0.6),
        ({1: Claim(True, least=2)}, 0.5 * 0.4),
        ({1: Claim(True, exact=True)}, 0.5 * 0.6),
    ]
    for claims, believed in cases:
        expected = -torch.tensor(believed).log() - MET
        torch.testing.assert_close(belief_loss(values, beliefs, claims), expected)


def test_the_loss_over_pixels_is_on_the_best_cells_and_the_allowed_mass():
    p = torch.tensor([[0.1, 0.2, 0.3, 0.4], [0.5, 0.4, 0.3, 0.2], [0.4, 0.4, 0.4, 0.4]])
    beliefs = BeliefSet("x", {0: 0, 1: 1, 2: 2}, dense=True)
    loss = belief_loss({"x": p.log().view(1, 3, 2, 2)}, beliefs, {0: Claim(True), 2: Claim(False)})
    expected = -(p[0, 1:] / 0.6).log().mean() - MET - torch.tensor(0.6).log()
    torch.testing.assert_close(loss, expected)


def scores(model, evidence, method, *opts):
    wrapped = with_evidence(model, NAMES, method=method, precision="float32", opts=opts)
    return wrapped(stock_inputs(evidence=evidence))[0]["instances"].scores


@pytest.mark.parametrize("layers", [[], ["roi_heads.box_head", "roi_heads.box_predictor"]])
def test_a_step_does_not_depend_on_the_scale_of_the_weights(layers):
    model, rescaled = (stock_model("fpn", "MODEL.RPN.POST_NMS_TOPK_TEST", 2) for _ in range(2))
    # The same function, as ReLU lets a factor pass.
    for parameter in rescaled.roi_heads.box_head.fc2.parameters():
        parameter.data *= 64
    for layer in rescaled.roi_heads.box_predictor.children():
        layer.weight.data /= 64
    evidence, opts = {"tags": ["cat"]}, ["EVIDENCE.WEIGHTS.LAYERS", layers]
    expected = scores(model, evidence, "weights", *opts)
    assert expected.max() > scores(model, None, "none").max() + 0.1
    torch.testing.assert_close(scores(rescaled, evidence, "weights", *opts), expected)


@pytest.mark.parametrize("method", ["weights", "latent"])
def test_steps_stop_when_the_evidence_is_met(method):
    model, key = (
        stock_model("fpn", "MODEL.RPN.POST_NMS_TOPK_TEST", 1),
        f"EVIDENCE.{method.upper()}.STEPS",
    )
    model.roi_heads.box_predictor.cls_score.bias.data[0] = 4
    assert torch.equal(scores(model, {"tags": ["dog"]}, method), scores(model, None, method))
    single, enough, more = (scores(model, {"tags": ["cat"]}, method, key, n) for n in (1, 20, 40))
    assert not torch.equal(single, enough)
    assert torch.equal(enough, more)

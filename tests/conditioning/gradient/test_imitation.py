"""Steps towards the posterior's class scores."""

import pytest
import torch

from ev_detectron import Evidence
from ev_detectron.conditioning import WeightsMethod
from ev_detectron.conditioning.gradient.line_search import Target
from ev_detectron.conditioning.posterior.method import PosteriorMethod
from ev_detectron.modeling import BeliefSet

KEY = "EVIDENCE.WEIGHTS.POSTERIOR_STEPS"


@pytest.mark.parametrize("sigmoid", [False, True])
def test_the_divergence_is_kullback_and_leiblers(sigmoid):
    torch.manual_seed(0)
    wanted, logits = torch.randn(2, 5, 3)
    kind = torch.distributions.Bernoulli if sigmoid else torch.distributions.Categorical
    expected = torch.distributions.kl_divergence(kind(logits=wanted), kind(logits=logits)).sum()
    target = Target(BeliefSet("x", {}, sigmoid=sigmoid), logits, wanted)
    torch.testing.assert_close(target.divergence(logits), expected)


def test_each_step_brings_the_trunk_nearer_to_the_posterior(deeplab, image):
    divergences = []
    for steps in (1, 4):
        run = deeplab.predictor(KEY, steps, "EVIDENCE.POSTERIOR.ABSENT", 1)
        plain = run.encode(image)
        largest = plain["logits"][0].argmax(dim=0).flatten().bincount()[1:].argmax() + 1
        evidence = run.conditioned.resolve(Evidence(absent_tags=[run.class_names[largest]]))
        with run.conditioned.inference():
            wanted = PosteriorMethod(run.cfg, run.model)(plain, evidence)["logits"]
            target = Target(run.model.belief_sets[0], plain["logits"], wanted)
            after = WeightsMethod(run.cfg, run.model)(plain, evidence)["logits"]
            divergences.append(target.divergence(after))
    assert divergences[1] < divergences[0] < 0.9 * target.divergence(target.before)


def test_captions_still_go_to_the_heads_and_tags_do_not(predictor, image):
    imitating, descending = predictor(KEY, 2), predictor()
    without_steps = predictor(KEY, 2, "EVIDENCE.WEIGHTS.STEPS", 0)
    caption, tags = {"captions": ["a blue box"]}, {"absent_tags": ["red box", "blue box"]}

    def scores(run, evidence):
        return run(image, evidence)["instances"].scores.tolist()

    assert scores(imitating, caption) == scores(descending, caption) != scores(descending, None)
    assert scores(imitating, tags) == scores(without_steps, tags) != scores(descending, None)

"""The closed form on made-up beliefs, against a sum over every labelling."""

import itertools
import math

import pytest
import torch

from ev_detectron.conditioning.posterior.likelihoods import Likelihood
from ev_detectron.conditioning.posterior.objects import (
    ObjectSettings,
    apply_absence,
    apply_presence,
)
from ev_detectron.conditioning.posterior.pixels import PixelSettings, class_leads, pixel_posterior
from ev_detectron.modeling import BeliefSet

SOFTMAX = BeliefSet("logits", {0: 0, 1: 1})
SIGMOID = SOFTMAX._replace(sigmoid=True)
PIXELS = PixelSettings(slope=0.65, midpoint=1.0, lift=0.35)


def object_posterior(beliefs, likelihoods, objectness, logits, boxes=None):
    """Before the limits, which test_limits.py covers."""
    settings = ObjectSettings(objectness)
    logits = apply_absence(beliefs, likelihoods, settings, logits)
    return apply_presence(beliefs, likelihoods, settings, logits, boxes)


def present(ratio, **more):
    return Likelihood(True, math.log(ratio), tagged=True, **more)


def absent(ratio):
    return Likelihood(False, -math.log(ratio), tagged=True)


def by_enumeration(probabilities, likelihood_of_count):
    """Each region's marginals, given evidence on the number of regions of class 0."""
    regions, labels = probabilities.shape
    marginals = torch.zeros_like(probabilities)
    for labelling in itertools.product(range(labels), repeat=regions):
        prior = probabilities[range(regions), labelling].prod()
        marginals[range(regions), labelling] += prior * likelihood_of_count(labelling.count(0))
    return marginals / marginals.sum(dim=1, keepdim=True)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("likelihood", "of_count"),
    [
        (present(30), lambda k: 30 if k else 1),
        (absent(30)._replace(tagged=False), lambda k: 30.0**-k),
        (present(9, least=3, shortfall=math.log(4)), lambda k: [1, 9, 36, 144, 144][k]),
        (
            present(9, least=2, shortfall=math.log(9), excess=math.log(40)),
            lambda k: [1 / 81, 1 / 9, 1, 1 / 40, 1 / 1600][k],
        ),
    ],
    ids=["present", "absent", "at least 3", "exactly 2"],
)
def test_evidence_on_one_class_gives_the_exact_posterior(seed, likelihood, of_count):
    logits = 2 * torch.randn(4, 3, generator=torch.Generator().manual_seed(seed))
    ours = object_posterior(SOFTMAX, {0: likelihood}, 0.5, logits).softmax(dim=1)
    torch.testing.assert_close(ours, by_enumeration(logits.softmax(dim=1), of_count))

    ours = object_posterior(SIGMOID, {0: likelihood}, 0.5, logits)
    either = torch.stack([logits[:, 0].sigmoid(), (-logits[:, 0]).sigmoid()], dim=1)
    torch.testing.assert_close(ours[:, 0].sigmoid(), by_enumeration(either, of_count)[:, 0])
    assert torch.equal(ours[:, 1:], logits[:, 1:])


def scores_after(likelihood, scores, boxes=None):
    logits = torch.tensor(scores).logit()[:, None]
    boxes = None if boxes is None else torch.tensor(boxes, dtype=torch.float32)
    return object_posterior(SIGMOID, {0: likelihood}, 0, logits, boxes)[:, 0].sigmoid().tolist()


@pytest.mark.parametrize("likelihood", [present(50), present(50, excess=math.log(40))])
def test_overlapping_proposals_count_as_one_object(likelihood):
    copies = [[shift, 0, shift + 50, 50] for shift in range(5)]
    alone = scores_after(likelihood, [0.3, 0.1])
    crowded = scores_after(likelihood, [0.3, *[0.25] * 4, 0.1], [*copies, [100, 0, 150, 50]])
    assert [crowded[0], crowded[-1]] == pytest.approx(alone)
    assert crowded[0] > max(crowded[1:])


def test_the_boost_of_a_mention_grows_with_size_and_passes_over_duplicates():
    boxes = [[0, 0, 1, 1], [0.1, 0, 1, 1], [0, 0, 0.5, 0.5]]
    after = scores_after(present(1, boost=math.log(9)), [0.6, 0.5, 0.5], boxes)
    assert after == pytest.approx([13.5 / 14.5, 0.5, 0.75])


def test_a_certain_count_fixes_the_sum_and_parts_the_best_from_the_rest():
    certain = {"shortfall": 20.0, "excess": 20.0}
    for scores in ([0.98, 0.95, 0.6], [0.9, 0.2, 0.02]):
        after = scores_after(present(1e9, least=2, **certain), scores)
        assert sum(after) == pytest.approx(2, abs=1e-4)
        assert after[1] > 0.7 > after[2]


def test_a_count_is_exact_for_the_scores_less_their_overconfidence():
    logits = 2 * torch.randn(4, 1, generator=torch.Generator().manual_seed(0))
    likelihood = present(9, least=2, shortfall=math.log(9), excess=math.log(40), counted=True)
    ours = apply_presence(SIGMOID, {0: likelihood}, ObjectSettings(overconfidence=2), logits)
    either = torch.cat([logits - 2, 2 - logits], dim=1).sigmoid()
    expected = by_enumeration(either, lambda k: [1 / 81, 1 / 9, 1, 1 / 40, 1 / 1600][k])
    torch.testing.assert_close((ours[:, 0] - 2).sigmoid(), expected[:, 0])


def test_a_count_far_past_the_candidates_raises_them_by_a_bounded_step():
    after = scores_after(present(9, least=10**9, shortfall=math.log(9)), [0.5, 0.001])
    assert after == pytest.approx([0.9, 0.009], rel=0.01)


def test_a_wrong_tag_neither_invents_an_object_nor_erases_a_sure_one():
    assert max(scores_after(present(9), [0.02, 0.01])) < 0.2
    sure, likely = scores_after(absent(39), [0.995, 0.9])
    assert sure > 0.7
    assert likely == 0


def test_a_box_that_loses_its_class_passes_its_objectness_to_the_tagged_class():
    logits = torch.tensor([[0.8, 0.05, 0.15], [0.0001, 0.999, 0.0009]]).log()
    likelihoods = {0: absent(1e9), 1: present(9)}
    shares = [
        object_posterior(SOFTMAX, likelihoods, o, logits).softmax(dim=1)[0, 1] for o in (0, 1)
    ]
    assert shares == pytest.approx([0.25, 0.85], abs=0.01)


def test_saturated_beliefs_stay_finite():
    logits = torch.tensor([[90.0, -90, 0], [90, -1e4, 0]])
    for likelihood in (present(1e8), present(9, least=2, excess=20.0)):
        for other in (likelihood, absent(9)):
            assert object_posterior(SOFTMAX, {0: other, 1: likelihood}, 1, logits).isfinite().all()


def label_map(lead):
    """Background, a clear object of class 1, and a patch in which class 2 leads by `lead`."""
    logits = torch.tensor([6.0, -3, -3, -3]).view(1, 4, 1, 1).repeat(1, 1, 20, 20)
    logits[0, :, :8, :8] = torch.tensor([0.0, 12, -3, -3]).view(4, 1, 1)
    logits[0, :, 12:, 12:] = torch.tensor([3.0, -3, 3 + lead, -3]).view(4, 1, 1)
    return logits


def test_a_tag_brings_out_a_missed_region_and_only_that():
    before = label_map(lead=-1)
    after = pixel_posterior({2: present(9)}, PIXELS, before)[0].argmax(dim=0)
    expected = before[0].argmax(dim=0)
    assert 2 not in expected
    expected[12:, 12:] = 2
    assert torch.equal(after, expected)


def test_in_a_label_map_wrong_tags_neither_paint_nor_erase_a_sure_class():
    before = label_map(lead=2)
    after = pixel_posterior({1: absent(99), 2: absent(99), 3: present(9)}, PIXELS, before)
    assert after[0].argmax(dim=0).unique().tolist() == [0, 1]


def test_an_absent_class_follows_the_formula_with_pooled_presence():
    logits = 3 * torch.randn(1, 4, 6, 7, generator=torch.Generator().manual_seed(0))
    belief, ratio = (0.65 * (class_leads(logits)[2] - 1)).sigmoid(), 1 / 20
    expected = logits.softmax(dim=1)[0, 2] * ratio / (belief * ratio + 1 - belief)
    ours = pixel_posterior({2: absent(20)._replace(tagged=False)}, PIXELS, logits).softmax(dim=1)[
        0, 2
    ]
    torch.testing.assert_close(ours, expected)


def test_presence_does_not_depend_on_the_resolution():
    logits = torch.randn(1, 4, 30, 34, generator=torch.Generator().manual_seed(0))
    fine = logits.repeat_interleave(8, dim=2).repeat_interleave(8, dim=3)
    torch.testing.assert_close(class_leads(fine), class_leads(logits))


def test_a_box_that_a_count_frees_goes_to_the_tagged_class():
    logits = torch.tensor([[0.999, 1e-6, 0.001], [0.98, 0.002, 0.018]]).log()
    likelihoods = {0: present(49, excess=math.log(39)), 1: present(49)}
    assert object_posterior(SOFTMAX, likelihoods, 0, logits).argmax(dim=1).tolist() == [0, 1]

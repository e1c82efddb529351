"""`ConsistencyLoss` with the tensors that a user's own loop has."""

import pytest
import torch
from scenes import rough_depth
from torch.nn import functional as F

from ev_detectron import ConsistencyLoss, InputError, Maps

TERMS = [["sem_seg", "edges"], ["sem_seg", "tags"]]
LABELS = torch.zeros(2, 12, 16, dtype=torch.int64)
LABELS[0, 2:8, 3:9], LABELS[1, 5:, 8:] = 1, 2
ONE_HOT = F.one_hot(LABELS, 3).movedim(-1, 1)
VOID = torch.zeros(2, 12, 16, dtype=torch.bool)
VOID[:, 6:8] = True
WITH_VOID = LABELS.masked_fill(VOID, 255)


def losses_of(prediction, target, terms=TERMS, **options):
    domain = terms[0][0]
    return ConsistencyLoss(terms, **options)({domain: prediction}, {domain: target})


def random_logits():
    return torch.randn(2, 3, 12, 16, generator=torch.Generator().manual_seed(0)).requires_grad_()


@pytest.mark.parametrize("balance", ["equal", "paper", "none"])
@pytest.mark.parametrize(
    "perfect",
    [20.0 * ONE_HOT, 20.0 * ONE_HOT - 10, (20.0 * ONE_HOT).log_softmax(1), ONE_HOT.float()],
    ids=["positive", "signed", "log_probabilities", "probabilities"],
)
def test_a_perfect_prediction_costs_nothing(perfect, balance):
    prediction = perfect.clone().requires_grad_()
    losses = losses_of(prediction, WITH_VOID, balance=balance)
    sum(losses.values()).backward()
    assert all(abs(loss) < 1e-3 for loss in losses.values())
    assert prediction.grad.isfinite().all()


@pytest.mark.parametrize(
    "target",
    [
        WITH_VOID,
        WITH_VOID.byte()[:, None],
        LABELS.masked_fill(VOID, -100),
        LABELS.float().masked_fill(VOID, torch.nan),
        ONE_HOT * ~VOID[:, None],
        ONE_HOT.bool() & ~VOID[:, None],
        ONE_HOT.float().masked_fill(VOID[:, None], torch.nan),
        F.one_hot(LABELS, 3) * ~VOID[..., None],
        Maps.of(LABELS[:, None], ~VOID[:, None]),
    ],
)
@pytest.mark.parametrize("as_probabilities", [False, True])
def test_every_form_gives_cross_entropy_and_the_same_terms(target, as_probabilities):
    logits, reference_logits = random_logits(), random_logits()
    losses = losses_of(logits.softmax(dim=1) if as_probabilities else logits, target)
    entropy = F.cross_entropy(logits, WITH_VOID, ignore_index=255)
    torch.testing.assert_close(losses["loss_sem_seg"], entropy, atol=1e-3, rtol=0)
    expected = losses_of(reference_logits, Maps.of(ONE_HOT.float(), ~VOID[:, None]))
    torch.testing.assert_close(losses, expected)
    sum([*losses.values(), *expected.values()]).backward()
    torch.testing.assert_close(logits.grad, reference_logits.grad)
    assert not logits.grad.movedim(1, -1)[VOID].any()


def test_a_classifier_that_starts_from_zero_learns():
    logits = torch.zeros(2, 3, 12, 16, requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=0.5)
    for _ in range(10):
        optimizer.zero_grad()
        sum(losses_of(logits, LABELS.masked_fill(VOID, 9), ignore_index=9).values()).backward()
        optimizer.step()
    assert torch.equal(logits.argmax(dim=1)[~VOID], LABELS[~VOID])


def test_mask_logits_and_probabilities_agree():
    logits, terms = random_logits(), [["masks", "edges"], ["masks", "tags"]]
    losses = losses_of(logits, ONE_HOT.bool(), terms)
    torch.testing.assert_close(losses, losses_of(logits.sigmoid(), ONE_HOT, terms))
    entropy = 3 * F.binary_cross_entropy_with_logits(logits, ONE_HOT.float())
    torch.testing.assert_close(losses["loss_masks"], entropy, atol=1e-3, rtol=0)


def test_depth_needs_no_channel_and_shares_its_camera_with_its_label():
    depth, terms = rough_depth(0), [["depth", "normals"]]
    assert losses_of(depth[:, 0], rough_depth(1)[:, 0], terms) == losses_of(
        depth, rough_depth(1), terms
    )
    wide = Maps.of(depth, camera=torch.tensor([4.0, 4.0, 8.0, 6.0]))
    for pair in ((wide, depth), (depth, wide)):
        assert sum(losses_of(*pair, terms).values()) == 0


@pytest.mark.parametrize(
    ("prediction", "target", "message"),
    [
        (random_logits(), LABELS + 1, "holds 3, but the prediction's classes are 0 to 2"),
        (random_logits(), LABELS[:, ::2], r"is \(2, 6, 16\), and must be \(2, 3, 12, 16\)"),
        (random_logits(), 255 * ONE_HOT, "must be 0 to 1"),
        (random_logits().sigmoid(), LABELS, "logits=True"),
        (LABELS.float(), LABELS, r"must be \(N, classes, H, W\)"),
    ],
)
def test_what_cannot_be_read_is_named(prediction, target, message):
    with pytest.raises(InputError, match=message):
        losses_of(prediction, target)


def test_the_caller_can_say_that_scores_are_logits():
    scores = random_logits().sigmoid()
    torch.testing.assert_close(
        losses_of(scores, LABELS, logits=True), losses_of(scores + 5, LABELS)
    )


def test_a_missing_domain_is_named():
    with pytest.raises(InputError, match="'sem_seg' in `targets`"):
        ConsistencyLoss(TERMS)({"sem_seg": random_logits()}, {"labels": LABELS})

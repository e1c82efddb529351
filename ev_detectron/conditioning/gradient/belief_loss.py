"""A loss on the model's own class beliefs, for gradient steps without an evidence head."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ...evidence import Claim
from ...modeling import BeliefSet
from ...runtime import Activations
from ..posterior.pixels import pooled_logits
from ..regions import class_log_odds, distinct_objects

# A claim whose probability is 0.9 or more has no loss, however many claims there are.
_MET = -math.log(0.9)
_BEST_PIXELS = 3


def belief_loss(
    activations: Activations,
    beliefs: BeliefSet,
    claims: Mapping[int, Claim],
    trust: Mapping[int, float] | None = None,
) -> Tensor:
    """The sum, over the claims by class index, of minus the log of the model's belief in each.

    Args:
        trust: by class index, the weight of a claim. Unlisted ones weigh 1.
    """
    logits = activations[beliefs.name]
    by_column = {beliefs.columns[index]: claim for index, claim in claims.items()}
    weights = {beliefs.columns[index]: (trust or {}).get(index, 1.0) for index in claims}
    if beliefs.dense:
        costs = _pixel_costs(pooled_logits(logits), by_column, weights)
    elif not len(logits):
        costs = logits.sum(dim=1)
    else:
        boxes = activations[beliefs.boxes] if beliefs.boxes else None
        log_odds = class_log_odds(beliefs, logits, list(by_column))
        objects = distinct_objects(log_odds, boxes, list(by_column))
        of_objects = log_odds.T.gather(1, objects.regions)
        costs = _object_costs(of_objects, objects.is_object, list(by_column.values()))
        costs = (costs - _MET).relu() * costs.new_tensor(list(weights.values()))
    return costs.sum().float()


def _object_costs(log_odds: Tensor, is_object: Tensor, claims: Sequence[Claim]) -> Tensor:
    """A cost for each claim, from (claims, objects) log-odds that are best first."""
    most = log_odds.shape[1]
    # An absent class has exactly no object.
    stated = [
        (min(c.least, most), c.exact, c.least == 1) if c.present else (0, True, False)
        for c in claims
    ]
    least, exact, single = log_odds.new_tensor(stated).T
    log_is, log_is_not = (F.logsigmoid(sign * log_odds) * is_object for sign in (1, -1))
    is_stated = torch.arange(most, device=log_odds.device) < least[:, None]
    counted = torch.where(is_stated, log_is, exact[:, None] * log_is_not).sum(dim=1)
    # From 1 - prod(1 - p), with a floor that keeps the gradient where all p are tiny.
    any_one = (-log_is_not.sum(dim=1).expm1()).clamp(min=1e-300).log()
    return -torch.where(single > exact, torch.maximum(any_one, log_is[:, 0]), counted)


def _pixel_costs(
    logits: Tensor, claims: Mapping[int, Claim], weights: Mapping[int, float]
) -> Tensor:
    """A weighted cost for each present class, and one for all the absent ones."""
    present = [column for column, claim in claims.items() if claim.present]
    allowed = [c for c in range(len(logits)) if c not in claims or claims[c].present]
    log_allowed = logits[allowed].logsumexp(dim=0)
    best = (logits[present] - log_allowed).topk(min(_BEST_PIXELS, logits.shape[1]), dim=1).values
    missing = (-best.mean(dim=1) - _MET).relu() * logits.new_tensor([weights[c] for c in present])
    # Any fraction of the image that is ruled out counts, however small.
    counted = [1.0 if c in allowed else weights[c] for c in range(len(logits))]
    ruled_out = (logits + logits.new_tensor(counted).log()[:, None]).logsumexp(dim=0) - log_allowed
    return torch.cat([missing, ruled_out.mean().relu()[None]])

"""A loss on the model's own class beliefs, for gradient steps without an evidence head."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from ...evidence import Claim
from ...modeling import BeliefSet
from ...runtime import Activations
from ..posterior.pixels import pooled_logits
from ..regions import class_boxes, class_log_odds, distinct_objects, log_none

# A claim whose probability is 0.9 or more has no loss, however many claims there are.
_MET = -math.log(0.9)
_BEST_PIXELS = 3


def belief_loss(
    activations: Activations, beliefs: BeliefSet, claims: Mapping[int, Claim]
) -> Tensor:
    """The sum, over the claims by class index, of minus the log of the model's belief in each."""
    logits = activations[beliefs.name]
    by_column = {beliefs.columns[index]: claim for index, claim in claims.items()}
    if beliefs.dense:
        costs = _pixel_costs(pooled_logits(logits), by_column)
    else:
        boxes = activations[beliefs.boxes] if beliefs.boxes else None
        log_odds = class_log_odds(beliefs, logits, list(by_column))
        costs = torch.stack(
            [
                _object_cost(odds[distinct_objects(odds, class_boxes(boxes, column))], claim)
                for odds, (column, claim) in zip(log_odds.T, by_column.items(), strict=True)
            ]
        )
    return (costs - _MET).relu().sum().float()


def _object_cost(log_odds: Tensor, claim: Claim) -> Tensor:
    """`log_odds` are those of the distinct objects, best first."""
    if not claim.present or not len(log_odds):
        return -log_none(log_odds)
    if claim.least == 1 and not claim.exact:
        # From 1 - prod(1 - p), with a floor that keeps the gradient where all p are tiny.
        believed = (-log_none(log_odds).expm1()).clamp(min=1e-300).log()
        return -torch.maximum(believed, F.logsigmoid(log_odds[0]))
    cost = -F.logsigmoid(log_odds[: claim.least]).sum()
    return cost - log_none(log_odds[claim.least :]) if claim.exact else cost


def _pixel_costs(logits: Tensor, claims: Mapping[int, Claim]) -> Tensor:
    """One cost for each present class, and one for all the absent ones."""
    present = [column for column, claim in claims.items() if claim.present]
    allowed = [c for c in range(len(logits)) if c not in claims or claims[c].present]
    log_allowed = logits[allowed].logsumexp(dim=0)
    best = (logits[present] - log_allowed).topk(min(_BEST_PIXELS, logits.shape[1]), dim=1).values
    # The offset makes any fraction of the image that is ruled out count, however small.
    ruled_out = (logits.logsumexp(dim=0) - log_allowed).mean() + _MET
    return torch.cat([-best.mean(dim=1), ruled_out[None]])

"""The posterior over objects: boxes, anchors or queries.

Evidence gives a likelihood L(k) to a class having k objects. It multiplies the odds of one object
by E[L(K + 1)] / E[L(K)], where K counts the other objects, so it is a shift of that logit.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area

from ...modeling import BeliefSet
from ..limits import likely_detections, limit_counts, limit_duplicates
from ..regions import class_boxes, class_log_odds, distinct_objects, log_none, logsumexp_of
from .likelihoods import Likelihood, absence_shift

_MOST_PASSED_LOG_ODDS = 6.0


class ObjectSettings(NamedTuple):
    """See `EVIDENCE.POSTERIOR`."""

    objectness: float = 0.0
    overconfidence: float = 0.0


def object_posterior(
    beliefs: BeliefSet,
    likelihoods: Mapping[int, Likelihood],
    settings: ObjectSettings,
    logits: Tensor,
    boxes: Tensor | None = None,
) -> Tensor:
    """The (regions, logits) beliefs given the evidence, within the bounds of `limits`.

    Args:
        likelihoods: by column.
    """
    if not len(logits):
        return logits
    pruned = apply_absence(beliefs, likelihoods, settings, logits)
    updated = apply_presence(beliefs, likelihoods, settings, pruned, boxes)
    updated = limit_duplicates(beliefs, logits, updated, boxes)
    # Without an exact count, the objects of a ruled-out class may all pass to a present one.
    for exact, reference in ((False, pruned), (True, logits)):
        allowed = {
            column: likelihood.least
            for column, likelihood in likelihoods.items()
            if likelihood.present and bool(likelihood.excess) == exact
        }
        if allowed:
            before = likely_detections(beliefs, reference, boxes)
            updated = limit_counts(beliefs, allowed, before, updated, boxes, ranked_by=pruned)
    return updated


def apply_absence(
    beliefs: BeliefSet,
    likelihoods: Mapping[int, Likelihood],
    settings: ObjectSettings,
    logits: Tensor,
) -> Tensor:
    """The (regions, logits) beliefs, updated for the absent classes."""
    absent = [column for column, likelihood in likelihoods.items() if not likelihood.present]
    tagged = [
        c for c, likelihood in likelihoods.items() if likelihood.present and likelihood.tagged
    ]
    if not absent:
        return logits
    with torch.no_grad():
        shift = torch.zeros_like(logits)
        # Each region is judged alone, as a model that mistakes one object mistakes its like too.
        prior = class_log_odds(beliefs, logits, absent)
        shift[:, absent] = absence_shift(prior, [likelihoods[c] for c in absent]).to(shift)
        if settings.objectness and tagged and not beliefs.sigmoid:
            lost = _lost_log_odds(beliefs, logits, shift, absent)
            shift[:, tagged] += settings.objectness * lost[:, None]
    return logits + shift


def apply_presence(
    beliefs: BeliefSet,
    likelihoods: Mapping[int, Likelihood],
    settings: ObjectSettings,
    logits: Tensor,
    boxes: Tensor | None = None,
) -> Tensor:
    """The (regions, logits) beliefs, updated for the present classes."""
    present = [column for column, likelihood in likelihoods.items() if likelihood.present]
    # An exact count can free a region for another class, as an absent tag does.
    capped = [column for column in present if likelihoods[column].excess]
    with torch.no_grad():
        shift = torch.zeros_like(logits)
        for columns in filter(None, (capped, [c for c in present if c not in capped])):
            by_class = class_log_odds(beliefs, logits + shift, columns)
            found = distinct_objects(by_class, boxes, columns)
            for column, log_odds, regions, count in zip(columns, by_class.T, *found, strict=True):
                corners = class_boxes(boxes, column)
                change = _class_shift(
                    likelihoods[column], settings, log_odds, regions[:count], corners
                )
                shift[:, column] = change.to(shift)
    return logits + shift


def _class_shift(
    likelihood: Likelihood,
    settings: ObjectSettings,
    log_odds: Tensor,
    objects: Tensor,
    boxes: Tensor | None,
) -> Tensor:
    boost = torch.zeros_like(log_odds)
    if boxes is not None:
        sizes = box_area(boxes[objects].clamp(0, 1)).clamp(min=0).sqrt()
        boost[objects] = likelihood.boost * sizes.to(boost)
    if not likelihood.constrains_count:
        return boost + _presence_shift(log_odds + boost, objects, likelihood)
    # Taken at face value, the weak candidates would use up a count, and lower the sure ones.
    offset = settings.overconfidence if likelihood.counted else 0
    return boost + _count_shift(log_odds + boost - offset, objects, likelihood)


def _lost_log_odds(beliefs: BeliefSet, logits: Tensor, shift: Tensor, absent: list[int]) -> Tensor:
    """How far ruling out has lowered each region's odds of being any object at all."""
    classes = list(beliefs.columns.values())
    lost = logsumexp_of(logits, classes) - logsumexp_of(logits, sorted(set(classes) - set(absent)))
    # A region that keeps its class in spite of the evidence has lost nothing.
    given_up = 1 - (logits + shift).softmax(dim=1)[:, absent].sum(dim=1)
    return lost.clamp(max=_MOST_PASSED_LOG_ODDS) * given_up


def _presence_shift(log_odds: Tensor, objects: Tensor, likelihood: Likelihood) -> Tensor:
    """p' = p R / (P R + 1 - P). One factor serves all regions, so their order stays."""
    nowhere = log_none(log_odds[objects])
    nowhere_else = (nowhere - F.logsigmoid(-log_odds)).clamp(max=0)
    return -torch.logaddexp((-nowhere_else.expm1()).log(), nowhere_else - likelihood.log_ratio)


def _count_shift(log_odds: Tensor, objects: Tensor, likelihood: Likelihood) -> Tensor:
    size = len(objects)
    # Row i is the distribution of K without object i, unnormalised. The last row leaves none out.
    log_counts = log_odds.new_full((size + 1, size + 1), -torch.inf)
    log_counts[:, 0] = 0
    left_out = torch.eye(size, size + 1, dtype=torch.bool, device=log_odds.device)
    for object_log_odds in log_odds[objects, None].masked_fill(left_out, -torch.inf):
        one_more = F.pad(log_counts[:, :-1], (1, 0), value=-torch.inf) + object_log_odds[:, None]
        log_counts = torch.logaddexp(log_counts, one_more)
    log_likelihood = likelihood.of_counts(
        torch.arange(size + 2, dtype=log_odds.dtype, device=log_odds.device)
    )
    shifts = (log_counts + log_likelihood[1:]).logsumexp(dim=1)
    shifts -= (log_counts + log_likelihood[:-1]).logsumexp(dim=1)

    # Any other region, such as a duplicate, would be one more object.
    return shifts[-1].expand_as(log_odds).index_put([objects], shifts[:-1])

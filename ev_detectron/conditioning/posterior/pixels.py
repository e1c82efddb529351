"""The posterior over a label map. Pixels are not distinct objects, so P comes from their pool."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ...modeling.stages.label_maps import pixel_presence
from .likelihoods import Likelihood, absence_shift

# Finer maps are pooled to about this many pixels, so that one calibration fits any resolution.
_POOLED_PIXELS = 1000
_SEED_PIXELS = 6
_SURE_LOG_ODDS = math.log(99)


class PixelSettings(NamedTuple):
    """See `EVIDENCE.POSTERIOR`."""

    slope: float
    midpoint: float
    lift: float


def pooled_logits(logits: Tensor) -> Tensor:
    """(logits, pixels): (1, logits, height, width) logits, pooled to about 1,000 pixels."""
    side = max(1, round(math.sqrt(logits[0, 0].numel() / _POOLED_PIXELS)))
    kernel = [min(side, length) for length in logits.shape[2:]]
    return F.avg_pool2d(logits, kernel, ceil_mode=True)[0].flatten(1)


def class_leads(logits: Tensor) -> Tensor:
    """(logits,): each class's margin over its rivals, in (1, logits, height, width) logits."""
    return pixel_presence(pooled_logits(logits), detach_rivals=False)


def pixel_posterior(
    likelihoods: Mapping[int, Likelihood], settings: PixelSettings, logits: Tensor
) -> Tensor:
    """The (1, logits, height, width) beliefs given the evidence.

    Args:
        likelihoods: by column. They leave at least one column that is not absent.
    """
    present = [column for column, likelihood in likelihoods.items() if likelihood.present]
    absent = [column for column, likelihood in likelihoods.items() if not likelihood.present]
    ruled_out = set(absent)
    allowed = [column for column in range(logits.shape[1]) if column not in ruled_out]
    with torch.no_grad():
        prior = settings.slope * (class_leads(logits) - settings.midpoint)
        pixels = logits[0].flatten(1)
        shift = torch.zeros_like(pixels)
        if present:
            ratios = prior.new_tensor([likelihoods[column].log_ratio for column in present])
            lacking = F.softplus(_SURE_LOG_ODDS - prior[present]) / settings.slope
            # The chance that the claim is true keeps a wrong one from painting its class.
            lift = settings.lift * (prior[present] + ratios).sigmoid() * lacking
            shift[present] = lift[:, None] * _likeness(logits, present, allowed).square()
        if absent:
            before = prior[absent]
            after = before + absence_shift(before, [likelihoods[column] for column in absent])
            kept = F.logsigmoid(after) - F.logsigmoid(before)
            shift[absent] = _lowered(pixels + shift, absent, allowed, kept) - pixels[absent]
    return logits + shift.view_as(logits)


def _lowered(pixels: Tensor, absent: list[int], allowed: list[int], log_factors: Tensor) -> Tensor:
    """The logits that give p' = p R / (P R + 1 - P). The allowed classes share what is freed."""
    log_p = pixels.log_softmax(dim=0)[absent] + log_factors[:, None]
    rest = (1 - log_p.exp().sum(dim=0)).clamp(min=1e-6).log()
    return log_p - rest + pixels[allowed].logsumexp(dim=0)


def _likeness(logits: Tensor, present: list[int], allowed: list[int]) -> Tensor:
    """(present, pixels): how like each pixel's logits are to those of the class's best pixels.

    A class then grows over the object that it was seen on, and not along every border.
    """
    pooled = pooled_logits(logits)
    chances = pooled[present] - pooled[allowed].logsumexp(dim=0)
    seeds = chances.topk(min(_SEED_PIXELS, pooled.shape[1]), dim=1).indices
    centre = pooled.mean(dim=1, keepdim=True)

    def directions(columns: Tensor) -> Tensor:
        centred = columns - centre
        return F.normalize(centred - centred.mean(dim=0), dim=0)

    prototypes = F.normalize(directions(pooled)[:, seeds].mean(dim=2), dim=0)
    return (prototypes.T @ directions(logits[0].flatten(1))).clamp(min=0)

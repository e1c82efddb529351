"""How far a term is from being met, in a unit that is the same for every domain."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...consistency.loss import ConsistencyLoss, mean_distance
from ...domains import Maps
from ...domains.maps import valid_mean


def violation_parts(
    criterion: ConsistencyLoss, predicted: Mapping[str, Maps], targets: Mapping[str, Maps]
) -> list[Tensor]:
    """Measure each term against a constant prediction.

    Returns:
        For each term, a (2,) tensor: its unweighted loss, and the loss that the reference's mean
            over the batch would have.
    """
    parts = []
    for term in criterion.terms:
        implied, reference = criterion.compared(term, predicted, targets)
        mean = valid_mean(reference.values, reference.valid, (0, 2, 3))[:, None, None]
        constant = implied.showing(mean.expand_as(reference.values))
        losses = [mean_distance(term.path[-1], guess, reference) for guess in (implied, constant)]
        parts.append(torch.stack(losses))
    return parts

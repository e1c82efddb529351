"""Choosing a step's length so that the class scores come closest to given ones."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ...modeling import BeliefSet
from ...runtime import Activations


class Target(NamedTuple):
    """A belief set's logits before a step, and those that the step should give."""

    beliefs: BeliefSet
    before: Tensor
    wanted: Tensor

    def divergence(self, logits: Tensor) -> Tensor:
        """The Kullback-Leibler divergence of `logits` from the wanted ones, over all regions."""
        loss = F.binary_cross_entropy_with_logits if self.beliefs.sigmoid else F.cross_entropy
        probabilities = self.beliefs.probabilities(self.wanted)
        excess = loss(logits, probabilities, reduction="none")
        return (excess - loss(self.wanted, probabilities, reduction="none")).sum()


@torch.no_grad()
def rescale_step(
    moved: Mapping[str, Tensor],
    before: Mapping[str, Tensor],
    targets: Sequence[Target],
    stepped: Activations,
    factors: Sequence[float],
) -> None:
    """Multiply the step from `before` to `moved` by the best of `factors`, in place.

    The logits are taken to be linear in the step, so that `stepped` is the only pass it needs.
    """
    divergences = [
        torch.stack([t.divergence(t.before.lerp(stepped[t.beliefs.name], factor)) for t in targets])
        for factor in factors
    ]
    best = factors[int(torch.stack(divergences).sum(dim=1).nan_to_num(torch.inf).argmin())]
    for name, value in moved.items():
        value.lerp_(before[name], 1 - best)

"""Gradient steps that are sized by their effect, so that one rate suits any choice of layers."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...modeling import BeliefSet
from ...runtime import Activations
from .line_search import Target, rescale_step
from .polyak import polyak_step

_FRACTIONS = (1.0, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.0)


class LossInputs(NamedTuple):
    """What a step's loss was computed from.

    Attributes:
        scores: the class logits that it depends on, each with its belief set.
        features: what it reads that does not come from those, such as a head's grid.
    """

    scores: Sequence[tuple[BeliefSet, Tensor]]
    features: Sequence[Tensor]

    @classmethod
    def of(
        cls, in_step: Activations, belief_sets: Sequence[BeliefSet], read: set[str]
    ) -> "LossInputs":
        """Those that have a gradient, for a loss that has read the values `read`."""
        needed = in_step.graph.upstream(read)
        scores = [(b, in_step[b.name]) for b in belief_sets if b.name in needed]
        names = {beliefs.name for beliefs, _ in scores}
        features = [
            in_step[name] for name in sorted(read - names - in_step.graph.downstream(names))
        ]
        return cls(
            [(beliefs, logits) for beliefs, logits in scores if logits.requires_grad],
            [feature for feature in features if feature.requires_grad],
        )

    @property
    def tensors(self) -> list[Tensor]:
        """All that `flow_step` needs a gradient for."""
        return [*(logits for _, logits in self.scores), *self.features]


@torch.no_grad()
def flow_step(
    moved: Mapping[str, Tensor],
    scales: Mapping[str, Tensor],
    inputs: LossInputs,
    rate: float,
    rerun: Callable[[], Activations],
) -> None:
    """Step in place, to lower the loss as far as an SGD step on its inputs would.

    That step would move the features, and add a bias to each class's logits.

    Args:
        scales: see `polyak_step`.
        rerun: gives the activations for the present values of `moved`.
    """
    biases = [_bias_gradient(logits) for _, logits in inputs.scores]
    gradients = [*biases, *(value.grad for value in inputs.features if value.grad is not None)]
    if not gradients:
        return
    before = {name: value.clone() for name, value in moved.items()}
    squares = torch.stack([gradient.double().square().sum() for gradient in gradients])
    polyak_step(moved, scales, rate * squares.sum())
    if not inputs.scores:
        return
    # Shared layers may reach that loss only by spoiling other scores. So keep the fraction of the
    # step that comes closest to the prediction which the biases would give.
    pairs = zip(inputs.scores, biases, strict=True)
    targets = [Target(beliefs, logits, logits - rate * bias) for (beliefs, logits), bias in pairs]
    rescale_step(moved, before, targets, rerun(), _FRACTIONS)


def _bias_gradient(logits: Tensor) -> Tensor:
    """The gradient of a bias for each class, which is dimension 1."""
    gradient = torch.zeros_like(logits) if logits.grad is None else logits.grad
    return gradient.sum(dim=[0, *range(2, logits.dim())], keepdim=True)

"""Weighing a prediction's terms by their gradients, taken at the prediction itself."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def _as_written(direct: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
    return torch.full_like(direct, len(terms)), torch.ones_like(terms)


def _equal(direct: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
    # A term that is all but met has only rounding errors for a gradient.
    weights = direct / (len(terms) * terms.maximum(1e-4 * direct).clamp(min=1e-30))
    return torch.ones_like(direct), torch.where(direct > 0, weights, 1 / len(terms))


def _as_released(direct: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
    direct, terms = direct + 1e-12, terms + 1e-12
    total = direct + terms.sum()
    return terms.sum() / total, (total - terms) / (len(terms) * total)


# From the sizes of the direct gradient and of the terms', to the weights of both.
BALANCES: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "equal": _equal,
    "paper": _as_released,
    "none": _as_written,
}


class Linearized:
    """A loss, with its gradient at `logits` taken ahead of the backward pass.

    Attributes:
        loss: has the same value and gradient, but the way back skips the cross-task functions. So
            measuring a gradient costs no second pass through them.
    """

    def __init__(self, loss: Tensor, logits: Sequence[Tensor]) -> None:
        logits = [one for one in logits if one.requires_grad]
        self.loss, self._gradients = loss, {}
        if loss.requires_grad and logits:
            found = torch.autograd.grad(loss, logits, retain_graph=True, materialize_grads=True)
            self._gradients = {id(one): grad for one, grad in zip(logits, found, strict=True)}
            pairs = zip(logits, found, strict=True)
            self.loss = loss.detach() + sum(((one - one.detach()) * g).sum() for one, g in pairs)

    def size_at(self, logits: Sequence[Tensor]) -> Tensor:
        """The L1 norm of the gradient."""
        found = (self._gradients[id(one)] for one in logits if id(one) in self._gradients)
        return sum((gradient.abs().sum() for gradient in found), self.loss.new_zeros(()))

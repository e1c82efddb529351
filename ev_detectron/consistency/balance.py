"""Weighting a prediction's consistency terms by the size of their gradients at its logits."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def _unbalanced(direct: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
    return torch.full_like(direct, len(terms)), torch.ones_like(terms)


def _equal(direct: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
    # The gradient of a term near 0 is rounding noise, so its weight is capped.
    weights = direct / (len(terms) * terms.maximum(1e-4 * direct).clamp(min=1e-30))
    return torch.ones_like(direct), torch.where(direct > 0, weights, 1 / len(terms))


def _as_in_authors_code(direct: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
    direct, terms = direct + 1e-12, terms + 1e-12
    total = direct + terms.sum()
    return terms.sum() / total, (total - terms) / (len(terms) * total)


# Each takes the gradient norms of the direct loss, (), and of the terms, (T,), and returns weights.
BALANCES: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "equal": _equal,
    "paper": _as_in_authors_code,
    "none": _unbalanced,
}


class Linearized:
    """A loss whose gradient at `logits` is computed before the backward pass.

    Attributes:
        loss: a scalar with the same value and gradient. Its backward pass skips the cross-task
            functions, so measuring the gradient costs no second pass through them.
    """

    def __init__(self, loss: Tensor, logits: Sequence[Tensor]) -> None:
        logits = [tensor for tensor in logits if tensor.requires_grad]
        self.loss, self._gradients = loss, {}
        if loss.requires_grad and logits:
            grads = torch.autograd.grad(loss, logits, retain_graph=True, materialize_grads=True)
            pairs = list(zip(logits, grads, strict=True))
            self._gradients = dict(pairs)
            changes = (((tensor - tensor.detach()) * grad).sum() for tensor, grad in pairs)
            self.loss = loss.detach() + sum(changes)

    def gradient_norm(self, logits: Sequence[Tensor]) -> Tensor:
        """The L1 norm of the gradient at those of its logits that are given, as a scalar."""
        grads = (self._gradients[tensor] for tensor in logits if tensor in self._gradients)
        return sum((grad.abs().sum() for grad in grads), self.loss.new_zeros(()))

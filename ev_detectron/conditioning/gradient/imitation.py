"""Gradient steps that bring a model's own class scores towards other ones."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from ...modeling import BeliefSet
from ...runtime import Activations
from .line_search import Target, rescale_step
from .polyak import polyak_step

_FACTORS = (1.0, 3.0, 2.0, 1.4, 0.7, 0.5, 0.3, 0.15, 0.0)
# In nats. A smaller divergence would give a step in the direction of its rounding errors.
_LEAST_DIVERGENCE = 1e-3
_MOST_HALVINGS = 4


@torch.no_grad()
def imitate(
    moved: Mapping[str, Tensor],
    scales: Mapping[str, Tensor],
    wanted: Sequence[tuple[BeliefSet, Tensor]],
    rerun: Callable[[], Activations],
    steps: int,
) -> int:
    """Take up to `steps` steps in place, each nearer to the `wanted` logits. Returns how many.

    Every region is in the loss, so scores that should stay as they are hold a step back.

    Args:
        scales, rerun: see `flow_step`.
    """

    @torch.enable_grad()
    def measure() -> tuple[Tensor, list[Target]]:
        in_step = rerun()
        targets = [Target(beliefs, in_step[beliefs.name], logits) for beliefs, logits in wanted]
        return torch.stack([target.divergence(target.before) for target in targets]).sum(), targets

    loss, targets = measure()
    for taken in range(steps):
        if not (loss.requires_grad and loss > _LEAST_DIVERGENCE):
            return taken
        for value in moved.values():
            value.grad = None
        loss.backward(inputs=list(moved.values()))
        before, earlier_loss = {name: value.clone() for name, value in moved.items()}, loss.item()
        polyak_step(moved, scales, loss)
        rescale_step(moved, before, targets, rerun(), _FACTORS)
        # Deep layers are far from linear, so the step may still have overshot.
        for _ in range(_MOST_HALVINGS):
            loss, targets = measure()
            if loss < earlier_loss:
                break
            for name, value in moved.items():
                value.lerp_(before[name], 0.5)
        else:
            for name, value in moved.items():
                value.copy_(before[name])
            return taken
    return steps

"""Gradient steps whose effect does not depend on the scale of the weights."""

from collections.abc import Mapping

import torch
from torch import Tensor


@torch.no_grad()
def polyak_step(
    moved: Mapping[str, Tensor], scales: Mapping[str, Tensor], decrease: Tensor
) -> None:
    """Step in place, just far enough to lower a linear loss by `decrease`.

    Args:
        scales: each tensor's mean square. Its step is in proportion, so multiplying one layer by a
            factor and dividing the next by it leaves the result the same.
    """
    gradients = {name: value.grad for name, value in moved.items() if value.grad is not None}
    if not gradients:
        return
    sizes = torch.stack([scales[name] for name in gradients]).double()
    # Tensors that are all zeros have no scale, and move only if no other can.
    sizes = torch.where(sizes.any(), sizes, 1)
    squares = torch.stack([gradient.double().square().sum() for gradient in gradients.values()])
    slope = (sizes * squares).sum()
    rates = torch.where(slope > 0, decrease * sizes / slope, 0)
    for (name, gradient), rate in zip(gradients.items(), rates, strict=True):
        moved[name].sub_((rate * gradient.double()).to(gradient))

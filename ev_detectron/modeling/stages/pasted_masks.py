"""Masks that are relative to their boxes, as the "masks" domain."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...domains import Maps


def paste_on_grid(
    frame: Maps, masks: Sequence[Tensor], boxes: Sequence[Tensor], classes: Sequence[Tensor]
) -> Maps:
    """Paste soft masks onto the grid of `frame`. Each sequence has an entry for each image.

    Args:
        masks: (objects, M, M) probabilities.
        boxes: (objects, 4) corners, in pixels of the grid.
        classes: (objects, classes) scores.
    """
    # An image without objects still needs a channel.
    mask, box, scores = (
        pad_sequence([*group, group[0].new_zeros(1, *group[0].shape[1:])], batch_first=True)[:-1]
        for group in (masks, boxes, classes)
    )
    down = _weights(box[..., 1], box[..., 3], frame.size[0], mask.shape[2])
    across = _weights(box[..., 0], box[..., 2], frame.size[1], mask.shape[3])
    pasted = down @ mask @ across.transpose(2, 3)
    return replace(frame.showing(pasted), classes=scores)


def _weights(start: Tensor, end: Tensor, pixels: int, bins: int) -> Tensor:
    """(N, objects, pixels, bins): the fraction of each pixel that each bin of a mask covers."""
    steps = torch.linspace(0, 1, bins + 1, device=start.device)
    bounds = (start[..., None] + (end - start)[..., None] * steps)[..., None, :]
    lefts = torch.arange(pixels, device=start.device)[:, None]
    return (bounds - lefts).clamp(0, 1).diff(dim=-1)

"""Operations on class logits: (classes, height, width) for one image."""

from collections.abc import Sequence

import torch
from detectron2.modeling.postprocessing import sem_seg_postprocess
from detectron2.structures import ImageList
from torch import Tensor
from torch.nn import functional as F

from .instances import output_size

LEAST_PROBABILITY = 1e-7
_PRESENCE_PIXELS = 4
# All the logits of a large photo would take gigabytes, so they are resized this many at a time.
_RESIZED_VALUES = 2_000_000


def pixel_presence(logits: Tensor, *, detach_rivals: bool) -> Tensor:
    """(classes,): each class's margin over its strongest rival, averaged on its best few pixels.

    Args:
        detach_rivals: keep the gradient from the rivals, so that evidence about one class does not
            shift the others. Training needs the true gradient.
    """
    pixels = logits.flatten(1)
    (first, second), (winner, _) = (pixels.detach() if detach_rivals else pixels).topk(2, dim=0)
    wins = torch.arange(len(pixels), device=pixels.device)[:, None] == winner
    leads = pixels - torch.where(wins, second, first)
    return leads.topk(min(_PRESENCE_PIXELS, leads.shape[1]), dim=1).values.mean(dim=1)


def balanced_cross_entropy(
    logits: Tensor, targets: Tensor, ignore_value: int, exponent: float
) -> Tensor:
    """The loss of (N, classes, H, W) logits. A class's weight is its area ** -exponent."""
    pixels = targets[targets != ignore_value].bincount(minlength=logits.shape[1]).float()
    # The floor keeps a sliver of some class from outweighing the rest.
    weights = (pixels + 0.05 * pixels.mean()) ** -exponent
    return F.cross_entropy(logits, targets, weights, ignore_index=ignore_value)


def resize_unpadded(logits: Tensor, images: ImageList, row: int, size: Sequence[int]) -> Tensor:
    """(classes, *size): one image's part of the logits of a padded batch, at any stride."""
    sides = zip(images.tensor.shape[-2:], logits.shape[-2:], images.image_sizes[row], strict=True)
    scales = [
        # The margin keeps rounding from costing the last row or column.
        padded_side / map_side * wanted / image_side * (1 + 1e-9)
        for (padded_side, map_side, image_side), wanted in zip(sides, size, strict=True)
    ]
    resized = F.interpolate(_channels_last(logits[row]), scale_factor=scales, mode="bilinear")
    return resized[0, :, : size[0], : size[1]]


def logits_at_output_size(inputs: list[dict], scores: list[dict]) -> list[dict]:
    """A segmentor's "outputs", from its "scores"."""
    outputs = []
    for record, scored in zip(inputs, scores, strict=True):
        size = scored["sem_seg"].shape[-2:]
        # From another layout, PyTorch would make the large result twice.
        logits = sem_seg_postprocess(
            scored["sem_seg"].contiguous(), size, *output_size(record, size)
        )
        outputs.append({"sem_seg": logits})
    return outputs


def labels_at(logits: Tensor, height: int, width: int) -> Tensor:
    """(height, width): the class of each pixel, with the logits resized to this size.

    A class that wins all four logits around a pixel wins their mean too. So only the pixels along
    outlines are interpolated.
    """
    winners = logits.max(dim=0).indices.to(torch.int16 if len(logits) < 2**15 else torch.int32)
    down = torch.cat([winners[1:], winners[-1:]])
    mixed = winners != down
    mixed[:, :-1] |= (winners[:, :-1] != winners[:, 1:]) | (down[:, :-1] != down[:, 1:])
    top, bottom, downward = _neighbours(logits.shape[1], height, logits.device)
    left, right, rightward = _neighbours(logits.shape[2], width, logits.device)
    labels, mixed = (values[:, left].index_select(0, top) for values in (winners, mixed))
    for pixels in mixed.nonzero().split(max(1, _RESIZED_VALUES // len(logits))):
        y, x = pixels.T
        above, below = (
            logits[:, rows, left[x]].lerp_(logits[:, rows, right[x]], rightward[x].to(logits))
            for rows in (top[y], bottom[y])
        )
        labels[y, x] = above.lerp_(below, downward[y].to(logits)).max(dim=0).indices.to(labels)
    return labels


def _neighbours(old: int, new: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Along an axis, the two old pixels around each new one, and the weight of the second."""
    places = ((torch.arange(new, device=device) + 0.5) * (old / new) - 0.5).clamp(0, old - 1)
    return places.long(), (places.long() + 1).clamp(max=old - 1), places.frac()


def _channels_last(logits: Tensor) -> Tensor:
    """A batch of one, in the layout that a CPU resizes and reduces quickly."""
    return logits[None].contiguous(memory_format=torch.channels_last)


def holds_probabilities(sem_seg: Tensor) -> bool:
    """Whether a map holds scores from 0, as mask classifiers return, and not logits."""
    lowest, highest = sem_seg.aminmax()
    return bool(lowest >= 0) and (len(sem_seg) > 1 or bool(highest <= 1))


def as_class_logits(sem_seg: Tensor) -> Tensor:
    """Any model's (channels, height, width) map as logits for a softmax.

    A single channel scores its class against the background, which becomes class 0.
    """
    scores = sem_seg.float()
    if not holds_probabilities(scores):
        return scores if len(scores) > 1 else torch.cat([torch.zeros_like(scores), scores])
    if len(scores) == 1:
        scores = torch.cat([1 - scores, scores])
    total = scores.sum(dim=0).clamp(min=torch.finfo(scores.dtype).tiny)
    return (scores / total).clamp_(min=LEAST_PROBABILITY).log_()


def in_form_of(sem_seg: Tensor, logits: Tensor) -> Tensor:
    """Undoes `as_class_logits`: `logits` as the kind of map that `sem_seg` is."""
    if len(sem_seg) == 1:
        log_odds = logits[1:] - logits[:1]
        return log_odds.sigmoid() if holds_probabilities(sem_seg) else log_odds
    return logits.softmax(dim=0) * sem_seg.sum(dim=0) if holds_probabilities(sem_seg) else logits

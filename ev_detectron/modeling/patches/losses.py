"""What a `PatchHead` learns from one view. All coordinates run from 0 to 1."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou, generalized_box_iou_loss

from .head import PatchHead, likely_regions, patch_centres
from .reader import PatchView, unit_patches

# An object's patches are those in the ellipse that spans this fraction of its box.
_CENTRE_RADIUS = 0.75
# Each step takes close-ups of so many moved labels, and of so many of the head's own regions.
_MOVED_LABELS, _OWN_REGIONS = 10, 8
_SIDE_JITTER, _SIZE_JITTER = 0.12, 0.08
_MOST_SAMPLED = 40


class Targets(NamedTuple):
    """One view's labels.

    Attributes:
        boxes, classes: (N, 4) corners and (N,) indices.
        weights: (N,), how much each label counts.
        known: (classes, h, w) booleans: where the lack of a label means that there is no object.
    """

    boxes: Tensor
    classes: Tensor
    weights: Tensor
    known: Tensor


def initialize(head: PatchHead, examples: Sequence[tuple[PatchView, Targets]]) -> None:
    """Give each untrained class its prototypes and size, and an untrained head its statistics."""
    if not head.prototypes.any():
        sample = examples[:: max(1, len(examples) // _MOST_SAMPLED)]
        patches = torch.cat([view.patches.flatten(1) for view, _ in sample], dim=1).float()
        head.mean[:, 0, 0], head.std[:, 0, 0] = patches.mean(dim=1), patches.std(dim=1) + 1e-3
    for index in range(len(head.prototypes)):
        showing = [example for example in examples if (example[1].classes == index).any()]
        if head.prototypes[index].any() or not showing:
            continue
        central, reach = [], []
        for view, (boxes, classes, *_) in showing[:: max(1, len(showing) // _MOST_SAMPLED)]:
            boxes, size = boxes[classes == index], view.patches.shape[1:]
            central.append(unit_patches(view.patches)[_assign_patches(boxes, size)[1] > 0.3])
            reach.append((boxes[:, 2:] - boxes[:, :2]) * boxes.new_tensor(size[::-1]) / 2)
        head.set_prototypes(index, torch.cat(central).to(head.prototypes))
        head.log_reach[index] = (torch.cat(reach) + 0.5).log().mean()


def head_losses(head: PatchHead, view: PatchView, targets: Targets) -> dict[str, Tensor]:
    """The losses of the patches, and those of the close-ups."""
    patches = head.standardized(view.patches)
    logits, boxes = head.by_patch(view, patches)
    proposed = likely_regions(logits, boxes, 4 * _OWN_REGIONS)[1]
    proposed = proposed[torch.randperm(len(proposed))[:_OWN_REGIONS]]
    regions = torch.cat([proposed, _moved_labels(targets)])
    scores, moved = head.close_up(view.pixels, patches, regions)
    return _patch_losses(logits, boxes, targets) | _close_up_losses(scores, moved, regions, targets)


def _assign_patches(boxes: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """For each patch of an (h, w) map, its object among one or more, and its centreness.

    Centreness falls from 1 in the middle of the box to 0, where the patch is not the object's.
    """
    centres = patch_centres(size[0], size[1], boxes.device)
    # The floor gives even the smallest object a patch.
    floor = 0.9 / boxes.new_tensor([size[1], size[0]])
    radii = (_CENTRE_RADIUS / 2 * (boxes[:, 2:] - boxes[:, :2])).maximum(floor)
    offsets = (centres[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2) / radii
    distances, objects = offsets.square().sum(dim=2).min(dim=1)
    return objects, (1 - distances).clamp(min=0)


def _patch_losses(logits: Tensor, boxes: Tensor, targets: Targets) -> dict[str, Tensor]:
    wanted, weights = torch.zeros_like(logits), targets.known.flatten(1).T.to(logits)
    box_loss, total = 0 * boxes.sum(), logits.new_zeros(())
    if len(targets.boxes):
        objects, centreness = _assign_patches(targets.boxes, targets.known.shape[1:])
        (rows,) = centreness.nonzero(as_tuple=True)
        objects, centreness = objects[rows], centreness[rows]
        classes, true_boxes = targets.classes[objects], targets.boxes[objects]
        errors = generalized_box_iou_loss(boxes[rows], true_boxes)
        wanted[rows, classes] = (1 - errors.detach() / 2) * centreness.pow(0.25)
        # A large object has many more patches than a small one, and must not count for that.
        areas = torch.zeros_like(targets.weights).index_add(0, objects, centreness)
        total = centreness.sum()
        trust = targets.weights[objects] * total / (areas > 0).sum() / areas[objects].clamp(min=0.5)
        weights[rows, classes] = trust
        errors = 2 * errors + 4 * _side_errors(boxes[rows], true_boxes)
        box_loss = box_loss + (errors * centreness * trust).sum()
    total = total.clamp(min=4)
    return {
        "loss_cls": _quality_loss(logits, wanted, weights) / total,
        "loss_box": box_loss / total,
    }


def _close_up_losses(
    logits: Tensor, boxes: Tensor, regions: Tensor, targets: Targets
) -> dict[str, Tensor]:
    size = regions.new_tensor(targets.known.shape[:0:-1])
    columns, rows = ((regions[:, :2] + regions[:, 2:]) / 2 * size).minimum(size - 1).long().T
    wanted, weights = torch.zeros_like(logits), targets.known[:, rows, columns].T.to(logits)
    box_loss = 0 * boxes.sum()
    if len(targets.boxes):
        ious, objects = box_iou(regions, targets.boxes).nan_to_num().max(dim=1)
        (rows,) = (ious > 0.3).nonzero(as_tuple=True)
        classes = targets.classes[objects[rows]]
        wanted[rows, classes], weights[rows, classes] = (ious[rows] - 0.3) / 0.7, 1
        errors = _side_errors(boxes[rows], targets.boxes[objects[rows]])
        box_loss = box_loss + 10 * errors.sum()
    cls_loss = 4 * _quality_loss(logits, wanted, weights)
    return {"loss_close_cls": cls_loss / len(regions), "loss_close_box": box_loss / len(regions)}


def _moved_labels(targets: Targets) -> Tensor:
    """Some of the labels' boxes, drawn by their weights, with each side moved at random."""
    if not len(targets.boxes):
        return targets.boxes
    boxes = targets.boxes[torch.multinomial(targets.weights, _MOVED_LABELS, replacement=True)]
    sizes, noise = boxes[:, 2:] - boxes[:, :2], torch.randn_like(boxes[:, :1])
    moves = _SIDE_JITTER * torch.randn_like(boxes) * sizes.repeat(1, 2)
    moves += _SIZE_JITTER * noise * torch.cat([-sizes, sizes], dim=1)
    return (boxes + moves * (0.3 + torch.rand_like(noise))).clamp(0, 1)


def _side_errors(boxes: Tensor, true_boxes: Tensor) -> Tensor:
    sizes = (true_boxes[:, 2:] - true_boxes[:, :2]).repeat(1, 2).clamp(min=1e-3)
    return ((boxes - true_boxes).abs() / sizes).clamp(max=3).mean(dim=1)


def _quality_loss(logits: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    """The quality focal loss of Li et al. (2020), summed."""
    entropy = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return (weights * entropy * (logits.sigmoid() - wanted).square()).sum()

"""DETR's set prediction loss (Carion et al., 2020), with the paper's weights."""

from collections.abc import Sequence

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, generalized_box_iou

_L1_WEIGHT, _GIOU_WEIGHT, _NO_OBJECT_WEIGHT = 5.0, 2.0, 0.1


def set_losses(logits: Tensor, boxes: Tensor, targets: Sequence[Instances]) -> dict[str, Tensor]:
    """Match each object to one query, and score the matches.

    Args:
        logits: (N, queries, classes + 1), with "no object" last.
        boxes: (N, queries, 4): centre, width and height, in normalised coordinates.
        targets: each image's `gt_boxes` in pixels, and its `gt_classes`.
    """
    # Importing it takes a while, and only training needs it.
    from scipy.optimize import linear_sum_assignment

    no_object = logits.shape[2] - 1
    labels = torch.full(logits.shape[:2], no_object, device=logits.device)
    l1_losses, giou_losses = [], []
    for row, target in enumerate(targets):
        height, width = target.image_size
        classes = target.gt_classes.to(logits.device)
        corners = target.gt_boxes.tensor.to(boxes) / boxes.new_tensor([width, height] * 2)
        l1 = (boxes[row, :, None] - box_convert(corners, "xyxy", "cxcywh")).abs().sum(dim=2)
        giou = 1 - generalized_box_iou(box_convert(boxes[row], "cxcywh", "xyxy"), corners)
        cost = _L1_WEIGHT * l1 + _GIOU_WEIGHT * giou - logits[row].softmax(dim=1)[:, classes]
        # SciPy refuses NaN, which the trainer reports better from the losses.
        matches = linear_sum_assignment(cost.detach().nan_to_num().cpu().numpy())
        queries, objects = (torch.as_tensor(indices, device=logits.device) for indices in matches)
        labels[row, queries] = classes[objects]
        l1_losses.append(l1[queries, objects])
        giou_losses.append(giou[queries, objects])
    class_weights = logits.new_tensor([1.0] * no_object + [_NO_OBJECT_WEIGHT])
    num_matches = max(1, sum(map(len, l1_losses)))
    return {
        "loss_cls": F.cross_entropy(logits.flatten(0, 1), labels.flatten(), class_weights),
        "loss_box_l1": _L1_WEIGHT * torch.cat(l1_losses).sum() / num_matches,
        "loss_box_giou": _GIOU_WEIGHT * torch.cat(giou_losses).sum() / num_matches,
    }

"""Detectron2's mask head at inference, in parts that a back end can speed up."""

from typing import Any

import torch
from detectron2.modeling.roi_heads import MaskRCNNConvUpsampleHead
from torch import Tensor, nn

from ...runtime import accelerated
from ...runtime.fingerprints import unknown_code


def is_stock_mask_head(head: Any) -> bool:
    """Whether `mask_logits` can take it apart."""
    is_stock = type(head) is MaskRCNNConvUpsampleHead and "layers" not in vars(head)
    return is_stock and not unknown_code([head])


def mask_logits(head: Any, crops: Tensor, classes: Tensor | None = None) -> Tensor:
    """(N, 1, M, M) for (N, C, H, W) crops. Masks that differ by class need (N,) `classes`."""
    if not is_stock_mask_head(head):
        return head.layers(crops)
    *hidden, predictor = head
    features = accelerated(nn.Sequential(*hidden), regions=True)(crops)
    if predictor.out_channels == 1:
        return predictor(features)
    # With LVIS's classes, the masks that nobody reads would cost more than the rest of the head.
    with torch.autocast(crops.device.type, enabled=False):
        logits = predictor.weight[classes, None, :, 0, 0] @ features.float().flatten(2)
        return (logits + predictor.bias[classes, None, None]).unflatten(2, features.shape[2:])

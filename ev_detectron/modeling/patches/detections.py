"""The stages from an image's patches to the objects that some heads find."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn import functional as F

from ...runtime import Stage
from ..protocol import RULED_OUT, BeliefSet
from .head import NMS_IOU, PatchHead
from .reader import PatchView

_LEAST_SCORE = 0.01


def head_beliefs(class_indices: Sequence[int]) -> BeliefSet:
    """The belief set of `head_stages`, whose heads have these classes in order."""
    columns = {index: column for column, index in enumerate(class_indices)}
    return BeliefSet("patch_logits", columns, sigmoid=True, boxes="patch_boxes", nms_iou=NMS_IOU)


def head_stages(heads: Sequence[PatchHead], beliefs: BeliefSet, most: int) -> list[Stage]:
    """From "patch_view" to "patch_detections": up to `most`, in pixels of the input's "image"."""

    def score(view: PatchView) -> dict[str, Tensor]:
        logits, boxes, before = [], [], 0
        for head in heads:
            of_head, corners = head(view)
            after = len(beliefs.columns) - before - of_head.shape[1]
            logits.append(F.pad(of_head, (before, after), value=RULED_OUT))
            boxes.append(corners)
            before += of_head.shape[1]
        return {"patch_logits": torch.cat(logits), "patch_boxes": torch.cat(boxes)}

    def select(inputs: list[Mapping[str, Any]], logits: Tensor, boxes: Tensor) -> list[dict]:
        height, width = inputs[0]["image"].shape[-2:]
        rows, columns = (logits.sigmoid() > _LEAST_SCORE).nonzero(as_tuple=True)
        scores, corners = logits[rows, columns].sigmoid(), boxes[rows]
        kept = batched_nms(corners, scores, columns, NMS_IOU)[:most]
        found = Instances(
            (height, width),
            pred_boxes=Boxes(corners * corners.new_tensor([width, height] * 2)),
            scores=scores,
            pred_classes=columns.new_tensor(list(beliefs.columns))[columns],
        )
        return [{"instances": found[kept]}]

    return [
        Stage(["patch_view"], ["patch_logits", "patch_boxes"], score, heads),
        Stage(["inputs", "patch_logits", "patch_boxes"], "patch_detections", select),
    ]

"""Keeping an R-CNN's proposals through gradient steps."""

from detectron2.structures import Instances, pairwise_iou

from ..regions import SAME_OBJECT_IOU


def with_new_objects(kept: list[Instances], proposed: list[Instances]) -> list[Instances]:
    """For each image, the `kept` proposals and those `proposed` ones that are on other objects."""
    joined = []
    for old, new in zip(kept, proposed, strict=True):
        overlaps = pairwise_iou(new.proposal_boxes, old.proposal_boxes)
        joined.append(Instances.cat([old, new[(overlaps <= SAME_OBJECT_IOU).all(dim=1)]]))
    return joined

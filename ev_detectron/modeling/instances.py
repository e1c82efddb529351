"""Bringing detections to an output size without touching them, as they may be shared."""

from detectron2.modeling.postprocessing import detector_postprocess
from detectron2.structures import Instances


def copy_instances(instances: Instances) -> Instances:
    return Instances(instances.image_size, **instances.get_fields())


def rescale(instances: Instances, height: int, width: int) -> Instances:
    """Boxes scaled and masks pasted for an image of this size. Stock code scales in place."""
    own = copy_instances(instances)
    own.pred_boxes = own.pred_boxes.clone()
    if own.has("pred_keypoints"):
        own.pred_keypoints = own.pred_keypoints.clone()
    return detector_postprocess(own, height, width)

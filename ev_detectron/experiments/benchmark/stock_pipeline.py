"""DETR and SAM 2 as `transformers` runs them, which is what `detr-coco` with a refiner replaces."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from PIL import Image

from ...evidence import ClassNames
from ...paths import split_revision

# Weaker boxes would add time, and next to no AP.
_MIN_SCORE = 0.05


def detr_and_sam2(cfg: CfgNode, classes: ClassNames) -> Callable[[np.ndarray], dict[str, Any]]:
    """From a BGR image to its "instances". DETR reads it at the size that `cfg` gives."""
    import transformers

    def load(kind: str, name: str) -> Any:
        repository, revision = split_revision(name)
        return getattr(transformers, kind).from_pretrained(repository, revision=revision)

    device, detr, sam = cfg.MODEL.DEVICE, "facebook/detr-resnet-50", "facebook/sam2.1-hiera-tiny"
    detector, resizer = (
        load("DetrForObjectDetection", detr).to(device),
        load("AutoImageProcessor", detr),
    )
    segmenter, prompter = load("Sam2Model", sam).to(device), load("Sam2Processor", sam)
    size = {"shortest_edge": cfg.INPUT.MIN_SIZE_TEST, "longest_edge": cfg.INPUT.MAX_SIZE_TEST}
    indices = {category: index for index, category in enumerate(classes.category_ids)}

    @torch.no_grad()
    def predict(image: np.ndarray) -> dict[str, Any]:
        photo, shape = Image.fromarray(image[:, :, ::-1]), image.shape[:2]
        queries = detector(**resizer(photo, size=size, return_tensors="pt").to(device))
        (found,) = resizer.post_process_object_detection(queries, _MIN_SCORE, [shape])
        labels = torch.tensor([indices.get(label, -1) for label in found["labels"].tolist()]).long()
        instances = Instances(
            shape,
            pred_boxes=Boxes(found["boxes"].cpu()),
            scores=found["scores"].cpu(),
            pred_classes=labels,
        )[labels >= 0]
        instances.pred_masks = torch.zeros(len(instances), *shape, dtype=torch.bool)
        if len(instances):
            boxes = [instances.pred_boxes.tensor.tolist()]
            prompts = prompter(photo, input_boxes=boxes, return_tensors="pt").to(device)
            logits = segmenter(**prompts, multimask_output=False).pred_masks.cpu()
            instances.pred_masks = prompter.post_process_masks(logits, [shape])[0][:, 0]
        return {"instances": instances}

    return predict

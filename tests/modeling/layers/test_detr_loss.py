import pytest
import torch
from detectron2.structures import Boxes, Instances
from torchvision.ops import box_convert
from transformers.loss.loss_for_object_detection import HungarianMatcher, ImageLoss

from ev_detectron.modeling.layers.detr_loss import set_losses


@pytest.mark.parametrize("counts", [(3, 0, 5), (0, 0, 0), (9, 1, 1)])
def test_the_set_losses_are_those_of_transformers(counts):
    torch.manual_seed(sum(counts))
    logits, boxes = torch.randn(3, 12, 5), torch.rand(3, 12, 4) / 2 + 0.2
    labels = [
        {"class_labels": torch.randint(4, (count,)), "boxes": torch.rand(count, 4) / 3 + 0.3}
        for count in counts
    ]
    sides = torch.tensor([80, 60, 80, 60])
    targets = [
        Instances(
            (60, 80),
            gt_classes=label["class_labels"],
            gt_boxes=Boxes(box_convert(label["boxes"], "cxcywh", "xyxy") * sides),
        )
        for label in labels
    ]
    matcher = HungarianMatcher(class_cost=1, bbox_cost=5, giou_cost=2)
    reference = ImageLoss(matcher, num_classes=4, eos_coef=0.1, losses=["labels", "boxes"])
    expected = reference({"logits": logits, "pred_boxes": boxes}, labels)
    torch.testing.assert_close(
        list(set_losses(logits, boxes, targets).values()),
        [expected["loss_ce"], 5 * expected["loss_bbox"], 2 * expected["loss_giou"]],
    )

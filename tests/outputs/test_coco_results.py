import pycocotools.mask as mask_util
import pytest
import torch
from detectron2.structures import Boxes, Instances
from torch.nn import functional as F

from ev_detectron.evidence import ClassNames
from ev_detectron.modeling.stages.instances import rescale
from ev_detectron.outputs.coco_results import coco_results


@pytest.mark.parametrize("size", [(1, 1), (37, 20), (200, 310)])
def test_masks_encoded_in_their_boxes_are_those_that_detectron2_pastes(size):
    torch.manual_seed(0)
    corners = 70 * torch.rand(60, 2) - 20
    boxes = torch.cat([corners, corners + 80 * torch.rand(60, 2) ** 2], dim=1)
    masks = torch.rand(60, 1, 7, 7)
    # A full image, whose runs go on from column to column, and an empty mask.
    boxes[0], masks[0], masks[1] = torch.tensor([0, 0, 60, 50]), 3.0, 0.0
    fields = {"scores": torch.rand(60), "pred_classes": torch.zeros(60, dtype=torch.long)}
    found = Instances((50, 60), pred_boxes=Boxes(boxes), pred_masks=masks, **fields)
    image, classes = {"image_id": 3, "height": size[0], "width": size[1]}, ClassNames(["a"])

    ours = coco_results(found, image, classes)
    expected = coco_results(rescale(found, *size), image, classes)
    assert 30 < len(ours) < 60
    assert mask_util.area(ours[0]["segmentation"]) == size[0] * size[1]
    assert ours == expected


@pytest.mark.parametrize("size", [(1, 1), (13, 20), (40, 50), (60, 75), (333, 217)])
def test_whole_masks_are_resized_bilinearly_and_stay_apart(size):
    torch.manual_seed(0)
    owners = F.interpolate(torch.randint(5, (1, 1, 8, 10)).float(), (40, 50))[0]
    masks = owners == torch.arange(6)[:, None, None]
    fields = {"scores": torch.rand(6), "pred_classes": torch.zeros(6, dtype=torch.long)}
    boxes = Boxes(torch.tensor([[0.0, 0, 50, 40]] * 6))
    found = Instances((40, 50), pred_boxes=boxes, pred_masks=masks, **fields)
    resized = rescale(found, *size).pred_masks
    smooth = F.interpolate(masks[None].float(), size, mode="bilinear")[0]
    clear = (smooth - 0.5).abs() > 0.07
    assert torch.equal(resized[clear], smooth[clear] > 0.5)
    assert resized.sum(dim=0).max() <= 1
    image = {"image_id": 3, "height": size[0], "width": size[1]}
    for result, mask in zip(coco_results(found, image, ClassNames(["a"])), resized, strict=True):
        assert (mask_util.decode(result["segmentation"]) == mask.numpy()).all()

import torch
from detectron2.structures import Boxes, Instances

from ev_detectron.outputs.instances import describe_changes


def detections(*rows):
    places, classes, scores = zip(*rows, strict=True)
    boxes = torch.tensor([[20.0 * place, 0, 20 * place + 10, 10] for place in places])
    fields = {"pred_classes": torch.tensor(classes), "scores": torch.tensor(scores)}
    return Instances((100, 100), pred_boxes=Boxes(boxes), **fields)


def test_a_weaker_neighbour_is_not_taken_for_a_lowered_detection():
    crowd = detections((0, 0, 0.97), (0.1, 0, 0.75))
    assert describe_changes(crowd, crowd, ["sheep"]) == []


def test_changes_to_confident_detections_are_described():
    before = detections(
        (0, 0, 0.9), (0, 1, 0.2), (1, 0, 0.75), (2, 0, 0.8), (3, 1, 0.1), (4, 1, 0.8)
    )
    after = detections((0, 1, 0.8), (1, 0, 0.95), (2, 0, 0.81), (3, 1, 0.5), (5, 1, 0.9))
    assert [change.text for change in describe_changes(before, after, ["cat", "dog"])] == [
        "relabelled cat as dog: 0.90 -> 0.80",
        "raised cat: 0.75 -> 0.95",
        "added dog: 0.00 -> 0.90",
        "removed dog: 0.80 -> 0.00",
    ]

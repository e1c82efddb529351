"""A detection head in the manner of FCOS (Tian et al., 2019), which learns from a few objects."""

from collections.abc import Sequence

import torch
from detectron2.layers import Conv2d, batched_nms
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_iou

from .close_up import CloseUpHead
from .reader import CHANNELS, PIXELS_PER_PATCH, TOP_CHANNELS, PatchView, unit_patches

NMS_IOU = 0.5
_WIDTH, _DILATIONS, _DROPOUT = 64, (1, 2, 4, 1), 0.6
_PROTOTYPES, _CLUSTER_ROUNDS = 8, 5
# A patch's logit gains this much for each unit of cosine with its class's nearest prototype. So
# a photo unlike any that the head has seen gets low scores.
_LIKENESS_GAIN = 10.0
_MOST_CANDIDATES, _MOST_REGIONS, _VOTING_IOU, _LEAST_SCORE = 1000, 100, 0.6, 0.05


class PatchHead(nn.Module):
    """Gives each patch a box and class logits, and then takes a close-up of the best boxes.

    Attributes:
        log_reach: for each class, the usual distance from a centre to a side, in patches.
        score_map: the scale and shift that make logits of the trained ones, which rate an IoU.
    """

    mean: Tensor
    std: Tensor
    prototypes: Tensor
    log_reach: Tensor
    score_map: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(CHANNELS, _WIDTH, 1)
        self.stem = nn.Sequential(
            Conv2d(3, 16, 3, padding=1, activation=F.relu),
            Conv2d(16, _WIDTH, PIXELS_PER_PATCH, stride=PIXELS_PER_PATCH),
        )
        self.blocks = nn.ModuleList(
            Conv2d(_WIDTH, _WIDTH, 3, padding=d, dilation=d) for d in _DILATIONS
        )
        self.cls_score = nn.Conv2d(_WIDTH, classes, 1)
        self.bbox_pred = nn.Conv2d(_WIDTH, 4, 3, padding=1, bias=False)
        self.close_up = CloseUpHead(CHANNELS, classes)
        for layer in (self.cls_score, self.bbox_pred):
            nn.init.normal_(layer.weight, std=0.001)
        self.cls_score.bias = nn.Parameter(torch.full((classes,), -_LIKENESS_GAIN))
        self.register_buffer("mean", torch.zeros(CHANNELS, 1, 1))
        self.register_buffer("std", torch.ones(CHANNELS, 1, 1))
        self.register_buffer("prototypes", torch.zeros(classes, _PROTOTYPES, TOP_CHANNELS))
        self.register_buffer("log_reach", torch.ones(classes))
        self.register_buffer("score_map", torch.tensor([1.0, 0.0]))

    def forward(self, view: PatchView) -> tuple[Tensor, Tensor]:
        """(regions, classes) logits, and (regions, 4) corners from 0 to 1."""
        patches = self.standardized(view.patches)
        logits, boxes = likely_regions(*self.by_patch(view, patches))
        boxes = self.close_up(view.pixels, patches, boxes)[1].clamp(0, 1)
        # In a mirror, the second close-up makes other errors than the first.
        second_logits, second = self.close_up(view.pixels.flip(2), patches.flip(2), mirrored(boxes))
        scale, shift = self.score_map
        logits = scale * (logits + second_logits) / 2 + shift
        return logits, (boxes + mirrored(second).clamp(0, 1)).detach() / 2

    def standardized(self, patches: Tensor) -> Tensor:
        """What the layers read of a view's patches."""
        return F.dropout2d(((patches - self.mean) / self.std)[None], _DROPOUT, self.training)[0]

    def by_patch(self, view: PatchView, standardized: Tensor) -> tuple[Tensor, Tensor]:
        """(h * w, classes) logits and (h * w, 4) corners."""
        features = self.project(standardized) + self.stem(view.pixels)
        for block in self.blocks:
            features = features + block(F.gelu(features))
        features, (height, width) = F.gelu(features), features.shape[1:]
        likeness = (self.prototypes @ unit_patches(view.patches).T).amax(dim=1).T
        logits = self.cls_score(features).flatten(1).T + _LIKENESS_GAIN * likeness
        usual = (2 * logits.detach()).softmax(dim=1) @ self.log_reach
        reach = (self.bbox_pred(features).flatten(1).T + usual[:, None]).clamp(max=6).exp() - 0.5
        reach = reach / reach.new_tensor([-width, -height, width, height])
        return logits, patch_centres(height, width, reach.device).repeat(1, 2) + reach

    def with_classes(self, columns: Sequence[int]) -> "PatchHead":
        """A copy with these of its classes, in this order. A column of -1 is an untrained class."""
        head, state = PatchHead(len(columns)).to(self.mean.device), self.state_dict()
        rows = [row for row, column in enumerate(columns) if column >= 0]
        for key, fresh in head.state_dict().items():
            if "cls_score" in key or key in ("prototypes", "log_reach"):
                fresh[rows] = state[key][[columns[row] for row in rows]]
            else:
                fresh.copy_(state[key])
        return head.train(self.training)

    def set_prototypes(self, index: int, examples: Tensor) -> None:
        """Cluster a class's (N, TOP_CHANNELS) `unit_patches`, by spherical k-means."""
        centres = examples[torch.linspace(0, len(examples) - 1, _PROTOTYPES).long()]
        for _ in range(_CLUSTER_ROUNDS):
            members = F.one_hot((examples @ centres.T).argmax(dim=1), _PROTOTYPES).to(examples)
            centres = F.normalize(members.T @ examples + centres, dim=1)
        self.prototypes[index] = centres


def mirrored(boxes: Tensor) -> Tensor:
    """(N, 4) corners from 0 to 1, in the image flipped from left to right."""
    left, top, right, bottom = boxes.T
    return torch.stack([1 - right, top, 1 - left, bottom], dim=1)


def patch_centres(height: int, width: int, device: torch.device) -> Tensor:
    """(height * width, 2): x and y from 0 to 1, row by row."""
    rows, columns = ((torch.arange(n, device=device) + 0.5) / n for n in (height, width))
    return torch.cartesian_prod(rows, columns).flip(1)


def likely_regions(
    logits: Tensor, boxes: Tensor, most: int = _MOST_REGIONS
) -> tuple[Tensor, Tensor]:
    """The best patch of each object: its logits, and the mean of the boxes that agree with it."""
    scores, classes = logits.detach().sigmoid().max(dim=1)
    count = int((scores > _LEAST_SCORE).sum().clamp(1, _MOST_CANDIDATES))
    scores, rows = scores.topk(count)
    boxes, classes = boxes[rows].detach().clamp(0, 1), classes[rows]
    kept = batched_nms(boxes, scores, classes, NMS_IOU)[:most]
    agree = (box_iou(boxes[kept], boxes) > _VOTING_IOU) & (classes[kept, None] == classes)
    agree[torch.arange(len(kept)), kept] = True
    votes = agree * (scores.square() + 1e-12)
    return logits[rows[kept]], votes @ boxes / votes.sum(dim=1, keepdim=True)

"""A second look at each box, with its pixels. A patch is too coarse to place a side.

The sides are found in the manner of LocNet (Gidaris and Komodakis, 2016).
"""

import torch
from detectron2.layers import Conv2d
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import roi_align

# A close-up has this many cells a side, and shows so many times the box.
_CELLS, _CONTEXT = 20, 1.8
_CHANNELS, _EMBEDDING, _POOLED = 24, 16, 4


class CloseUpHead(nn.Module):
    """Moves each side of a box to the object's edge, and rates the box for each class."""

    def __init__(self, in_channels: int, classes: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(in_channels, _EMBEDDING, 1)
        layers = [(2 * (3 + _EMBEDDING) + 1, 1), (_CHANNELS, 1), (_CHANNELS, 2)]
        self.convs = nn.Sequential(
            *(
                Conv2d(width, _CHANNELS, 3, padding=dilation, dilation=dilation, activation=F.relu)
                for width, dilation in layers
            )
        )
        self.sides = nn.Sequential(
            nn.Conv1d(2 * _CHANNELS + 1, 2 * _CHANNELS, 5, padding=2),
            nn.ReLU(),
            nn.Conv1d(2 * _CHANNELS, 1, 5, padding=4, dilation=2),
        )
        self.cls_score = nn.Linear(_CHANNELS * _POOLED**2, classes)

    def forward(self, pixels: Tensor, patches: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """(N, classes) logits and better boxes, for (C, H, W) maps and corners from 0 to 1."""
        centres = ((boxes[:, :2] + boxes[:, 2:]) / 2).repeat(1, 2)
        sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3)
        reach = _CONTEXT / 2 * torch.cat([-sizes, sizes], dim=1)
        crops = torch.cat([_crops(m, centres + reach) for m in (pixels, self.embed(patches))], 1)
        places = (torch.arange(_CELLS, device=boxes.device) + 0.5) * (2 / _CELLS) - 1
        middle, inner = slice(_CELLS // 2 - 2, _CELLS // 2 + 2), slice(_CELLS // 6, -(_CELLS // 6))
        # What differs from the middle of the box is another object, whatever the class.
        unlike = (crops - crops[..., middle, middle].mean(dim=(2, 3), keepdim=True)).abs()
        radii = places[:, None].hypot(places).expand(len(boxes), 1, -1, -1)
        features = self.convs(torch.cat([crops, unlike, radii], dim=1))

        bands = torch.stack([features[:, :, inner], features.mT[:, :, inner]], dim=1)
        profiles = torch.cat([bands.mean(dim=3), bands.amax(dim=3)], dim=2)
        # Each profile runs towards its side, so that one network serves all four.
        outwards = torch.cat([profiles.flip(3), profiles], dim=1).flatten(0, 1)
        inputs = torch.cat([outwards, places.expand(len(outwards), 1, -1)], dim=1)
        at_side = self.sides(inputs).view(len(boxes), 4, _CELLS) - 4 * (places - 1 / _CONTEXT) ** 2
        logits = self.cls_score(F.avg_pool2d(features, _CELLS // _POOLED).flatten(1))
        return logits, centres + reach * (at_side.softmax(dim=2) @ places)


def _crops(image: Tensor, windows: Tensor) -> Tensor:
    scale = windows.new_tensor(2 * image.shape[:0:-1])
    return roi_align(image[None], [windows * scale], _CELLS, sampling_ratio=1, aligned=True)

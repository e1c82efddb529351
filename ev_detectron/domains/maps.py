"""A batch of one domain's values, with where they are valid and the camera that saw them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

# In degrees, across the longer side. It is that of NYUv2's Kinect, and near a phone's.
FIELD_OF_VIEW = 63.3


def centred_camera(height: float, width: float, degrees: float = FIELD_OF_VIEW) -> list[float]:
    focal_length = max(height, width) / 2 / math.tan(math.radians(degrees) / 2)
    return [focal_length, focal_length, width / 2, height / 2]


def grid_size(size: Sequence[int], stride: float) -> tuple[int, int]:
    """The cells of an image of this height and width."""
    return max(1, round(size[0] / stride)), max(1, round(size[1] / stride))


@dataclass(frozen=True)
class Maps:
    """
    Attributes:
        values: (N, channels, H, W). A label of the whole image has H = W = 1.
        valid: (N, 1, H, W), boolean. Values are finite even where it is false.
        camera: (N, 4): fx, fy, cx and cy in cells, from the map's top left corner.
        classes: (N, channels, classes), where each channel is an object with class scores.
        logits: for a prediction, the network's outputs that all of this was computed from.
    """

    values: Tensor
    valid: Tensor
    camera: Tensor
    classes: Tensor | None = None
    logits: Sequence[Tensor] = ()

    @classmethod
    def of(
        cls, values: Tensor, valid: Tensor | None = None, camera: Tensor | None = None
    ) -> "Maps":
        """By default every cell is valid, and the camera has the usual field of view."""
        count, _, height, width = values.shape
        if valid is None:
            valid = torch.ones(count, 1, height, width, dtype=torch.bool, device=values.device)
        if camera is None:
            camera = torch.tensor(centred_camera(height, width), device=values.device)
        return cls(values, valid, camera.expand(count, 4))

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[2], self.values.shape[3]

    def showing(self, values: Tensor, valid: Tensor | None = None) -> "Maps":
        """Another domain's values, from the same view."""
        return Maps(values, self.valid if valid is None else valid, self.camera)

    def crop(self, top: int, left: int, height: int, width: int) -> "Maps":
        cells = (..., slice(top, top + height), slice(left, left + width))
        camera = self.camera - self.camera.new_tensor([0, 0, left, top])
        return replace(self, values=self.values[cells], valid=self.valid[cells], camera=camera)

    def resize(self, size: Sequence[int]) -> "Maps":
        """Invalid cells do not bleed into valid ones. Class indices take the nearest cell's."""
        if tuple(size) == self.size:
            return self
        scales = [size[1] / self.size[1], size[0] / self.size[0]]
        weights = self.valid.float()
        if self.values.is_floating_point():
            both = torch.cat([self.values * weights, weights], dim=1)
            both = F.interpolate(both, size, mode="bilinear", antialias=True)
            values = both[:, :-1] / both[:, -1:].clamp(min=1e-6)
        else:
            both = F.interpolate(torch.cat([self.values, weights], 1), size, mode="nearest-exact")
            values = both[:, :-1].to(self.values.dtype)
        camera = self.camera * self.camera.new_tensor(scales * 2)
        return replace(self, values=values, valid=both[:, -1:] > 0.5, camera=camera)

    def rays(self) -> tuple[Tensor, Tensor]:
        """x and y of the point at depth 1 behind each cell: (N, 1, 1, W) and (N, 1, H, 1)."""
        fx, fy, cx, cy = self.camera[:, :, None, None, None].unbind(1)
        rows, columns = (torch.arange(side, device=fx.device) + 0.5 for side in self.size)
        return (columns - cx) / fx, (rows[:, None] - cy) / fy


def valid_mean(values: Tensor, valid: Tensor, dim: int | tuple[int, ...] | None = None) -> Tensor:
    """0 where nothing is valid, and still part of the graph."""
    return torch.where(valid, values, 0).sum(dim) / valid.sum(dim).clamp(min=1)

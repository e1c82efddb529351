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
    """Return fx, fy, cx and cy in pixels, for a field of view across the longer side."""
    focal_length = max(height, width) / 2 / math.tan(math.radians(degrees) / 2)
    return [focal_length, focal_length, width / 2, height / 2]


def grid_size(size: Sequence[int], stride: float) -> tuple[int, int]:
    """The height and width of the prediction grid, for an image's height and width."""
    return max(1, round(size[0] / stride)), max(1, round(size[1] / stride))


@dataclass(frozen=True)
class Maps:
    """A batch of one domain's values, with their mask of valid pixels and their cameras.

    Attributes:
        values: (N, channels, H, W). A label of the whole image has H = W = 1.
        valid: (N, 1, H, W), boolean. Values are finite even where it is false.
        camera: (N, 4): fx, fy, cx and cy in the map's pixels, from its top left corner.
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
        """Wrap (N, C, H, W) values. By default all are valid, and the camera is centred."""
        count, _, height, width = values.shape
        if valid is None:
            valid = torch.ones(count, 1, height, width, dtype=torch.bool, device=values.device)
        if camera is None:
            camera = torch.tensor(centred_camera(height, width), device=values.device)
        return cls(values, valid, camera.expand(count, 4))

    @property
    def size(self) -> tuple[int, int]:
        """The height and width, in pixels."""
        return self.values.shape[2], self.values.shape[3]

    def showing(self, values: Tensor, valid: Tensor | None = None) -> "Maps":
        """Wrap another domain's (N, C, H, W) values, with this camera and by default this mask."""
        return Maps(values, self.valid if valid is None else valid, self.camera)

    def crop(self, top: int, left: int, height: int, width: int) -> "Maps":
        """Crop to a window in pixels, and shift the camera to match."""
        window = (..., slice(top, top + height), slice(left, left + width))
        camera = self.camera - self.camera.new_tensor([0, 0, left, top])
        return replace(self, values=self.values[window], valid=self.valid[window], camera=camera)

    def resize(self, size: Sequence[int]) -> "Maps":
        """Resize to (height, width), using valid pixels only. Class indices take the nearest."""
        if tuple(size) == self.size:
            return self
        scales = [size[1] / self.size[1], size[0] / self.size[0]]
        weights = self.valid.float()
        if self.values.is_floating_point():
            stacked = torch.cat([self.values * weights, weights], dim=1)
            stacked = F.interpolate(stacked, size, mode="bilinear", antialias=True)
            values = stacked[:, :-1] / stacked[:, -1:].clamp(min=1e-6)
        else:
            stacked = torch.cat([self.values, weights], dim=1)
            stacked = F.interpolate(stacked, size, mode="nearest-exact")
            values = stacked[:, :-1].to(self.values.dtype)
        camera = self.camera * self.camera.new_tensor(scales * 2)
        return replace(self, values=values, valid=stacked[:, -1:] > 0.5, camera=camera)

    def rays(self) -> tuple[Tensor, Tensor]:
        """x and y of the point at depth 1 behind each pixel: (N, 1, 1, W) and (N, 1, H, 1)."""
        fx, fy, cx, cy = self.camera[:, :, None, None, None].unbind(1)
        rows, columns = (torch.arange(side, device=fx.device) + 0.5 for side in self.size)
        return (columns - cx) / fx, (rows[:, None] - cy) / fy


def valid_mean(values: Tensor, valid: Tensor, dim: int | tuple[int, ...] | None = None) -> Tensor:
    """Average `values` over `dim` where `valid` is true. With none, a differentiable 0."""
    return torch.where(valid, values, 0).sum(dim) / valid.sum(dim).clamp(min=1)

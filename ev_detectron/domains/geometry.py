"""The domains of a scene's shape. Axes are OpenCV's: x right, y down, z away from the camera."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .base import DOMAIN_REGISTRY, Domain, Encoding, as_bytes, colorize
from .filters import corner_strength, length, slopes, smooth
from .maps import Maps

_SIGNED = Encoding(127.5, 127.5)


def _log(depth: Maps) -> Maps:
    return depth.showing(depth.values.clamp(min=1e-3).log())


@DOMAIN_REGISTRY.register()
class Depth(Domain):
    """z, in metres. The distance is that of the logarithms, so far walls do not dominate."""

    name = "depth"
    fill = 1.0
    encoding = Encoding(1000)
    error_name = "AbsRel"

    def activate(self, logits: Tensor) -> Tensor:
        # An untrained network then starts at a room's depth.
        return (logits + 1).clamp(-6, 8).exp()

    def features(self, maps: Maps) -> Tensor:
        return _log(maps).values - 1

    def distance(self, predicted: Tensor, reference: Tensor) -> Tensor:
        return (predicted.clamp(min=1e-3) / reference.clamp(min=1e-3)).log().abs()

    def error(self, predicted: Tensor, truth: Tensor) -> Tensor:
        return (predicted - truth).abs() / truth

    def is_valid(self, values: Tensor) -> Tensor:
        return values.isfinite() & (values > 0)

    def draw(self, values: Tensor) -> np.ndarray:
        nearness = -values[0].log()
        spread = (nearness.max() - nearness.min()).clamp(min=1e-6)
        return colorize((nearness - nearness.min()) / spread, "Spectral_r")


@DOMAIN_REGISTRY.register()
class Normals(Domain):
    """Unit vectors that face the camera. The distance is Euclidean."""

    name = "normals"
    channels = 3
    derived_from = ("depth",)
    encoding = _SIGNED
    error_name = "degrees"

    def activate(self, logits: Tensor) -> Tensor:
        return _unit(logits)

    def distance(self, predicted: Tensor, reference: Tensor) -> Tensor:
        # Resizing makes a label's vectors slightly shorter than 1.
        return length(_unit(predicted) - _unit(reference))

    def error(self, predicted: Tensor, truth: Tensor) -> Tensor:
        return torch.rad2deg(2 * (self.distance(predicted, truth) / 2).clamp(0, 1).asin())

    def is_valid(self, values: Tensor) -> Tensor:
        # Files mark holes in grey, which is the zero vector, or in black.
        return (length(values) - 1).abs() < 0.5

    def mirrored(self, values: Tensor, axis: int) -> Tensor:
        values = values.clone()
        values[:, axis] *= -1
        return values

    def derive(self, source: str, maps: Maps) -> Maps:
        dx, dy, valid = slopes(smooth(_log(maps)))
        x, y = maps.rays()
        # The cross product of the surface's two tangents, divided by the squared depth.
        normals = torch.cat([dx, dy, -(1 + x * dx + y * dy)], dim=1)
        return maps.showing(_unit(normals), valid)

    def draw(self, values: Tensor) -> np.ndarray:
        return as_bytes((values + 1) / 2)


def _unit(vectors: Tensor) -> Tensor:
    return vectors / (length(vectors) + 1e-6)


@DOMAIN_REGISTRY.register()
class Curvature(Domain):
    """The two principal curvatures, largest first, from -1 (concave) to 1 (convex)."""

    name = "curvature"
    channels = 2
    derived_from = ("normals",)
    encoding = _SIGNED

    def derive(self, source: str, maps: Maps) -> Maps:
        dx, dy, valid = slopes(smooth(maps.showing(maps.values[:, :2])))
        (xx, yx), (xy, yy) = dx.split(1, dim=1), dy.split(1, dim=1)
        mean, gap = (xx + yy) / 2, length((xx - yy) / 2, (xy + yx) / 2)
        # At this scale a room's corner reads about one half.
        return maps.showing((torch.cat([mean + gap, mean - gap], dim=1) / 50).tanh(), valid)

    def draw(self, values: Tensor) -> np.ndarray:
        return as_bytes(0.5 + F.pad(values, (0, 0, 0, 0, 0, 1)))


@DOMAIN_REGISTRY.register()
class Reshading(Domain):
    """The scene in matt white, lit by a lamp at the camera that has half its strength at 5 m."""

    name = "reshading"
    derived_from = ("depth",)

    def derive(self, source: str, maps: Maps) -> Maps:
        normals = Normals().derive("depth", maps)
        (x, y), (nx, ny, nz) = maps.rays(), normals.values.split(1, dim=1)
        facing = -(nx * x + ny * y + nz) / (1 + x * x + y * y).sqrt()
        return normals.showing(facing / (1 + (maps.values / 5).square()))


@DOMAIN_REGISTRY.register()
class OcclusionEdges(Domain):
    """Near 1 where depth jumps, and near 0 on any surface but one seen edge-on."""

    name = "occlusion_edges"
    derived_from = ("depth",)

    def derive(self, source: str, maps: Maps) -> Maps:
        dx, dy, valid = slopes(smooth(_log(maps)))
        return maps.showing(((dx.square() + dy.square()) / 100).tanh(), valid)


@DOMAIN_REGISTRY.register()
class Keypoints3D(Domain):
    """Corners of the surface, where the normal turns in two directions."""

    name = "keypoints3d"
    derived_from = ("normals",)

    def derive(self, source: str, maps: Maps) -> Maps:
        strength, valid = corner_strength(maps)
        return maps.showing((strength / 800).tanh(), valid)

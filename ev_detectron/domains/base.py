"""The base class and the registry of domains."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..registry import NamedRegistry
from .maps import Maps

DOMAIN_REGISTRY = NamedRegistry("domain")
# In place of a number of channels: one for each class of the model.
BY_CLASS = 0


class Encoding(NamedTuple):
    """How a PNG holds values: pixel = value * scale + offset."""

    scale: float
    offset: float = 0.0


class Domain:
    """A kind of label, such as depth. Tensors are (N, C, H, W) unless stated.

    By default it has one channel, from 0 to 1, under the L1 distance.

    Attributes:
        name: what configs call it.
        channels: their number, or `BY_CLASS`.
        derived_from: the domains from which `derive` computes this one, the best first.
        fill: replaces invalid values.
        encoding: of the PNGs that `predict` writes. One channel takes 16 bits, and more take 8.
        error_name: what tables call `error`.
        whole_image: whether it has one value for an image, and not one for each pixel.
    """

    name: str
    channels = 1
    derived_from: Sequence[str] = ()
    fill = 0.0
    encoding = Encoding(65535)
    error_name = "L1"
    whole_image = False

    def num_channels(self, num_classes: int) -> int:
        """The number of channels, for a model with `num_classes` classes."""
        if not (self.channels or num_classes):
            raise InputError(f"The domain '{self.name}' needs classes: MODEL.DENSE.NUM_CLASSES.")
        return self.channels or num_classes

    def activate(self, logits: Tensor) -> Tensor:
        """Convert a network's raw outputs to values of the same shape."""
        return logits

    def features(self, maps: Maps) -> Tensor:
        """What a learned function reads: `num_channels` maps with values near 0."""
        return maps.values

    def distance(self, predicted: Tensor, reference: Tensor) -> Tensor:
        """The (N, 1, H, W) distance, 0 where both are equal. Losses and the energy average it."""
        return (predicted - reference).abs().mean(dim=1, keepdim=True)

    def error(self, predicted: Tensor, truth: Tensor) -> Tensor:
        """The (N, 1, H, W) error, in the unit that evaluation reports."""
        return self.distance(predicted, truth)

    def is_valid(self, values: Tensor) -> Tensor:
        """A boolean (N, 1, H, W) mask of the pixels at which a label has a usable value."""
        return values.isfinite().all(dim=1, keepdim=True)

    def mirrored(self, values: Tensor, axis: int) -> Tensor:
        """What a flip does to each value, apart from moving it. `axis` is 0 for x and 1 for y."""
        return values

    def derive(self, source: str, maps: Maps) -> Maps:
        """This domain from one in `derived_from`, differentiably."""
        raise NotImplementedError

    def draw(self, values: Tensor) -> np.ndarray:
        """Draw one image's (C, H, W) values as an (H, W, 3) uint8 RGB array."""
        return as_bytes(values[:1].expand(3, -1, -1))

    def only(self, maps: Maps, valid: Tensor) -> Maps:
        """Mark the pixels outside the (N, 1, H, W) mask `valid` invalid, and set them to `fill`."""
        valid = maps.valid & valid
        return replace(maps, values=torch.where(valid, maps.values, self.fill), valid=valid)

    def flip(self, maps: Maps, axis: int) -> Maps:
        """Flip the values, the mask and the camera. `axis` is 0 for x and 1 for y."""
        camera = maps.camera.clone()
        camera[:, 2 + axis] = maps.size[1 - axis] - camera[:, 2 + axis]
        values = self.mirrored(maps.values.flip(3 - axis), axis)
        return replace(maps, values=values, valid=maps.valid.flip(3 - axis), camera=camera)


@cache
def get_domain(name: str) -> Domain:
    """The shared instance of the domain that is registered under `name`."""
    domain = DOMAIN_REGISTRY.get(name)()
    domain.name = name
    return domain


def as_bytes(rgb: Tensor) -> np.ndarray:
    """Convert (3, H, W) values from 0 to 1 to an (H, W, 3) uint8 array."""
    return (rgb.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).cpu().numpy()


def colorize(values: Tensor, colormap: str) -> np.ndarray:
    """Map (H, W) values from 0 to 1 to an (H, W, 3) uint8 RGB array, by a Matplotlib colormap."""
    from matplotlib import colormaps

    return colormaps[colormap](values.clamp(0, 1).cpu().numpy(), bytes=True)[..., :3]

"""The image itself, and the domains that follow from it with no label."""

import numpy as np
from torch import Tensor

from .base import DOMAIN_REGISTRY, Domain, Encoding, as_bytes
from .filters import corner_strength, length, slopes, smooth
from .maps import Maps


def _grey(rgb: Maps) -> Maps:
    return rgb.showing(rgb.values.mean(dim=1, keepdim=True))


@DOMAIN_REGISTRY.register()
class RGB(Domain):
    """The image, from 0 to 1."""

    name = "rgb"
    channels = 3
    encoding = Encoding(255)

    def draw(self, values: Tensor) -> np.ndarray:
        return as_bytes(values)


@DOMAIN_REGISTRY.register()
class TextureEdges(Domain):
    """The gradient magnitude of the brightness, squashed to run from 0 to 1."""

    name = "texture_edges"
    derived_from = ("rgb",)

    def derive(self, source: str, maps: Maps) -> Maps:
        dx, dy, valid = slopes(smooth(_grey(maps)))
        return maps.showing((length(dx, dy) / 20).tanh(), valid)


@DOMAIN_REGISTRY.register()
class Keypoints2D(Domain):
    """Corners of the brightness."""

    name = "keypoints2d"
    derived_from = ("rgb",)

    def derive(self, source: str, maps: Maps) -> Maps:
        strength, valid = corner_strength(_grey(maps))
        return maps.showing((strength / 20).tanh(), valid)

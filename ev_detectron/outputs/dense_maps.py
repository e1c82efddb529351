"""One image's dense domains, as PNGs and as a picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..data.files.domain_files import encode_domain
from ..domains import get_domain
from ..evidence import ClassNames
from ..modeling.layers.unet import resized
from ..modeling.meta_arch.dense import values_at
from .base import Change, Result
from .label_maps import SemSegPresenter

# A large photo's values would take gigabytes as floats, so they are made in strips of this size.
_STRIP_PIXELS = 2_000_000


class DensePresenter(SemSegPresenter):
    """A map for each domain. A label map among them is presented as usual."""

    def __init__(self, classes: ClassNames, domains: Sequence[str] = ()) -> None:
        super().__init__(classes)
        self.map_names = domains

    def export(
        self, output: dict[str, Any], image: dict[str, Any]
    ) -> tuple[list[Result], dict[str, Image.Image]]:
        annotations, maps = super().export(output, image) if "sem_seg" in output else ([], {})
        for name in (name for name in self.map_names if name != "sem_seg"):
            maps[name] = _encoded_at(name, output[name], image["height"], image["width"])
        return annotations, maps

    def changes(self, before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
        return super().changes(before, after) if "sem_seg" in after else []

    def panels(
        self, photo: np.ndarray, before: dict[str, Any], after: dict[str, Any], note: str
    ) -> list[tuple[str, np.ndarray]]:
        panels = [("image", photo)]
        for name in self.map_names:
            if name != "sem_seg":
                values = values_at(name, after[name], *photo.shape[:2])
                panels.append((name, get_domain(name).draw(values)))
            elif after["conditioning"] == "conditioned":
                panels += super().panels(photo, before, after, note)
            else:
                panels.append((name, self.draw(photo, after)))
        return panels


def _encoded_at(domain: str, logits: Tensor, height: int, width: int) -> Image.Image:
    """`encode_domain` of `values_at`, for (C, h, w) logits on the grid."""
    wide, last = resized(logits[None], (logits.shape[1], width)), logits.shape[1] - 1
    rows = torch.arange(height, device=logits.device)
    places = ((rows + 0.5) * ((last + 1) / height) - 0.5).clamp(min=0)

    def strip(at: Tensor) -> Image.Image:
        above, below = wide[:, :, at.long()], wide[:, :, (at.long() + 1).clamp(max=last)]
        values = get_domain(domain).activate(above.lerp_(below, at.frac()[:, None].to(wide)))
        return encode_domain(domain, values[0])

    encoded, step = Image.new(strip(places[:1]).mode, (width, height)), _STRIP_PIXELS // width + 1
    for top in range(0, height, step):
        encoded.paste(strip(places[top : top + step]), (0, top))
    return encoded

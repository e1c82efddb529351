"""One image's dense domains, as PNGs and as a picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ...data.domain_files import encode_domain
from ...domains import get_domain
from ...evidence import ClassNames
from ...modeling.dense import values_at
from .base import Change, Result
from .sem_seg_changes import SemSegPresenter


class DensePresenter(SemSegPresenter):
    def __init__(self, classes: ClassNames, domains: Sequence[str] = ()) -> None:
        super().__init__(classes)
        self.map_names = domains

    def export(
        self, output: dict[str, Any], image: dict[str, Any]
    ) -> tuple[list[Result], dict[str, Image.Image]]:
        annotations, maps = super().export(output, image) if "sem_seg" in output else ([], {})
        for name in (name for name in self.map_names if name != "sem_seg"):
            values = values_at(name, output[name], image["height"], image["width"])
            maps[name] = encode_domain(name, values)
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

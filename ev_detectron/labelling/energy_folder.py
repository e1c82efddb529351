"""Ranking image files by their energy, into a folder with `energy.csv` and heat maps."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..domains.base import colorize
from ..engine import EvidencePredictor
from ..errors import InputError
from ..evaluation.pictures import draw_panels
from ..modeling import Activations
from ..modeling.unet import resized
from .image_files import ImageFile
from .map_folder import is_own_map, map_files, save_map
from .photos import Photo

_HEADER = ["file_name", "energy"]
# The colours run from no inconsistency to this many times the calibration's mean.
_HOTTEST = 4


class EnergyFolder:
    def __init__(
        self, images: Sequence[ImageFile], output_dir: Path, *, heat_maps: bool = True
    ) -> None:
        self.table = output_dir / "energy.csv"
        if self.table.exists():
            with self.table.open("rb") as file:
                if file.readline(100).strip() != ",".join(_HEADER).encode():
                    raise InputError(f"{self.table} is another table. Choose another --output.")
        files = map_files("heat_maps", [image.name for image in images if heat_maps])
        self._heat_maps = {name: output_dir / file for name, file in files.items()}
        for path in self._heat_maps.values():
            if path.exists() and not is_own_map(path):
                raise InputError(
                    f"{path} was not written by ev-detectron. Choose another --output."
                )
        self.energies: dict[str, float] = {}

    def add(self, predictor: EvidencePredictor, image: Photo, encoded: Activations) -> None:
        found = predictor.energy(encoded)
        self.energies[image.file.name] = found["energy"]
        if self._heat_maps:
            photo = image.preview
            heat = resized(found["energy_map"][None, None], photo.shape[:2])[0, 0]
            # One scale for all images, so that a calm picture means a consistent prediction.
            coolest = predictor.calibration.energy(dict.fromkeys(found["inconsistency"], 0.0))
            colours = colorize((1 - heat / min(coolest, -1e-6)) / _HOTTEST, "inferno")
            overlay = (0.6 * colours + 0.4 * photo.mean(axis=2, keepdims=True)).astype(np.uint8)
            title = f"energy {found['energy']:+.2f}"
            path = self._heat_maps[image.file.name]
            path.parent.mkdir(parents=True, exist_ok=True)
            # A file cut short would no longer be known as ours.
            save_map(draw_panels([(title, overlay)]), partial := path.with_name(".partial"))
            partial.replace(path)

    def write_table(self) -> list[tuple[str, float]]:
        """Returns the rows, from the least trusted image to the most."""
        rows = sorted(self.energies.items(), key=lambda row: (-row[1], row[0]))
        self.table.parent.mkdir(parents=True, exist_ok=True)
        partial = self.table.with_suffix(".csv.partial")
        with partial.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
            csv.writer(file).writerows([_HEADER, *((_as_text(n), f"{e:.6f}") for n, e in rows)])
        partial.replace(self.table)
        return rows


def _as_text(name: str) -> str:
    """The same path, which a spreadsheet does not take for a formula."""
    return f"./{name}" if name[0] in "=+-@\t\r " else name

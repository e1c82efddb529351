"""Ranking images by their energy, into a folder with `energy.csv` and heat maps."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from PIL import Image

from ..domains.base import colorize
from ..errors import InputError
from ..modeling.layers.unet import resized
from ..outputs.pictures import draw_panels
from ..runtime import Activations
from .base import Project, load_predictor
from .exports.exporter import Export
from .job import Job
from .map_folder import is_own_map, map_files, save_map
from .photos import Photo
from .store import SETUP, SUMMARY, Store, file_digest

TABLE = "energy.csv"
_HEADER = ["file_name", "energy"]
# The colours run from no inconsistency to this many times the calibration's mean.
_HOTTEST = 4


class EnergyProject(Project):
    """Scores images with `label`, and ranks them with `export`. See `LabellingProject`."""

    _PICTURES = "heat_maps"

    def __init__(
        self, inputs: list[Path], output: Path, cfg: CfgNode, *, pictures: bool, drop_missing: bool
    ) -> None:
        # Release 0.1.0 kept no list of its heat maps.
        store = Store(output, "energy", is_ours=is_own_map)
        super().__init__(inputs, store, pictures=pictures, drop_missing=drop_missing)
        self.predictor = load_predictor(cfg, len(self._all_names))
        self.calibration = self.predictor.calibration
        self._jobs = {image.name: Job(image) for image in self.images}
        self._heat_maps = map_files(self._PICTURES, self._all_names)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder, and give it records if release 0.1.0 wrote it."""
        with super().locked():
            if comm.is_main_process() and not any(map(self._store.content, (SETUP, SUMMARY))):
                self._adopt_released_table()
            yield

    def energy(self, image: str) -> float:
        """An image's stored energy, in standard deviations above the calibration's mean."""
        return self._results.content(image)["energy"]

    def export(self) -> Export:
        """Replace `energy.csv`. The result lists the least trusted image first."""
        return self._on_main_locked(self._export)

    def _export(self) -> Export:
        records, dropped = self._final_records()
        energies = {name: self.energy(name) for name in records}
        ranked = sorted(energies, key=lambda name: (-energies[name], name))
        if ranked:
            rows = ((_as_text(name), f"{energies[name]:.6f}") for name in ranked)
            draft = self._store.scratch_file(SUMMARY, TABLE)
            with draft.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
                csv.writer(file).writerows([_HEADER, *rows])
            self._results.commit(SUMMARY, [TABLE], {"images": ranked}, drops=dropped)
            self._results = self._store
        return Export(ranked)

    def check_export(self) -> None:
        """Raise now the `InputError` that `export` would raise after a long `label`."""
        self._on_main_locked(lambda: self._store.check_free([TABLE], self._store.files(SUMMARY)))

    def _files(self, name: str) -> list[str]:
        return [self._heat_maps[name]] if self._pictures else []

    def _predict(self, job: Job, photo: Photo, encoded: Activations) -> dict[str, float]:
        scored = self.predictor.energy(encoded)
        for file in self._files(job.image.name):
            draft = self._store.scratch_file(job.image.name, file)
            save_map(self._draw(photo.preview, scored), draft)
        return {"energy": scored["energy"]}

    def _draw(self, photo: np.ndarray, scored: dict[str, Any]) -> Image.Image:
        heat = resized(scored["energy_map"][None, None], photo.shape[:2])[0, 0]
        # All images share one colour scale, so that their heat maps can be compared.
        lowest = self.calibration.energy(dict.fromkeys(scored["inconsistency"], 0.0))
        colours = colorize((1 - heat / min(lowest, -1e-6)) / _HOTTEST, "inferno")
        overlay = (0.6 * colours + 0.4 * photo.mean(axis=2, keepdims=True)).astype(np.uint8)
        return draw_panels([(f"energy {scored['energy']:+.2f}", overlay)])

    def _adopt_released_table(self) -> None:
        """Record each row of a table that release 0.1.0 wrote. Its header tells it apart."""
        if not (table := self.output / TABLE).exists():
            return
        with table.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
            try:
                if file.readline(100).strip() != ",".join(_HEADER):
                    raise ValueError
                energies = {n.removeprefix("./"): float(energy) for n, energy in csv.reader(file)}
            except (ValueError, csv.Error):
                raise InputError(f"{table} is another table. Choose another `output`.") from None
        for name, heat_map in map_files(self._PICTURES, list(energies)).items():
            path = self.output / heat_map
            kept = {heat_map: file_digest(path)} if is_own_map(path) else {}
            self._store.commit(name, content={"energy": energies[name]}, kept=kept)
        self._store.commit(
            SUMMARY, content={"images": [*energies]}, kept={TABLE: file_digest(table)}
        )


def _as_text(name: str) -> str:
    """The same path, which a spreadsheet does not take for a formula."""
    return f"./{name}" if name[0] in "=+-@\t\r " else name

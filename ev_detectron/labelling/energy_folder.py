"""Ranking image files by their energy, into a folder with `energy.csv` and heat maps."""

import csv
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..domains.base import colorize
from ..errors import InputError
from ..inference import EvidencePredictor
from ..modeling.layers.unet import resized
from ..outputs.pictures import draw_panels
from ..runtime import Activations
from .image_files import ImageFile
from .map_folder import is_own_map, map_files, save_map
from .photos import Photo
from .setups import Setup
from .sources import new_names, photo_digests, require_same_photos, require_successors
from .store import SUMMARY, Record, Store, file_digest

TABLE, _HEAT_MAPS = "energy.csv", "heat_maps"
_HEADER = ["file_name", "energy"]
# The colours run from no inconsistency to this many times the calibration's mean.
_HOTTEST = 4


def energy_store(folder: Path) -> Store:
    """Its one record has the "setup", and each image's "energy" and "heat_map" in "images"."""
    return Store(folder, "energy")


def stored_energies(store: Store) -> dict[str, Record]:
    return (store.content(SUMMARY) or {}).get("images", {})


class EnergyFolder:
    """A run on a locked `energy_store`. Earlier results stand until `commit` replaces them."""

    def __init__(
        self,
        predictor: EvidencePredictor,
        images: Sequence[ImageFile],
        store: Store,
        *,
        heat_maps: bool = True,
        overwrite: bool = False,
        drop_missing: bool = False,
    ) -> None:
        """Refuses a run that would lose a result or a user's file, or mix two setups' results."""
        self._predictor, self._store, self._setup = predictor, store, Setup.of(predictor)
        if store.content(SUMMARY) is None:
            _adopt_released_files(store)
        content = store.content(SUMMARY) or {}
        self._earlier = earlier = content.get("images", {})
        stored = Setup(**content["setup"]) if "setup" in content else None
        self._alike = bool(stored and stored.digest == self._setup.digest)
        if stored and not overwrite and (conflict := self._setup.conflict(stored)):
            raise InputError(
                f"{store.folder} holds results of another model or setting: {conflict}. Choose "
                "another --output, or replace them with --overwrite."
            )

        self._new_names = new_names(images, earlier)
        missing = sorted(earlier.keys() - self._new_names.keys())
        self._dropped = set(missing if drop_missing else [])
        digests, failed = photo_digests(image for image in images if image.name in earlier)
        if not overwrite:
            require_same_photos(store.folder, images, earlier, digests)
        if not self._alike:
            require_successors(store.folder, [] if drop_missing else missing, list(failed))

        names = [image.name for image in images]
        files = map_files(_HEAT_MAPS, list(dict.fromkeys([*earlier, *names])))
        self._heat_maps = {name: files[name] for name in names if heat_maps}
        store.check_free([TABLE, *self._heat_maps.values()], store.files(SUMMARY))
        self._scored: dict[str, Record] = {}

    def add(self, photo: Photo, encoded: Activations) -> None:
        found, name = self._predictor.energy(encoded), photo.file.name
        record = {"energy": found["energy"], "path": str(photo.file.path), "photo": photo.digest}
        earlier = self._earlier.get(name, {})
        if self._heat_maps:
            record["heat_map"] = self._heat_maps[name]
            draft = self._store.scratch_file(SUMMARY, record["heat_map"])
            save_map(self._draw(photo.preview, found), draft)
        elif self._alike and earlier.get("photo") == photo.digest:
            record = earlier | record
        self._scored[name] = record

    def commit(self) -> list[tuple[str, float]]:
        """Replace the table and the heat maps. Returns the rows, the least trusted image first."""
        store = self._store
        replaced = {old for old, new in self._new_names.items() if new in self._scored}
        staying = self._earlier.keys() - {*replaced, *self._scored, *self._dropped}
        if not self._alike:
            require_successors(store.folder, [], sorted(staying))
        images = {name: self._earlier[name] for name in sorted(staying)} | self._scored
        if not images:
            return []
        rows = sorted(((n, r["energy"]) for n, r in images.items()), key=lambda r: (-r[1], r[0]))
        draft = store.scratch_file(SUMMARY, TABLE)
        with draft.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
            csv.writer(file).writerows([_HEADER, *((_as_text(n), f"{e:.6f}") for n, e in rows)])

        outdated = {record.get("heat_map") for record in self._earlier.values()}
        outdated -= {record.get("heat_map") for record in images.values()}
        kept = {file: value for file, value in store.files(SUMMARY).items() if file not in outdated}
        drawn = [self._heat_maps[name] for name in self._scored if self._heat_maps]
        content = {"setup": asdict(self._setup), "images": images}
        store.commit(SUMMARY, [*drawn, TABLE], content, kept=kept)
        return rows

    def _draw(self, photo: np.ndarray, found: dict[str, Any]) -> Image.Image:
        heat = resized(found["energy_map"][None, None], photo.shape[:2])[0, 0]
        # One scale for all images, so that a calm picture means a consistent prediction.
        coolest = self._predictor.calibration.energy(dict.fromkeys(found["inconsistency"], 0.0))
        colours = colorize((1 - heat / min(coolest, -1e-6)) / _HOTTEST, "inferno")
        overlay = (0.6 * colours + 0.4 * photo.mean(axis=2, keepdims=True)).astype(np.uint8)
        return draw_panels([(f"energy {found['energy']:+.2f}", overlay)])


def _adopt_released_files(store: Store) -> None:
    """Release 0.1.0 kept no record. It knew its table by the header, and its maps by their text."""
    table, energies = store.folder / TABLE, {}
    paths = [path for path in (store.folder / _HEAT_MAPS).rglob("*.png") if is_own_map(path)]
    if table.exists():
        with table.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
            try:
                if file.readline(100).strip() != ",".join(_HEADER):
                    raise ValueError
                energies = {n.removeprefix("./"): float(energy) for n, energy in csv.reader(file)}
            except (ValueError, csv.Error):
                raise InputError(f"{table} is another table. Choose another --output.") from None
        paths.append(table)
    if paths:
        files = map_files(_HEAT_MAPS, list(energies))
        images = {name: {"energy": energies[name], "heat_map": files[name]} for name in energies}
        kept = {path.relative_to(store.folder).as_posix(): file_digest(path) for path in paths}
        store.commit(SUMMARY, content={"images": images}, kept=kept)


def _as_text(name: str) -> str:
    """The same path, which a spreadsheet does not take for a formula."""
    return f"./{name}" if name[0] in "=+-@\t\r " else name

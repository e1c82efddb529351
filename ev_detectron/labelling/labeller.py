"""One image's results: its annotations, maps and picture, and what the report says of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..consistency.configured import CALIBRATION_KEY, energy_paths
from ..evaluation import task_of
from ..inference import EvidencePredictor
from ..outputs.instances import InstancePresenter
from ..runtime import Activations
from .collection import Job
from .exports.pictures import object_panels, objects_drawn, save_picture
from .map_folder import map_files, save_map
from .photos import Photo
from .store import Store, within_limit

PICTURES = "pictures"


class Labeller:
    """Predicts one image at a time, and names its files so that none of `names` collide."""

    def __init__(
        self,
        predictor: EvidencePredictor,
        store: Store,
        names: Sequence[str],
        *,
        pictures: bool,
        picture_score: float | None = None,
    ) -> None:
        self._predictor, self._store, self._draws = predictor, store, pictures
        model = predictor.model
        self._presenter = task_of(model).presenter(model.classes, model.domains)
        if picture_score is not None:
            self._presenter.min_score = picture_score
        self._maps = {kind: map_files(kind, names) for kind in self._presenter.map_names}
        self._has_energy = bool(energy_paths(predictor.cfg)) and CALIBRATION_KEY in model.provenance
        # A refiner's energy comes from the scores, which the labels have themselves.
        self._has_energy &= not model.refinement
        self._pictures = {name: f"{PICTURES}/{within_limit(name)}.jpg" for name in names}
        # A suffix stays, so that a.jpg and a.png get a picture each, but .jpg need not be doubled.
        self._pictures |= {
            name: f"{PICTURES}/{name}"
            for name in names
            if name.endswith(".jpg") and name.removesuffix(".jpg") not in self._pictures
        }

    def files(self, name: str) -> list[str]:
        """The files that `label` writes into the output folder."""
        maps = [files[name] for files in self._maps.values()]
        return [*maps, self._pictures[name]] if self._draws else maps

    def label(self, job: Job, photo: Photo, encoded: Activations) -> dict[str, Any]:
        """Write the image's scratch files. Returns its record's content."""
        conditioned, presenter, name = self._predictor.conditioned, self._presenter, job.image.name
        evidence = conditioned.resolve(job.evidence)
        after = before = conditioned.predict(encoded, evidence, presenter.output)
        if after["conditioning"] == "conditioned":
            output = presenter.output if self._draws else presenter.changes_output
            before = conditioned.predict(encoded, None, output)

        entry = {"file_name": name, "height": photo.height, "width": photo.width}
        annotations, maps = presenter.export(after, {**entry, "image_id": 0})
        for kind, encoded_map in maps.items():
            entry[f"{kind}_file_name"] = file = self._maps[kind][name]
            save_map(encoded_map, self._store.scratch_file(name, file))
        entry |= {"conditioning": after["conditioning"], "readings": after["readings"]}
        review: dict[str, Any] = {"changes": [], **job.description}
        result = {"image": entry, "annotations": annotations, "review": review}
        if doubt := self._predictor.doubt(encoded, evidence):
            entry["doubt"] = round(doubt.score, 4)
            review["disputed"] = [claim._asdict() for claim in doubt.disputed]
        if self._has_energy:
            entry["energy"] = round(self._predictor.energy(encoded)["energy"], 4)
        if isinstance(presenter, InstancePresenter):
            panels = self._describe_objects(presenter, result, photo, before, after)
        else:
            if before is not after:
                review["changes"] = [
                    change._asdict() for change in presenter.changes(before, after)
                ]
            note = ", ".join(job.lines) or "no evidence"
            panels = presenter.panels(photo.preview, before, after, note) if self._draws else []
        if panels:
            save_picture(panels, self._store.scratch_file(name, self._pictures[name]))
            sliding = [title.partition(":")[0] for title, _ in panels] == ["before", "after"]
            review["picture"] = self._pictures[name]
            review["panel"] = sliding and photo.preview.shape[:2]
        return result

    def _describe_objects(
        self,
        presenter: InstancePresenter,
        result: dict[str, Any],
        photo: Photo,
        before: dict[str, Any],
        after: dict[str, Any],
    ) -> list[tuple[str, np.ndarray]]:
        """Add what an export at any cut needs to `result`. Returns the picture's panels."""
        review, refinement = result["review"], self._predictor.model.refinement
        review["calibrated"] = bool(refinement and refinement.calibration)
        if before is not after:
            panel = photo.preview.shape[:2] if self._draws else None
            review["plain"] = presenter.for_record(
                before, {**result["image"], "image_id": 0}, panel
            )
        if not self._draws:
            return []
        review["drawn"] = objects_drawn(result, presenter.min_score)
        return object_panels(presenter, result, photo.preview)

"""One image's results: its annotations, maps and picture, and what the report says of it."""

from collections.abc import Sequence
from typing import Any

from ..consistency.configured import CALIBRATION_KEY, energy_paths
from ..evaluation import task_of
from ..inference import EvidencePredictor
from ..outputs.pictures import draw_panels
from ..runtime import Activations
from .collection import Job
from .map_folder import map_files, save_map
from .photos import Photo
from .store import Store, within_limit

PICTURES = "pictures"


class Labeller:
    """Predicts one image at a time, and names its files so that none of `names` collide."""

    def __init__(
        self, predictor: EvidencePredictor, store: Store, names: Sequence[str], *, pictures: bool
    ) -> None:
        self._predictor, self._store, self._draws = predictor, store, pictures
        model = predictor.model
        self._presenter = task_of(model).presenter(model.classes, model.domains)
        self._maps = {kind: map_files(kind, names) for kind in self._presenter.map_names}
        self._has_energy = bool(energy_paths(predictor.cfg)) and CALIBRATION_KEY in model.provenance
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
        changes = presenter.changes(before, after) if before is not after else []
        review: dict[str, Any] = {"changes": [change._asdict() for change in changes]}
        review |= job.description
        review["found"] = self._confident_classes(annotations)
        if doubt := self._predictor.doubt(encoded, evidence):
            entry["doubt"] = round(doubt.score, 4)
            review["disputed"] = [claim._asdict() for claim in doubt.disputed]
        if self._has_energy:
            entry["energy"] = round(self._predictor.energy(encoded)["energy"], 4)
        if self._draws:
            panels = presenter.panels(
                photo.preview, before, after, ", ".join(job.lines) or "no evidence"
            )
            draft = self._store.scratch_file(name, self._pictures[name])
            draw_panels(panels).save(draft, format="JPEG", quality=90)
            sliding = [title.partition(":")[0] for title, _ in panels] == ["before", "after"]
            review |= {
                "picture": self._pictures[name],
                "panel": sliding and photo.preview.shape[:2],
            }
        return {"image": entry, "annotations": annotations, "review": review}

    def _confident_classes(self, annotations: list[dict[str, Any]]) -> list[str]:
        model = self._predictor.model
        names = dict(zip(model.classes.category_ids, model.classes.names, strict=True))
        min_score = self._presenter.confident_score
        confident = (found for found in annotations if found.get("score", -1) > min_score)
        return sorted({names[found["category_id"]] for found in confident})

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


class Labeller:
    def __init__(
        self, predictor: EvidencePredictor, store: Store, names: Sequence[str], *, pictures: bool
    ) -> None:
        self._predictor, self._store, self.pictures = predictor, store, pictures
        model = predictor.model
        self.presenter = task_of(model).presenter(model.classes, model.domains)
        self._maps = {one: map_files(one, names) for one in self.presenter.map_names}
        self._has_energy = bool(energy_paths(predictor.cfg)) and CALIBRATION_KEY in model.provenance
        self._pictures = {name: f"pictures/{within_limit(name)}.jpg" for name in names}
        # A suffix stays, so that a.jpg and a.png get a picture each, but .jpg need not be doubled.
        self._pictures |= {
            name: f"pictures/{name}"
            for name in names
            if name.endswith(".jpg") and name.removesuffix(".jpg") not in self._pictures
        }

    def files(self, name: str) -> list[str]:
        """Those that `label` writes into the output folder."""
        maps = [files[name] for files in self._maps.values()]
        return [*maps, self._pictures[name]] if self.pictures else maps

    def label(self, job: Job, photo: Photo, encoded: Activations) -> dict[str, Any]:
        """Write the image's scratch files. Returns its record's content."""
        conditioned, presenter, name = self._predictor.conditioned, self.presenter, job.image.name
        evidence = conditioned.resolve(job.evidence)
        after = before = conditioned.predict(encoded, evidence, presenter.output)
        if after["conditioning"] == "conditioned":
            output = presenter.output if self.pictures else presenter.quick_output
            before = conditioned.predict(encoded, None, output)

        entry = {"file_name": name, "height": photo.height, "width": photo.width}
        annotations, maps = presenter.export(after, {**entry, "image_id": 0})
        for kind, encoded_map in maps.items():
            entry[f"{kind}_file_name"] = file = self._maps[kind][name]
            save_map(encoded_map, self._store.scratch_file(name, file))
        entry |= {"conditioning": after["conditioning"], "readings": after["readings"]}
        changes = presenter.changes(before, after) if before is not after else []
        review: dict[str, Any] = {"changes": [one._asdict() for one in changes]}
        review |= {"evidence": job.lines, "skipped": job.skipped}
        review["found"] = self._confident_classes(annotations)
        if doubt := self._predictor.doubt(encoded, evidence):
            entry["doubt"] = round(doubt.score, 4)
            review["disputed"] = [one._asdict() for one in doubt.disputed]
        if self._has_energy:
            entry["energy"] = round(self._predictor.energy(encoded)["energy"], 4)
        if self.pictures:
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
        least = self.presenter.confident_score
        scored = (one for one in annotations if one.get("score", -1) > least)
        return sorted({names[one["category_id"]] for one in scored})

"""One image's results: its annotations, maps and picture, and what the report says of it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..conditioning import ConditionedModel
from ..conditioning.objects.method import PLACED
from ..consistency.configured import CALIBRATION_KEY, energy_paths
from ..errors import InputError
from ..evaluation import task_of
from ..evidence import ResolvedEvidence
from ..inference import EvidencePredictor
from ..outputs.base import Presenter
from ..outputs.coco_results import encode_mask
from ..outputs.instances import InstancePresenter
from ..outputs.label_maps import SemSegPresenter
from ..runtime import Activations
from .corrections.file import CORRECTIONS
from .exports.pictures import UNDRAWN, object_panels, objects_drawn, save_picture
from .failures import WrongPhoto
from .job import Job
from .map_folder import map_files, save_map
from .photos import Photo
from .store import Store, within_limit

Result = dict[str, Any]
Panels = list[tuple[str, np.ndarray]]

ACCEPTED = "accepted"
PICTURES = "pictures"


class Labeller:
    """Predicts one image at a time, and names its files so that none of `names` collide.

    Args:
        draws_later: leave a detector's picture to the export, which finds it outdated.
    """

    def __init__(
        self,
        predictor: EvidencePredictor,
        store: Store,
        names: Sequence[str],
        *,
        pictures: bool,
        picture_score: float | None = None,
        draws_later: bool = False,
    ) -> None:
        self._predictor, self._store, self._draws = predictor, store, pictures
        model, self._picture_score = predictor.model, picture_score
        self._draws_later = draws_later and model.task == "instances"
        self._maps = {kind: map_files(kind, names) for kind in self._presenter().map_names}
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
        return [*maps, self._pictures[name]] if self._draws and not self._draws_later else maps

    def label(self, job: Job, photo: Photo, encoded: Activations) -> Result:
        """Write the image's scratch files. Returns its record's content."""
        name, presenter = job.image.name, self._presenter(job.new_classes if job.correction else ())
        if not job.correction.fits(photo.facts):
            raise WrongPhoto(
                f"{job.image.path} is not the photo that was corrected. Put that one back, or "
                f"delete the lines for {name} from {CORRECTIONS}."
            )
        entry = {"file_name": name, "height": photo.height, "width": photo.width}
        review: dict[str, Any] = {"changes": [], **job.description}
        result = {"image": entry, "annotations": [], "review": review}
        if job.correction.accepted:
            panels = self._accepted(presenter, job, photo, result)
        else:
            panels = self._predicted(presenter, job, photo, encoded, result)
        if isinstance(presenter, InstancePresenter):
            refinement = self._predictor.model.refinement
            review["calibrated"] = bool(refinement and refinement.calibration)
            if self._draws and self._draws_later:
                review |= {"drawn": UNDRAWN, "panel": photo.preview.shape[:2]}
            elif self._draws:
                review["drawn"] = objects_drawn(result, presenter.min_score)
                panels = object_panels(presenter, result, photo.preview)
        if panels:
            save_picture(panels, self._store.scratch_file(name, self._pictures[name]))
            sliding = [title.partition(":")[0] for title, _ in panels] == ["before", "after"]
            review["picture"] = self._pictures[name]
            review["panel"] = sliding and photo.preview.shape[:2]
        return result

    def placed(self, job: Job, photo: Photo, encoded: Activations) -> list[dict[str, Any]]:
        """The "class" and the "segmentation" that each of the job's objects gets."""
        return self._output(self._presenter(), job, photo, encoded)[1]

    def prepare(self, photo: Photo, encoded: Activations) -> None:
        """Work out now what every `label` of this image with evidence will need."""
        if isinstance(presenter := self._presenter(), InstancePresenter):
            self._plain_annotations(presenter, photo, encoded)
            plain = self._predictor.conditioned.predict(encoded, None, presenter.output)
            presenter.export(plain, {"image_id": 0, "height": photo.height, "width": photo.width})

    @cached_property
    def with_objects(self) -> ConditionedModel:
        """The predictor's model. A person's clicks count even under the method "none"."""
        predictor = self._predictor
        if predictor.conditioned.objects:
            return predictor.conditioned
        return ConditionedModel(predictor.cfg, predictor.model, "objects")

    def _presenter(self, new_classes: Sequence[str] = ()) -> Presenter:
        model = self._predictor.model
        presenter = task_of(model).presenter(model.classes.followed_by(new_classes), model.domains)
        if self._picture_score is not None:
            presenter.min_score = self._picture_score
        return presenter

    def _output(
        self, presenter: Presenter, job: Job, photo: Photo, encoded: Activations
    ) -> tuple[dict[str, Any], list[dict[str, Any]], ResolvedEvidence]:
        corrects_objects = job.correction and job.in_force.has_objects
        conditioned = self.with_objects if corrects_objects else self._predictor.conditioned
        evidence = job.resolved_by(conditioned)
        try:
            for claim in evidence.object_claims:
                claim.normalized(photo.height, photo.width)
        except InputError as error:
            raise WrongPhoto(f"{job.image.name}: {error}") from None
        output = conditioned.predict(encoded, evidence, presenter.output)
        names = [*evidence.classes.names, *evidence.new_classes]
        placed = [
            {"class": names[index], "segmentation": encode_mask(mask.whole())}
            for _, index, mask in encoded.memo.pop(PLACED, ())
        ]
        return output, placed, evidence

    def _predicted(
        self, presenter: Presenter, job: Job, photo: Photo, encoded: Activations, result: Result
    ) -> Panels:
        """Fill in `result`. Returns the panels of any picture but a detector's."""
        entry, review = result["image"], result["review"]
        after, placed, evidence = self._output(presenter, job, photo, encoded)
        result["annotations"], maps = presenter.export(after, {**entry, "image_id": 0})
        self._save_maps(maps, entry)
        entry |= {"conditioning": after["conditioning"], "readings": after["readings"]}
        if placed:
            review["placed"] = placed
        if doubt := self._predictor.doubt(encoded, evidence):
            entry["doubt"] = round(doubt.score, 4)
            review["disputed"] = [claim._asdict() for claim in doubt.disputed]
        if self._has_energy:
            entry["energy"] = round(self._predictor.energy(encoded)["energy"], 4)

        is_plain = after["conditioning"] != "conditioned"
        if isinstance(presenter, InstancePresenter):
            things = presenter.classes.names[: presenter.classes.num_things]
            count = sum(found["class"] in (*things, *job.new_classes) for found in placed)
            for annotation in result["annotations"][:count]:
                annotation["checked"] = True
            if not is_plain:
                review["plain"] = self._plain_annotations(presenter, photo, encoded)
            return []
        before = after
        if not is_plain:
            output = presenter.output if self._draws else presenter.changes_output
            before = self._predictor.conditioned.predict(encoded, None, output)
            review["changes"] = [change._asdict() for change in presenter.changes(before, after)]
        note = ", ".join(job.lines) or "no evidence"
        return presenter.panels(photo.preview, before, after, note) if self._draws else []

    def _plain_annotations(
        self, presenter: InstancePresenter, photo: Photo, encoded: Activations
    ) -> list[dict[str, Any]]:
        """What an export at any cut needs to tell what the evidence changed."""
        panel = photo.preview.shape[:2] if self._draws else None
        if (key := ("plain annotations", panel)) not in encoded.memo:
            output = presenter.output if self._draws else presenter.changes_output
            before = self._predictor.conditioned.predict(encoded, None, output)
            entry = {"image_id": 0, "height": photo.height, "width": photo.width}
            encoded.memo[key] = presenter.for_record(before, entry, panel)
        return encoded.memo[key]

    def _accepted(self, presenter: Presenter, job: Job, photo: Photo, result: Result) -> Panels:
        """As `_predicted`, from the labels that a person has accepted. No model runs."""
        classes, entry = presenter.classes, result["image"]
        for label in job.correction.labels or ():
            category = classes.category_ids[classes.names.index(label["class"])]
            shape: Result = {key: label[key] for key in ("bbox", "segmentation") if key in label}
            result["annotations"].append(
                {"image_id": 0, "category_id": category, **shape, "score": 1.0, "checked": True}
            )
        entry |= {"conditioning": ACCEPTED, "readings": [], ACCEPTED: True}
        if not isinstance(presenter, SemSegPresenter):
            return []
        labels = presenter.labels_of(result["annotations"], photo.height, photo.width)
        self._save_maps({"sem_seg": presenter.as_image(labels)}, entry)
        if not self._draws:
            return []
        small = cv2.resize(labels, photo.preview.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        return [(ACCEPTED, presenter.draw_labels(photo.preview, small))]

    def _save_maps(self, maps: dict[str, Image.Image], entry: dict[str, Any]) -> None:
        for kind, encoded_map in maps.items():
            entry[f"{kind}_file_name"] = file = self._maps[kind][entry["file_name"]]
            save_map(encoded_map, self._store.scratch_file(entry["file_name"], file))

"""A folder of labels that is open for corrections. Each is on disk before its call returns."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode

from ...conditioning.regions import CONFIDENT_SCORE
from ...errors import InputError
from ...evidence import ClassNames
from ...inference import EvidencePredictor
from ...labelling import Export
from ...labelling.base import load_predictor
from ...labelling.corrections.correction import Correction
from ...labelling.corrections.file import CorrectionFile
from ...labelling.exports.exporter import last_options
from ...labelling.exports.summary import corrections_digest, write_summary
from ...labelling.image_files import ImageFile
from ...labelling.job import Job, correction_digest
from ...labelling.reopening.model import AddKeys
from ...labelling.setups import Setup
from ...labelling.store import SETUP, SUMMARY, Store, digest
from ...learning.work import Progress
from .labels import Label, labels_of
from .model import model_of
from .relabelling import Relabelling
from .results import Draft, Results

_MOST_STATES = 300


class Outdated(InputError):
    """An action is for labels that have changed since, as in another tab."""


class ImageState(NamedTuple):
    """An image as it stands. `revision` changes with its correction and its labels."""

    job: Job
    result: dict[str, Any]
    labels: list[Label]
    revision: str


@contextmanager
def open_session(
    folder: str | os.PathLike[str], model: CfgNode | None = None, add_keys: AddKeys = ()
) -> Iterator["Session"]:
    """Lock what `predict` wrote, and load its model. See `model_of` for the other arguments."""
    store = Store(Path(folder))
    if not next(store.image_records(), None):
        raise InputError(f"{folder} holds no labels. Give the `output` of `ev-detectron predict`.")
    with store.locked(), closing(Session(store, model, add_keys)) as session:
        yield session


class Session:
    """Made by `open_session`. Any thread may call it.

    Attributes:
        names: those of the images, in the order of the exports.
        options: those of the last export, whose `min_score` says which labels are shown.
        predictor, add_keys: the model that labels them, and what its config needs.
        results: the stored results, with their photos and their encodings.
        notes: what the user should know of the file of corrections.
        has_unexported: whether the final files lack some of the corrections.
    """

    def __init__(self, store: Store, model: CfgNode | None, add_keys: AddKeys) -> None:
        self.folder, self._store, self._lock = store.folder, store, threading.RLock()
        records, self._summary = store.images(), store.content(SUMMARY) or {}
        order = [*self._summary.get("images", []), *sorted(records)]
        self._records = records = {name: records[name] for name in order if name in records}
        self._corrections, self.options = CorrectionFile(self.folder), last_options(store)
        images = [ImageFile(Path(record.get("path", n)), n) for n, record in records.items()]
        self.names, self.notes = list(records), self._corrections.follow(images)
        self.add_keys = list(add_keys)
        self._use(*model_of(store, records, model, self.add_keys))
        # Report a bad line now, and not at its image.
        for name in (stale := self._stale(self.names)):
            self._job(name, self.correction(name))
        written = self._summary.get("corrections", corrections_digest({}))
        self.has_unexported = written != corrections_digest(records) or bool(stale)
        if store.content(SETUP) != asdict(self._setup):
            store.commit(SETUP, content=asdict(self._setup))

    def _use(self, predictor: EvidencePredictor, setup: Setup) -> None:
        self.predictor, self._setup = predictor, setup
        self._classes, self._task = predictor.model.classes, predictor.model.task
        self.new_classes = self._corrections.new_classes(self._classes)
        self.results = Results(self._store, self._records, predictor)
        self._earlier: OrderedDict[tuple[str, str], Draft] = OrderedDict()

    def close(self) -> None:
        """Stop encoding, and leave one line for each image in the file of corrections."""
        self.results.encodings.close()
        # The file is just as good with more lines, as on a full disk.
        with self._lock, suppress(OSError, InputError):
            self._corrections.compact(self.new_classes)

    @property
    def classes(self) -> ClassNames:
        """The model's, and then those that a person has added."""
        return self._classes.followed_by(self.new_classes)

    @property
    def min_score(self) -> float:
        """The score from which a detector's labels are shown, and accepted."""
        return CONFIDENT_SCORE if self.options.min_score is None else self.options.min_score

    def correction(self, name: str) -> Correction:
        """An image's, which is empty if it has none."""
        return self._corrections.get(name)

    def state(self, name: str) -> ImageState:
        """An image as it stands. A correction that its labels lack is applied first."""
        with self._lock:
            if name not in self._records:
                raise InputError(f"No image is named '{name}'.")
            job = self._job(name, self.correction(name))
            if self._stale([name]):
                self.results.commit(name, self.results.labelled(job))
                self.has_unexported = True
            result = self.results.stored(name)
            revision = digest([job.correction.to_dict(), result["annotations"]])[:16]
            return ImageState(
                job, result, labels_of(result, self.classes, self.min_score), revision
            )

    def correct(
        self, name: str, revision: str, change: Callable[[ImageState], Mapping[str, Any]]
    ) -> ImageState:
        """Give the fields of `Evidence` that `change` returns, and label the image again.

        An object gets its class and its mask once, and keeps them from then on. A class's name
        that is none of `classes` adds one.
        """
        with self._changing(name, revision) as before:
            if before.job.correction.accepted:
                raise InputError("This image is accepted. Reopen it to change it.")
            correction = before.job.correction.with_fields(**change(before))
            # Names that the image had already are aliases, if they are no class.
            known = {entry.get("class") for entry in before.job.in_force.objects}
            typed = [found for found in correction.class_names if found not in known]
            new_classes = self._corrections.new_classes(self._classes, typed)
            job = self.results.job(name, correction, new_classes)
            if "objects" in correction.given:
                pairs = zip(job.in_force.objects, self.results.placed(job), strict=True)
                correction = correction.with_fields(objects=[entry | got for entry, got in pairs])
                job = self.results.job(name, correction, new_classes)
            return self._save(name, self.results.labelled(job), new_classes)

    def accept(self, name: str, revision: str) -> ImageState:
        """Make the labels that are shown final."""
        with self._changing(name, revision) as before:
            names = dict(zip(self.classes.category_ids, self.classes.names, strict=True))
            labels = [
                {"class": names[found["category_id"]]}
                | {key: found[key] for key in ("bbox", "segmentation") if key in found}
                for found in before.result["annotations"]
                if found["score"] >= self.min_score or self._task == "sem_seg"
            ]
            return self._replace(
                name, replace(before.job.correction, labels=labels, task=self._task)
            )

    def reopen(self, name: str, revision: str) -> ImageState:
        """Let an accepted image change again. It gets the model's labels, with its corrections."""
        with self._changing(name, revision) as before:
            return self._replace(name, replace(before.job.correction, labels=None, task=""))

    def reset(self, name: str, revision: str) -> ImageState:
        """Take back all of an image's corrections."""
        with self._changing(name, revision):
            return self._replace(name, Correction())

    def restore(self, name: str, revision: str, earlier: str) -> ImageState:
        """Bring back exactly what an image was at a revision that this session has changed."""
        with self._changing(name, revision):
            if not (draft := self._earlier.get((name, earlier))):
                raise InputError("That step is too far back to be undone.")
            return self._save(name, draft, self.new_classes)

    def add_photo_folder(self, folder: str | os.PathLike[str]) -> None:
        """Say where photos have moved to. Raises `InputError` if none is there."""
        with self._lock:
            self.results.photos.add_folder(folder)

    def export(self, *, accepted_only: bool | None = None) -> Export:
        """Replace the final files, with the options of the last export."""
        with self._lock:
            options, failed = self.options, {}
            if accepted_only is not None:
                options = options._replace(accepted_only=accepted_only)
            for name in self._stale(self.names):
                try:
                    self.state(name)
                except InputError as error:
                    failed[name] = str(error)
            records = {name: dict(self._records[name]) for name in self.names}
            for name, record in records.items():
                if places := self.results.photos.places(name):
                    record["path"] = str(places[0])
            store, unused = self._store, self._summary.get("unused", {})
            try:
                export = write_summary(
                    store, store, self._setup, records, options, unused=unused, failed=failed
                )
            finally:
                # Drawing a picture again changes its record.
                self._records |= store.images()
            self.options, self.has_unexported = options, False
            export.failed |= failed
            return export

    def adopt(self, model: CfgNode, on_progress: Progress) -> None:
        """Label all images with another model, and export them. Corrections go on meanwhile.

        If that fails or `on_progress` raises, the folder stays as it was.
        """
        predictor, store = load_predictor(model, len(self.names)), self._store
        relabelling = Relabelling(
            store, self.results, self._corrections, predictor, self._lock, self.options.min_score
        )
        done = count()

        def advance() -> None:
            on_progress("Labelling again", next(done), len(self.names))

        advance()
        relabelling.label(self.names, advance)
        with self._lock:
            relabelling.label(relabelling.pending)
            held, setup, old_results = relabelling.held, relabelling.setup, self.results
            records, unused = held.images(self.names), self._summary.get("unused", {})
            records = {name: records[name] for name in self.names}
            options = self.options
            if not any(self.correction(name).accepted for name in self.names):
                options = options._replace(accepted_only=False)
            write_summary(store, held, setup, records, options, unused=unused, failed={})
            self._records |= store.images()
            self._use(predictor, setup)
            self.options, self.has_unexported = options, False
        old_results.encodings.close()

    def _stale(self, names: list[str]) -> list[str]:
        """The images whose labels are not those of their correction, as after a kill."""
        known = set(zip((classes := self.classes).names, classes.category_ids, strict=True))
        return [
            name
            for name in names
            if self._records[name].get("correction") != correction_digest(self.correction(name))
            or not known.issuperset(self._records[name].get("new_classes", {}).items())
        ]

    @contextmanager
    def _changing(self, name: str, revision: str) -> Iterator[ImageState]:
        with self._lock:
            if (state := self.state(name)).revision != revision:
                raise Outdated("This image has been changed elsewhere. It is shown as it is now.")
            self._earlier[name, revision] = self.results.as_it_is(state.job, state.result)
            self._earlier.move_to_end((name, revision))
            if len(self._earlier) > _MOST_STATES:
                self._earlier.popitem(last=False)
            yield state

    def _job(self, name: str, correction: Correction) -> Job:
        return self.results.job(name, correction, self.new_classes)

    def _replace(self, name: str, correction: Correction) -> ImageState:
        return self._save(
            name, self.results.labelled(self._job(name, correction)), self.new_classes
        )

    def _save(self, name: str, draft: Draft, new_classes: list[str]) -> ImageState:
        """After a kill between the two writes, `state` makes the labels again."""
        with self._corrections.saving(name, draft.correction, new_classes):
            self.results.commit(name, draft)
        self.new_classes, self.has_unexported = new_classes, True
        return self.state(name)

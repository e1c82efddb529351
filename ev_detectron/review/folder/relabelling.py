"""Labelling an open folder with another model. The results wait until all can replace the old."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace

from ...errors import InputError
from ...evidence import WordFilter
from ...inference import EvidencePredictor
from ...labelling.corrections.file import CorrectionFile
from ...labelling.image_files import ImageFile
from ...labelling.job import Job, correction_digest, naming
from ...labelling.labeller import PICTURES, Labeller
from ...labelling.photos import Photo, process_photos
from ...labelling.setups import Setup
from ...labelling.store import SETUP, Store
from ...runtime import Activations
from .results import Results


class Relabelling:
    """Gives each image of `results` a result of the predictor's, with its correction.

    Args:
        lock: is held while an image is written, as a person may correct the same one.

    Attributes:
        held: the view of the store that has the new results.
    """

    def __init__(
        self,
        store: Store,
        results: Results,
        corrections: CorrectionFile,
        predictor: EvidencePredictor,
        lock: AbstractContextManager,
        min_score: float | None,
    ) -> None:
        self._results, self._corrections, self._lock = results, corrections, lock
        self._predictor, self.setup = predictor, Setup.of(predictor)
        self.held = store.holding(self.setup.digest)
        files = (file for record in results.records.values() for file in record["files"])
        self._draws = any(file.startswith(f"{PICTURES}/") for file in files)
        names = [*results.records]
        self._labeller = Labeller(
            predictor, store, names, pictures=self._draws, picture_score=min_score
        )
        self._words, self._applied = WordFilter(predictor.model.classes), dict[str, str | None]()
        with lock:
            self.held.commit(SETUP, content=asdict(self.setup))

    @property
    def pending(self) -> list[str]:
        """The images that have no new result, or have been corrected since they got it."""
        return [
            name
            for name in self._results.records
            if self._applied.get(name, "") != correction_digest(self._corrections.get(name))
        ]

    def label(self, names: Sequence[str], on_image: Callable[[], object] = lambda: None) -> None:
        """Raises `InputError` if one fails, as a folder cannot hold the results of two models."""

        def label(photo: Photo, encoded: Activations) -> None:
            if not self._corrections.get(name := photo.file.name).accepted:
                self._predictor.conditioned.run_trunk(encoded)
                self._labeller.prepare(photo, encoded)
            with self._lock:
                job = self._job(photo.file)
                content = self._labeller.label(job, photo, encoded)
                self.held.commit(
                    name, self._labeller.files(name), content, **job.fields(photo.digest)
                )
                self._applied[name] = correction_digest(job.correction)
            on_image()

        def fail(name: str, message: str) -> None:
            raise InputError(message)

        files = [ImageFile(self._results.photos.find(name), name) for name in names]
        process_photos(self._predictor, files, label, fail, previews=self._draws)

    def _job(self, image: ImageFile) -> Job:
        """With the words that were skipped, which may name the new model's classes."""
        job, classes = self._results.recorded(image.name), self._predictor.model.classes
        with naming(image):
            evidence, skipped = self._words(job.unfiltered or job.evidence, ["Its evidence"])
        return replace(
            job,
            image=image,
            evidence=evidence,
            skipped=skipped or ([] if job.unfiltered else job.skipped),
            unfiltered=(job.unfiltered or job.evidence) if skipped else None,
            correction=self._corrections.get(image.name),
            new_classes=self._corrections.new_classes(classes),
        ).read_by(self._predictor.conditioned)

"""The stored result of each image of an open folder, and making it again with a correction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from ...inference import EvidencePredictor
from ...labelling.corrections.correction import Correction
from ...labelling.exports.pictures import UNDRAWN
from ...labelling.image_files import ImageFile
from ...labelling.job import Job
from ...labelling.labeller import PICTURES, Labeller
from ...labelling.migration.records import recorded_job, released_cards, with_words
from ...labelling.photos import Photo
from ...labelling.reopening.photos import PhotoFinder
from ...labelling.store import Record, Store
from .encodings import Encodings


class Draft(NamedTuple):
    """All that an image's commit takes.

    Attributes:
        fields, result: its record's first line and content.
        files: by name, the bytes of each file to replace, or None if it is in its scratch file.
    """

    correction: Correction
    fields: dict[str, Any]
    result: dict[str, Any]
    files: Mapping[str, bytes | None]


class Results:
    """The images of a locked store.

    Attributes:
        records: by name, in the order of the exports. It is kept up to date.
    """

    def __init__(
        self, store: Store, records: dict[str, Record], predictor: EvidencePredictor
    ) -> None:
        self._store, self.records, self._predictor = store, records, predictor
        self._are_maps = predictor.model.task == "sem_seg"
        self._labellers: dict[bool, Labeller] = {}
        self.photos = PhotoFinder(store, records)
        self.encodings = Encodings(predictor, self._read)

    def stored(self, name: str) -> dict[str, Any]:
        """An image's result, with its evidence in words."""
        return with_words(self._store.content(name), self._released_cards.get(name, {}))

    def recorded(self, name: str) -> Job:
        """An image with its recorded evidence, which no model has read yet."""
        return recorded_job(self._store, self.records[name], self._released_cards.get(name, {}))

    def job(self, name: str, correction: Correction, new_classes: Sequence[str]) -> Job:
        """The same with a correction. Raises `InputError` for a bad one."""
        job = replace(self.recorded(name), correction=correction, new_classes=new_classes)
        return job.read_by(self._predictor.conditioned)

    def placed(self, job: Job) -> list[dict[str, Any]]:
        """See `Labeller.placed`."""
        with self.encodings.of(job.image.name) as (photo, labeller, encoded):
            return labeller.placed(job, photo, encoded)

    def labelled(self, job: Job) -> Draft:
        """The image's result for this job."""
        with self.encodings.of(job.image.name) as (photo, labeller, encoded):
            result = labeller.label(job, photo, encoded)
        correction = replace(job.correction, photo={**photo.facts, "path": str(photo.file.path)})
        fields = replace(job, image=photo.file).fields(photo.digest)
        return Draft(correction, fields, result, dict.fromkeys(labeller.files(job.image.name)))

    def as_it_is(self, job: Job, result: dict[str, Any]) -> Draft:
        """What brings the image's present `result` back after later commits."""
        record = self.records[name := job.image.name]
        fields = {key: record[key] for key in record.keys() - {"name", "files"}}
        # A detector's picture is drawn again by the export.
        files = [f for f in record["files"] if self._are_maps and self._store.has(name, f)]
        contents = {file: (self._store.folder / file).read_bytes() for file in files}
        return Draft(job.correction, fields, result, contents)

    def commit(self, name: str, draft: Draft) -> None:
        """Replace the image's record and files."""
        for file, content in draft.files.items():
            if content is not None:
                self._store.scratch_file(name, file).write_bytes(content)
        kept = {
            f: digest for f, digest in self.records[name]["files"].items() if f not in draft.files
        }
        review = draft.result["review"]
        if "panel" in review and not self._are_maps:
            review = {**review, "picture": next(iter(kept)), "drawn": UNDRAWN}
        try:
            result = {**draft.result, "review": review}
            self._store.commit(name, draft.files, result, kept=kept, **draft.fields)
        finally:
            self.records |= self._store.images([name])

    def _read(self, name: str) -> tuple[Photo, Labeller]:
        has_picture = any(file.startswith(f"{PICTURES}/") for file in self.records[name]["files"])
        if has_picture not in self._labellers:
            self._labellers[has_picture] = Labeller(
                self._predictor,
                self._store,
                [*self.records],
                pictures=has_picture,
                draws_later=True,
            )
        file = ImageFile(self.photos.find(name), name)
        return Photo.read(self._predictor, file, preview=has_picture), self._labellers[has_picture]

    @cached_property
    def _released_cards(self) -> dict[str, dict[str, Any]]:
        return released_cards(self._store.folder, self.records.values())

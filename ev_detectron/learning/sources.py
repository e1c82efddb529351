"""Reading what `learn` is given: photos, evidence, folders of labels and COCO files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data import read_coco_labels
from ..data.files.coco import Record
from ..errors import InputError
from ..evaluation.metrics.coco_ground_truth import geometry
from ..evidence import ClassNames, Evidence, WordFilter
from ..labelling.collection import Collection
from ..labelling.corrections.correction import Correction
from ..labelling.corrections.file import CorrectionFile
from ..labelling.image_files import ImageFile, find_images
from ..labelling.job import naming
from ..labelling.migration.records import recorded_job, released_cards
from ..labelling.reopening.photos import MissingPhoto, PhotoFinder
from ..labelling.store import SETUP, Store
from .examples import Example, Label


@dataclass
class _Given:
    """One image as the inputs have it, with classes by name.

    Attributes:
        objects: each has a "class", a "bbox" in pixels, and perhaps "segmentation" and "iscrowd".
        complete: the classes of which it has every object.
        looked_for: those of the model that labelled it, which are all that "nothing else" covers.
    """

    image: ImageFile
    evidence: Evidence = field(default_factory=Evidence)
    correction: Correction = field(default_factory=Correction)
    objects: Sequence[dict[str, Any]] = ()
    complete: Sequence[str] = ()
    looked_for: Sequence[str] = ()
    size: tuple[int, int] | None = None


class Sources:
    """The images of some inputs, with their labels and corrections. See `learn` for the arguments.

    Attributes:
        label_folders: the inputs that `predict` wrote.
        added_classes: the classes that labels and corrections have objects of, in order.
        notes: what the user should know of how the inputs were read.
    """

    def __init__(
        self, inputs: Sequence[Path], labels: Sequence[Path], output: Path, crowds: str
    ) -> None:
        self._by_path: dict[Path, _Given] = {}
        self.added_classes: list[str] = []
        self.notes: list[str] = []
        self.label_folders = [path for path in inputs if is_label_folder(path)]
        self._photo_inputs = [path for path in inputs if path not in self.label_folders]
        for folder in self.label_folders:
            self._read_folder(folder)
        if self._photo_inputs:
            images, notes = find_images(self._photo_inputs, output)
            self.notes += notes
            for image in images:
                self._at(image)
        for path in labels:
            self._read_labels(path, crowds)
        if not self._by_path:
            raise InputError(" ".join(["There is no image to learn from.", *self.notes]))

    def _at(self, image: ImageFile) -> _Given:
        return self._by_path.setdefault(image.path.resolve(), _Given(image))

    def _read_folder(self, folder: Path) -> None:
        store, corrections = Store(folder), CorrectionFile(folder)
        records = store.images()
        photos, cards = PhotoFinder(store, records), released_cards(folder, records.values())
        corrections.follow([ImageFile(Path(r.get("path", n)), n) for n, r in records.items()])
        looked_for = (store.content(SETUP) or {}).get("class_names", [])
        used = [name for found in corrections.by_name.values() for name in found.class_names]
        added = [name for name in [*corrections.added_classes, *used] if name in used]
        self.added_classes += added
        missing = []
        for name, record in records.items():
            correction = corrections.get(name)
            try:
                # A correction is in the pixels of the very photo that was labelled.
                places = [] if correction else photos.places(name)
                given = self._at(ImageFile(next(iter(places), None) or photos.find(name), name))
            except MissingPhoto as error:
                missing.append(str(error))
                continue
            job = recorded_job(store, record, cards.get(name, {}))
            given.evidence = job.unfiltered or job.evidence
            given.correction, given.looked_for = correction, looked_for
            if correction.accepted:
                image = store.content(name)["image"]
                given.objects, given.complete = correction.labels or (), [*looked_for, *added]
                given.size = image["width"], image["height"]
        if missing:
            self.notes.append(
                f"{len(missing)} photo(s) of {folder} are left out. {missing[0]} If they have "
                f"moved: ev-detectron review {folder} --photos DIR"
            )

    def _read_labels(self, path: Path, crowds: str) -> None:
        if not path.is_file():
            raise InputError(f"The file of `labels` {path} does not exist.")
        names, records = self._with_images(path, crowds)
        used = {found["category_id"] for record in records for found in record["annotations"]}
        if not used:
            raise InputError(f"{path} has no objects.")
        self.added_classes += [names[index] for index in sorted(used)]
        # Tools export every image of a task, whether a person has got to it or not.
        empty = sum(not record["annotations"] for record in records)
        if is_unfinished := 2 * empty > len(records):
            self.notes.append(
                f"{empty} of the {len(records)} images of {path} have no object, so they count as "
                "not labelled yet."
            )
        for record in records:
            file = Path(os.path.abspath(record["file_name"]))
            given, size = self._at(ImageFile(file, file.name)), (record["width"], record["height"])
            if record["annotations"] or not is_unfinished:
                objects = [
                    {"class": names[found["category_id"]], **geometry(found, *size[::-1])}
                    for found in record["annotations"]
                ]
                others = [found for found in given.objects if found["class"] not in names]
                given.objects, given.size = [*others, *objects], size
                given.complete = [*given.complete, *names]

    def _with_images(self, path: Path, crowds: str) -> tuple[list[str], list[Record]]:
        """A COCO file, read with the first folder that holds its images."""
        folders = [given if given.is_dir() else given.parent for given in self._photo_inputs]
        folders += sorted({given.image.path.parent for given in self._by_path.values()})[:1]
        errors = []
        for folder in dict.fromkeys([*folders, path.parent]):
            try:
                return read_coco_labels(path, folder, crowds=crowds)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def examples(
        self,
        classes: ClassNames,
        evidence: Sequence[str],
        columns: Mapping[str, str],
        *,
        exhaustive: bool,
    ) -> list[Example]:
        """All the images in terms of `classes`, without their `claims` and digests."""
        given, words = list(self._by_path.values()), WordFilter(classes)
        images = [entry.image for entry in given]
        collection = Collection(images, evidence, columns, Evidence(), exhaustive=exhaustive)
        jobs = collection.jobs(classes, reads_any_caption=False)
        self.notes += collection.notes([] if self.label_folders else self._photo_inputs)
        examples = []
        for entry, job in zip(given, jobs, strict=True):
            with naming(entry.image):
                recorded, _ = words(entry.evidence, ["Its record"])
                known = job.evidence or _within(recorded, entry, classes)
                if entry.correction:
                    corrected, _ = entry.correction.applied_to(known, classes, ())
                    known, _ = words(_within(corrected, entry, classes), ["Its correction"])
            examples.append(_example(entry, known, classes))
        return examples


def is_label_folder(path: Path) -> bool:
    """Whether `predict` wrote it."""
    return path.is_dir() and next(Store(path).image_records(), None) is not None


def class_named(name: str, classes: ClassNames) -> int | None:
    """The class of that name or synonym. A kind of it, such as "puppy", is another class."""
    found = classes.named(name)
    return found.indices[0] if found and not found.narrower and len(found.indices) == 1 else None


def _within(evidence: Evidence, entry: _Given, classes: ClassNames) -> Evidence:
    """An exhaustive list of tags speaks only of the classes that there were then."""
    if not evidence.tags_exhaustive or not entry.looked_for:
        return evidence
    absent = [classes.names[index] for index in sorted(classes.resolve(evidence).absent)]
    absent = [name for name in absent if name in entry.looked_for]
    return replace(evidence, tags_exhaustive=False, absent_tags=[*evidence.absent_tags, *absent])


def _example(entry: _Given, evidence: Evidence, classes: ClassNames) -> Example:
    if not entry.complete and not entry.objects:
        return Example(entry.image, evidence)
    labels = []
    for found in entry.objects:
        if (index := class_named(found["class"], classes)) is not None:
            corners = np.reshape(found["bbox"], (2, 2)).cumsum(axis=0) / entry.size
            box, mask = corners.clip(0, 1).ravel().tolist(), found.get("segmentation")
            labels.append(Label(index, box, mask, bool(found.get("iscrowd"))))
    named = (class_named(name, classes) for name in entry.complete)
    complete = frozenset(index for index in named if index is not None)
    # The labels have what came of these.
    evidence = replace(evidence, objects=[], absent_objects=[])
    return Example(entry.image, evidence, labels, complete, size=entry.size)

"""Labelling a collection of images from Python."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..errors import InputError
from ..evidence import Evidence
from ..inference import EvidencePredictor
from ..loading import load_config
from ..loading.models import classes_before_loading
from ..runtime import Activations
from .base import PathLike, Project, as_list, load_predictor
from .collection import Collection
from .corrections.file import CorrectionFile
from .exports.exporter import NONE_ACCEPTED, Export, Exporter, ExportOptions, exported_annotations
from .exports.pictures import presenter_at, review_at
from .exports.summary import PAGES, write_summary
from .job import SET_EVIDENCE, Job, correction_digest
from .labeller import PICTURES, Labeller
from .migration.records import released_setup
from .photos import Photo
from .setups import Setup
from .store import SUMMARY, Record, Store

# These methods use only the classes that a caption names. An evidence head may use any word.
_METHODS_WITHOUT_HEADS = {"auto", "none", "prune", "posterior"}


class LabellingProject(Project):
    """Labels images with their evidence, and exports the labels. It prints nothing.

    Example:
        project = LabellingProject("photos", "labels", evidence="captions.csv")
        project.label()
        project.export(min_score=0.7, yolo=True)
    """

    _PICTURES = PICTURES

    def __init__(
        self,
        inputs: PathLike | Iterable[PathLike],
        output: PathLike,
        *,
        model: PathLike | CfgNode | EvidencePredictor = "detr-coco",
        evidence: PathLike | Iterable[PathLike] = (),
        columns: Mapping[str, str] | None = None,
        for_all: Evidence | Mapping[str, Any] | None = None,
        exhaustive: bool = False,
        pictures: bool = True,
        picture_score: float | None = None,
        drop_missing: bool = False,
    ) -> None:
        """Find the images, load the model, and read and check the evidence. Writes nothing.

        Args:
            inputs: image files, or folders of them.
            output: the folder for the results. It may hold those of earlier runs.
            model: a name or a folder as `load_config` takes it, a config, or a predictor.
            evidence: evidence files, folders with Hugging Face's metadata, "txt", "xmp", "json" or
                "embedded". A later one overrides an earlier one.
            columns: the files' column for "file_name", "captions", "tags" or "absent_tags".
            for_all: evidence that is added to every image's.
            exhaustive: an image that has tags holds no other class.
            pictures: draw each image before and after.
            picture_score: the `min_score` that you will export at, which spares a second drawing.
            drop_missing: let `export` delete the results of images that are not among `inputs`.
        """
        paths = [Path(path) for path in as_list(inputs)]
        super().__init__(paths, Store(Path(output)), pictures=pictures, drop_missing=drop_missing)
        self._picture_score = picture_score
        if isinstance(evidence, Evidence | Mapping):
            raise InputError(
                "`evidence` takes files. Give an Evidence to `set_evidence()` for one image, or as "
                "`for_all`."
            )
        sources = list(map(str, as_list(evidence)))
        self._collection = collection = Collection(
            self.images,
            sources,
            columns or {},
            Evidence.parse(for_all),
            exhaustive=exhaustive,
            namesakes=self._namesakes,
        )
        model = load_config(model=model) if isinstance(model, str | os.PathLike) else model
        if isinstance(model, CfgNode):
            # Refuse a wrong evidence file before the slow load.
            if sources and "EVIDENCE" in model and (classes := classes_before_loading(model)):
                collection.jobs(classes, reads_any_caption=_reads_any_caption(model))
            model = load_predictor(model, len(self._all_names))
        if not isinstance(model, EvidencePredictor):
            raise InputError("`model` must be a name, a config or an EvidencePredictor.")
        self.predictor = model
        jobs = collection.jobs(model.model.classes, reads_any_caption=_reads_any_caption(model.cfg))
        self._jobs = {job.image.name: job.read_by(model.conditioned) for job in jobs}
        self.notes += collection.notes(paths) + self._read_corrections()

    def set_evidence(self, image: str, evidence: Evidence | Mapping[str, Any] | None) -> None:
        """Replace all of one image's evidence, for the next `label`. An unknown tag is an error."""
        job, evidence = self._job(image), Evidence.parse(evidence)
        try:
            json.dumps(evidence.to_dict())
        except TypeError as error:
            raise InputError(f"{image}: 'extra' is stored as JSON. {error}.") from None
        replaced = replace(
            job, evidence=evidence, skipped=(), unfiltered=None, options=[SET_EVIDENCE]
        )
        self._jobs[image] = replaced.read_by(self.predictor.conditioned)

    def export(
        self,
        *,
        min_score: float | None = None,
        polygons: bool = False,
        yolo: bool = False,
        cvat: bool = False,
        label_studio: bool = False,
        accepted_only: bool = False,
    ) -> Export:
        """Replace `predictions.json`, `report.html` and the tools' folders together.

        It predicts nothing, and copies a photo only once. A tool's folder that is there already is
        always kept in step.

        Args:
            min_score: from 0 to 1. Weaker annotations are left out, of the report and the pictures
                too. Without it, those two, CVAT and Label Studio get the objects from 0.7 up.
            polygons: write masks as polygons, and not as RLE.
            yolo: add a YOLO data set, in `yolo/`.
            cvat: add the photos and labels for a CVAT task, in `cvat/`.
            label_studio: add those for a Label Studio project, in `label_studio/`.
            accepted_only: export just the images that a person has accepted. The report has all.
        """
        options = ExportOptions(min_score, polygons, yolo, accepted_only, cvat, label_studio)
        return self._on_main_locked(lambda: self._export(options))

    def check_export(
        self,
        *,
        min_score: float | None = None,
        polygons: bool = False,
        yolo: bool = False,
        cvat: bool = False,
        label_studio: bool = False,
        accepted_only: bool = False,
    ) -> None:
        """Raise now the `InputError` that `export` would raise after a long `label`."""
        options = ExportOptions(min_score, polygons, yolo, accepted_only, cvat, label_studio)
        options.check(self._setup)
        self._refresh()
        if accepted_only and not any(c.accepted for c in self._corrections.by_name.values()):
            raise InputError(NONE_ACCEPTED)

        def check_files() -> None:
            files = Exporter(self._store, self._setup, self._all_names, options).files
            self._store.check_free([*PAGES, *files], self._store.files(SUMMARY))

        self._on_main_locked(check_files)

    def export_image(
        self, image: str, *, min_score: float | None = None, polygons: bool = False
    ) -> dict[str, Any]:
        """One image's stored result. It reads only that record, and writes nothing.

        Returns:
            Its "image" entry and "annotations" as in `predictions.json`, in pixels of the upright
            photo and without ids, and the "review" that the report shows.
        """
        (options := ExportOptions(min_score, polygons)).check(self._setup)
        if not (result := self._results.content(image)) or "annotations" not in result:
            raise InputError(f"{self.output} holds no result for '{self._job(image).image.name}'.")
        setup = self._stored_setup(self._results) or self._setup
        setup = setup.with_classes_of(self._results.images([image]).values())
        result["review"] = review_at(presenter_at(setup, result, min_score), result)
        result["annotations"] = exported_annotations(result["annotations"], options)
        for annotation in result["annotations"]:
            del annotation["image_id"]
        return result

    def _export(self, options: ExportOptions) -> Export:
        self._refresh()
        records, dropped = self._final_records()
        if not records:
            return Export([])
        setup = self._stored_setup(self._results)
        if not setup or not setup.task:
            raise InputError(
                f"{self.output} does not name its classes. Give the model, method and settings "
                "that made it."
            )
        lists: dict[str, Any] = {"unused": self._collection.unused, "failed": self._failed}
        export = write_summary(
            self._store, self._results, setup, records, options, drops=dropped, **lists
        )
        self._results = self._store
        corrections = self._corrections
        if waiting := [
            name
            for name, record in records.items()
            if record.get("correction") != correction_digest(corrections.get(name))
        ]:
            export.notes.append(
                f"The results of {len(waiting)} image(s) are not in step with {corrections.path}, "
                f"such as {waiting[0]}. Label them, or open the folder with `ev-detectron review`."
            )
        if setup.digest != self._setup.digest:
            export.notes.append(f"These are the results of {setup}.")
        return export

    def _read_corrections(self) -> list[str]:
        """Give each job the correction that the file has now. Returns notes for the user."""
        corrections, conditioned = CorrectionFile(self.output), self.predictor.conditioned
        notes = corrections.follow(self.images, self._all_names)
        new_classes = corrections.new_classes(conditioned.model.classes)
        for name, job in self._jobs.items():
            if (correction := corrections.get(name)) or job.correction:
                job = replace(job, correction=correction, new_classes=new_classes)
                self._jobs[name] = job.read_by(conditioned)
        self._corrections = corrections
        return notes

    def _refresh(self, *, may_write: bool = False) -> None:
        if self._corrections.has_changed:
            self._read_corrections()
        if may_write:
            new_classes = self._corrections.new_classes(self.predictor.model.classes)
            self._corrections.compact(new_classes, only_if_moved=True)

    @cached_property
    def _labeller(self) -> Labeller:
        options: dict[str, Any] = {"pictures": self._pictures, "picture_score": self._picture_score}
        return Labeller(self.predictor, self._store, self._all_names, **options)

    def _predict(self, job: Job, photo: Photo, encoded: Activations) -> dict[str, Any]:
        return self._labeller.label(job, photo, encoded)

    def _files(self, name: str) -> list[str]:
        return self._labeller.files(name)

    def _released_setup(self, record: Record) -> Setup:
        return released_setup(record.get("setup", ""), self.predictor, self._setup, self._store)


def _reads_any_caption(cfg: CfgNode) -> bool:
    return not {name.strip() for name in cfg.EVIDENCE.METHOD.split("+")} <= _METHODS_WITHOUT_HEADS

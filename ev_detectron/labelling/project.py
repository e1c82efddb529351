"""Labelling a collection of images from Python."""

import json
from collections.abc import Iterable, Iterator, Mapping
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
from .base import PathLike, Project, as_list
from .collection import SET_EVIDENCE, Collection, Job
from .exports.exporter import PAGES, Export, Exporter, ExportOptions, exported_annotations
from .exports.pictures import presenter_at, redraw, review_at, shows_other_labels
from .labeller import PICTURES, Labeller
from .migration.records import cards_of, released_setup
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
        model: str | CfgNode | EvidencePredictor = "detr-coco",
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
            model: the name of a ready or model-zoo model, a config, or a predictor.
            evidence: evidence files, folders with Hugging Face's metadata, "txt" or "embedded".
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
        model = load_config(model=model) if isinstance(model, str) else model
        if isinstance(model, CfgNode):
            # Refuse a wrong evidence file before the slow load.
            if sources and "EVIDENCE" in model and (classes := classes_before_loading(model)):
                collection.jobs(classes, reads_any_caption=_reads_any_caption(model))
            model = self._load_predictor(model)
        if not isinstance(model, EvidencePredictor):
            raise InputError("`model` must be a name, a config or an EvidencePredictor.")
        self.predictor = model
        jobs = collection.jobs(model.model.classes, reads_any_caption=_reads_any_caption(model.cfg))
        self._jobs = {job.image.name: job.read_by(model.conditioned) for job in jobs}
        self.notes += collection.notes(paths)

    def set_evidence(self, image: str, evidence: Evidence | Mapping[str, Any] | None) -> None:
        """Replace all of one image's evidence, for the next `label`. An unknown tag is an error."""
        job, evidence = self._job(image), Evidence.parse(evidence)
        try:
            json.dumps(evidence.to_dict())
        except TypeError as error:
            raise InputError(f"{image}: 'extra' is stored as JSON. {error}.") from None
        replaced = Job(job.image, evidence, options=[SET_EVIDENCE])
        self._jobs[image] = replaced.read_by(self.predictor.conditioned)

    def export(
        self, *, min_score: float | None = None, polygons: bool = False, yolo: bool = False
    ) -> Export:
        """Replace `predictions.json`, `report.html` and `yolo/` together, from the stored results.

        It predicts nothing. In `yolo/`, only the files of images that have changed are written.

        Args:
            min_score: from 0 to 1. Weaker annotations are left out, of the report and the pictures
                too. Without it, those two show the objects from 0.7 up.
            polygons: write masks as polygons, and not as RLE.
            yolo: add a YOLO data set. One that is there already is always kept in step.
        """
        return self._on_main_locked(lambda: self._export(ExportOptions(min_score, polygons, yolo)))

    def check_export(
        self, *, min_score: float | None = None, polygons: bool = False, yolo: bool = False
    ) -> None:
        """Raise now the `InputError` that `export` would raise after a long `label`."""
        (options := ExportOptions(min_score, polygons, yolo)).check(self._setup)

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
        result["review"] = review_at(presenter_at(setup, result, min_score), result)
        result["annotations"] = exported_annotations(result["annotations"], options)
        for annotation in result["annotations"]:
            del annotation["image_id"]
        return result

    def _export(self, options: ExportOptions) -> Export:
        records, dropped = self._final_records()
        if not records:
            return Export([])
        setup = self._stored_setup(self._results)
        if not setup or not setup.task:
            raise InputError(
                f"{self.output} does not name its classes. Give the model, method and settings "
                "that made it."
            )
        exporter = Exporter(self._store, setup, list(records), options)
        export = exporter.draft(records, map(self._results.content, records))
        outdated: dict[str, str] = {}
        for file, render in PAGES.items():
            reviews = self._reviews(records, setup, options.min_score, outdated)
            failed = export.failed | self._failed
            page = render(reviews, self._collection, failed, setup.method, options.min_score)
            self._store.scratch_file(SUMMARY, file).write_bytes(page)
        files = [*PAGES, *exporter.drafted]
        self._commit_summary(files, exporter.summary, kept=exporter.kept, drops=dropped)
        if outdated:
            name, reason = next(iter(outdated.items()))
            export.notes.append(
                f"The report leaves out {len(outdated)} picture(s) that could not be drawn again "
                f"at this `min_score`, such as that of {name}. {reason}"
            )
        if setup.digest != self._setup.digest:
            export.notes.append(f"These are the results of {setup}.")
        return export

    def _reviews(
        self,
        records: Mapping[str, Record],
        setup: Setup,
        min_score: float | None,
        outdated: dict[str, str],
    ) -> Iterator[dict[str, Any]]:
        """Each image's result, with a complete "review" and a picture at `min_score`, or none.

        Args:
            outdated: gets the name of each picture that cannot be drawn again, and the reason.
        """
        # Release 0.1.0 kept the evidence's words only in the report.
        released = any(record["format_version"] == 1 for record in records.values())
        cards = cards_of(self.output) if released else {}
        for name in records:
            review = (result := self._results.content(name))["review"]
            for key in ("evidence", "skipped"):
                review.setdefault(key, cards.get(name, {}).get(key, []))
            if "picture" in review and not self._results.has(name, review["picture"]):
                del review["picture"], review["panel"]
            presenter = presenter_at(setup, result, min_score)
            if shows_other_labels(presenter, result):
                try:
                    redraw(presenter, result, records[name], self._results)
                except InputError as error:
                    outdated[name] = str(error)
                    del review["picture"], review["panel"]
            yield {**result, "review": review_at(presenter, result)}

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

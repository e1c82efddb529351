"""The files for the next tool: a COCO data set, and a YOLO one."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pycocotools.mask as mask_util

from ...errors import InputError
from ..failures import failure_of
from ..setups import Setup
from ..store import SUMMARY, Record, Store
from .yolo import YOLO_CONFIG, Annotation, YoloExport, with_polygons

PREDICTIONS_VERSION = 1
PREDICTIONS = "predictions.json"
NONE_ACCEPTED = "`accepted_only` finds no accepted image. `ev-detectron review` accepts them."


@dataclass
class Export:
    """What an export wrote.

    Attributes:
        images: the names of the images that it lists, in order.
        conditioning: how many of them have each "conditioning" status.
        failed: by name, why an image lacks its polygons or is left out of `yolo/`.
        notes: what else the user should know.
    """

    images: list[str]
    conditioning: Counter[str] = field(default_factory=Counter)
    failed: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class ExportOptions(NamedTuple):
    """The arguments of `LabellingProject.export`."""

    min_score: float | None = None
    polygons: bool = False
    yolo: bool = False
    accepted_only: bool = False

    def check(self, setup: Setup) -> None:
        """Raise `InputError` unless they suit the results of `setup`."""
        if not 0 <= (self.min_score or 0) <= 1:
            raise InputError(f"`min_score` must be from 0 to 1, not {self.min_score}.")
        if not setup.has_labels and self != ExportOptions():
            raise InputError(
                "`min_score`, `polygons`, `yolo` and `accepted_only` need a model that predicts "
                "objects or a label map."
            )


class Exporter:
    """Drafts the exports of the images `names`. A `yolo/` that is there is always one of them.

    Attributes:
        drafted, kept, summary: the files, kept files and content for the summary's commit.
    """

    def __init__(
        self, store: Store, setup: Setup, names: Sequence[str], options: ExportOptions
    ) -> None:
        options.check(setup)
        self._store, self._setup, self._options = store, setup, options
        self._export = Export([])
        self.drafted = [PREDICTIONS]
        self.kept: dict[str, str] = {}
        self.summary: dict[str, Any] = {"images": list(names), "options": options._asdict()}
        self._yolo, self._yolo_min_score = None, options.min_score
        self._yolo_accepted_only = options.accepted_only
        earlier = (store.content(SUMMARY) or {}).get("yolo", {})
        has_yolo = YOLO_CONFIG in store.files(SUMMARY) and (store.folder / "yolo").is_dir()
        if options.yolo or (has_yolo and setup.has_labels):
            self._yolo = YoloExport(store, setup, names, earlier.get("images", {}))
            if not options.yolo and options.min_score is None:
                self._yolo_min_score = earlier["min_score"] if earlier else _released_score(store)
            if not options.yolo:
                self._yolo_accepted_only |= earlier.get("accepted_only", False)

    @property
    def files(self) -> list[str]:
        """The files that `draft` may write anew."""
        return [PREDICTIONS, *(self._yolo.files if self._yolo else [])]

    def draft(self, records: Mapping[str, Record], results: Iterable[dict[str, Any]]) -> Export:
        """Stream the images' results into scratch files."""
        images: list[dict[str, Any]] = []
        count, setup = 0, self._setup
        info = {"generator": "ev_detectron", "format_version": PREDICTIONS_VERSION}
        info |= {"method": setup.method, "min_score": self._options.min_score}
        with self._store.scratch_file(SUMMARY, PREDICTIONS).open("w") as file:
            file.write(f'{{"info": {json.dumps(info)},\n"annotations": [')
            for record, result in zip(records.values(), results, strict=True):
                if self._options.accepted_only and not result["image"].get("accepted"):
                    continue
                images.append({"id": len(images) + 1, **result["image"]})
                self._export.images.append(record["name"])
                for annotation in self._add_image(record, result):
                    count += 1
                    annotation = {"id": count, **annotation, "image_id": len(images)}
                    file.write(("\n" if count == 1 else ",\n") + json.dumps(annotation))
            pairs = zip(setup.category_ids, setup.class_names, strict=True)
            categories = json.dumps([{"id": number, "name": name} for number, name in pairs])
            # Given categories, pycocotools wants one in every annotation.
            listed = "" if setup.task == "caption" else f'"categories": {categories},\n'
            file.write(f'],\n{listed}"images": {json.dumps(images)}}}\n')
        self._export.conditioning.update(image["conditioning"] for image in images)
        if self._yolo:
            self._export.notes += self._yolo.finish()
            self.drafted, self.kept = [PREDICTIONS, *self._yolo.drafted], self._yolo.kept
            self.summary["yolo"] = {"min_score": self._yolo_min_score, "images": self._yolo.images}
            self.summary["yolo"]["accepted_only"] = self._yolo_accepted_only
        if self._options.accepted_only and not images:
            raise InputError(NONE_ACCEPTED)
        return self._export

    def _add_image(self, record: Record, result: dict[str, Any]) -> list[Annotation]:
        """One image's COCO annotations. Adds it to the YOLO data set too."""
        options, stored = self._options, result["annotations"]
        annotations = exported_annotations(stored, ExportOptions(options.min_score))
        try:
            if options.polygons:
                annotations = with_polygons(annotations)
            if self._yolo_accepted_only and not result["image"].get("accepted"):
                return annotations
            if self._yolo and self._yolo_min_score == options.min_score:
                self._yolo.add(record, result, annotations)
            elif self._yolo:
                for_yolo = exported_annotations(stored, ExportOptions(self._yolo_min_score))
                self._yolo.add(record, result, for_yolo)
        except Exception as error:
            reason = failure_of(record["name"], error)
            outcome = "It is left out of yolo/." if self._yolo else "Its masks stay RLE."
            self._export.failed[record["name"]] = f"{reason} {outcome}"
        return annotations


def exported_annotations(stored: list[Annotation], options: ExportOptions) -> list[Annotation]:
    """An image's stored annotations as `predictions.json` has them, but for their ids."""
    min_score = options.min_score or 0
    annotations = [_with_area(found) for found in stored if found.get("score", 1) >= min_score]
    return with_polygons(annotations) if options.polygons else annotations


def _with_area(annotation: Annotation) -> Annotation:
    if not (box := annotation.get("bbox")):
        return annotation
    mask = annotation.get("segmentation")
    area = float(mask_util.area(mask)) if mask else box[2] * box[3]
    return {**annotation, "area": area, "iscrowd": 0}


def last_options(store: Store) -> ExportOptions:
    """Those of the folder's last export."""
    if options := (store.content(SUMMARY) or {}).get("options"):
        return ExportOptions(**options)
    if (min_score := _released_score(store)) is None and not (store.folder / PREDICTIONS).is_file():
        return ExportOptions()
    with (store.folder / PREDICTIONS).open("rb") as file:
        return ExportOptions(min_score, polygons=b'"segmentation": [' in file.read(100_000))


def _released_score(store: Store) -> float | None:
    """The minimum score of the last export. Release 0.1.0 kept it only in `predictions.json`."""
    if not (path := store.folder / PREDICTIONS).is_file():
        return None
    store.check_free([PREDICTIONS], store.files(SUMMARY))
    with path.open("rb") as file:
        return json.loads(file.readline().rstrip(b",\r\n") + b"}")["info"]["min_score"]

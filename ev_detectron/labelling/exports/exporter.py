"""The files for the next tool: a COCO data set, and folders for YOLO, CVAT and Label Studio."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pycocotools.mask as mask_util

from ...conditioning.regions import CONFIDENT_SCORE
from ...errors import InputError
from ...outputs.polygons import with_polygons
from ..failures import failure_of
from ..setups import Setup
from ..store import SUMMARY, Record, Store
from .cvat import CvatExport
from .data_set import Annotation, DataSet, Selection
from .label_studio import LabelStudioExport
from .pictures import presenter_at
from .yolo import YoloExport

PREDICTIONS_VERSION = 1
PREDICTIONS = "predictions.json"
NONE_ACCEPTED = "`accepted_only` finds no accepted image. `ev-detectron review` accepts them."
_DATA_SETS = (YoloExport, CvatExport, LabelStudioExport)


@dataclass
class Export:
    """What an export wrote.

    Attributes:
        images: the names of the images that it lists, in order.
        conditioning: how many of them have each "conditioning" status.
        failed: by name, why an image lacks its polygons or is left out of a tool's folder.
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
    cvat: bool = False
    label_studio: bool = False

    def check(self, setup: Setup) -> None:
        """Raise `InputError` unless they suit the results of `setup`."""
        if not 0 <= (self.min_score or 0) <= 1:
            raise InputError(f"`min_score` must be from 0 to 1, not {self.min_score}.")
        given = [key for key, value in self._asdict().items() if value != self._field_defaults[key]]
        if given and not setup.has_labels:
            raise InputError(
                f"Options such as `{given[0]}` need a model that predicts objects or a label map."
            )


class Exporter:
    """Drafts the exports of the images `names`. A tool's folder that is there is always one.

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
        self._data_sets = [
            _data_set(kind, store, setup, names, options)
            for kind in _DATA_SETS
            if getattr(options, kind.NAME) or (setup.has_labels and kind.is_in(store))
        ]
        # The folders that lack weak detections though no cut was asked for.
        self._cut_by_default: set[str] = set()

    @property
    def files(self) -> list[str]:
        """The files that `draft` may write anew."""
        return [PREDICTIONS, *(file for data_set in self._data_sets for file in data_set.files)]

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
        for data_set in self._data_sets:
            self._export.notes += data_set.finish()
            self.drafted += sorted(data_set.drafted)
            self.kept |= data_set.kept
            self.summary[data_set.NAME] = {
                **data_set.selection._asdict(),
                "images": data_set.images,
            }
        if self._cut_by_default:
            self._export.notes.append(
                f"Objects under a score of {CONFIDENT_SCORE} are left out of "
                f"{_folders(self._cut_by_default)}, as in the report. `min_score` sets another cut."
            )
        if self._options.accepted_only and not images:
            raise InputError(NONE_ACCEPTED)
        return self._export

    def _add_image(self, record: Record, result: dict[str, Any]) -> list[Annotation]:
        """One image's COCO annotations. Adds it to the tools' folders too."""
        name, accepted = record["name"], result["image"].get("accepted")
        annotations = exported_annotations(
            result["annotations"], ExportOptions(self._options.min_score)
        )
        wanted = [s for s in self._data_sets if accepted or not s.selection.accepted_only]
        reason, left_out = "", []
        try:
            annotations = with_polygons(annotations) if self._options.polygons else annotations
        except Exception as error:
            reason, left_out, wanted = failure_of(name, error), [s.NAME for s in wanted], []
        for data_set in wanted:
            try:
                data_set.add(record, result, self._selected(data_set, result, annotations))
            except Exception as error:
                reason, left_out = failure_of(name, error), [*left_out, data_set.NAME]
        if reason:
            outcome = (
                f"It is left out of {_folders(left_out)}." if left_out else "Its masks stay RLE."
            )
            self._export.failed[name] = f"{reason} {outcome}"
        return annotations

    def _selected(
        self, data_set: DataSet, result: dict[str, Any], annotations: list[Annotation]
    ) -> list[Annotation]:
        """Those of an image's COCO annotations that go into a tool's folder."""
        min_score = given = data_set.selection.min_score
        if data_set.IS_FOR_EDITING:
            min_score = presenter_at(self._setup, result, given).min_score
        selected = [found for found in annotations if found["score"] >= (min_score or 0)]
        if given is None and len(selected) < len(annotations):
            self._cut_by_default.add(data_set.NAME)
        # An empty mask is nothing to edit, and CVAT refuses the whole file for one.
        selected = [found for found in selected if found["area"]]
        return with_polygons(selected) if data_set.selection.polygons else selected


def _data_set(
    kind: type[DataSet], store: Store, setup: Setup, names: Sequence[str], options: ExportOptions
) -> DataSet:
    """Unless it is asked for by name, it keeps its earlier options where none replaces them."""
    earlier = (store.content(SUMMARY) or {}).get(kind.NAME, {})
    min_score, polygons, accepted_only = options.min_score, options.polygons, options.accepted_only
    if not getattr(options, kind.NAME):
        if min_score is None:
            min_score = earlier["min_score"] if earlier else _released_score(store)
        # YOLO makes its own polygons, and only for the labels that have changed.
        polygons = polygons or (kind.IS_FOR_EDITING and earlier.get("polygons", False))
        accepted_only |= earlier.get("accepted_only", False)
    selection = Selection(min_score, polygons, accepted_only)
    return kind(store, setup, names, selection, earlier.get("images", {}))


def _folders(names: Iterable[str]) -> str:
    return " and ".join(f"{name}/" for name in sorted(names))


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
    """Those of the folder's last export, less the tools' folders that the user has removed."""
    if options := (store.content(SUMMARY) or {}).get("options"):
        removed = {kind.NAME: False for kind in _DATA_SETS if not kind.is_in(store)}
        return ExportOptions(**options | removed)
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

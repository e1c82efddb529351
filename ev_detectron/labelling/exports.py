"""The files for the next tool: a COCO data set, and a YOLO one."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pycocotools.mask as mask_util

from ..errors import require
from ..outputs.polygons import outlines
from .failures import failure_of
from .setups import Setup
from .store import SUMMARY, Record, Store
from .yolo import YOLO_CONFIG, YoloExport

PREDICTIONS_VERSION = 1
PREDICTIONS = "predictions.json"

Annotation = dict[str, Any]


class ExportOptions(NamedTuple):
    min_score: float | None = None
    polygons: bool = False
    yolo: bool = False

    def check(self, setup: Setup) -> None:
        demand = "need a model that predicts objects or a label map"
        met = setup.has_labels or self == ExportOptions()
        require("--min-score, --polygons and --yolo ", {demand: met})


class Exports:
    """Drafts the exports of the images `names`. A `yolo/` that is there is always one of them.

    Attributes:
        failed: by name, why an image lacks its outlines or is left out of `yolo/`.
        notes: what else the user should know.
    """

    def __init__(
        self, store: Store, setup: Setup, names: Sequence[str], options: ExportOptions
    ) -> None:
        options.check(setup)
        self._store, self._setup, self._options, self._names = store, setup, options, names
        self.failed: dict[str, str] = {}
        self.notes: list[str] = []
        self._yolo, self._yolo_min_score = None, options.min_score
        self._earlier = (store.content(SUMMARY) or {}).get("yolo", {})
        there = YOLO_CONFIG in store.files(SUMMARY) and (store.folder / "yolo").is_dir()
        if options.yolo or (there and setup.has_labels):
            self._yolo = YoloExport(store, setup, names, self._earlier.get("images", {}))
            if not options.yolo and options.min_score is None:
                self._yolo_min_score = self._earlier_min_score()

    def _earlier_min_score(self) -> float | None:
        if self._earlier or not (path := self._store.folder / PREDICTIONS).is_file():
            return self._earlier.get("min_score")
        # Release 0.1.0 noted it only there.
        self._store.check_free([PREDICTIONS], self._store.files(SUMMARY))
        with path.open("rb") as file:
            return json.loads(file.readline().rstrip(b",\r\n") + b"}")["info"]["min_score"]

    @property
    def files(self) -> list[str]:
        """Those that `write` may write anew."""
        return [PREDICTIONS, *(self._yolo.files if self._yolo else [])]

    def write(self, records: Mapping[str, Record], results: Iterable[dict[str, Any]]) -> None:
        """Stream the images' results into scratch files."""
        images: list[dict[str, Any]] = []
        count, setup = 0, self._setup
        info = {"generator": "ev_detectron", "format_version": PREDICTIONS_VERSION}
        info |= {"method": setup.method, "min_score": self._options.min_score}
        with self._store.scratch_file(SUMMARY, PREDICTIONS).open("w") as file:
            file.write(f'{{"info": {json.dumps(info)},\n"annotations": [')
            for record, content in zip(records.values(), results, strict=True):
                images.append({"id": len(images) + 1, **content["image"]})
                for annotation in self._export(record, content):
                    count += 1
                    annotation = {"id": count, **annotation, "image_id": len(images)}
                    file.write(("\n" if count == 1 else ",\n") + json.dumps(annotation))
            pairs = zip(setup.category_ids, setup.class_names, strict=True)
            categories = json.dumps([{"id": number, "name": name} for number, name in pairs])
            # Given categories, pycocotools wants one in every annotation.
            listed = "" if setup.task == "caption" else f'"categories": {categories},\n'
            file.write(f'],\n{listed}"images": {json.dumps(images)}}}\n')
        if self._yolo:
            self.notes += self._yolo.finish()

    def commit(self, further_files: Sequence[str], drops: Iterable[str]) -> None:
        """Replace the summary with what `write` has drafted, and with `further_files`."""
        files, kept = [*further_files, PREDICTIONS], {}
        content: dict[str, Any] = {"images": list(self._names)}
        if self._yolo:
            files, kept = [*files, *self._yolo.written], self._yolo.kept
            content["yolo"] = {"min_score": self._yolo_min_score, "images": self._yolo.images}
        self._store.commit(SUMMARY, files, content, kept=kept, drops=drops)

    def _export(self, record: Record, content: dict[str, Any]) -> list[Annotation]:
        """One image's COCO annotations. Adds it to the YOLO data set too."""
        options, everything = self._options, content["annotations"]
        annotations = [_with_area(found) for found in _scoring(everything, options.min_score)]
        try:
            outlined = _outlined(annotations) if options.polygons else []
            if options.polygons:
                annotations = [
                    {**found, "segmentation": [ring.ravel().tolist() for ring in rings]}
                    if rings
                    else found
                    # An empty mask has no polygon.
                    for found, rings in outlined
                    if rings or "segmentation" not in found
                ]
            if self._yolo:
                if not options.polygons or self._yolo_min_score != options.min_score:
                    outlined = _outlined(_scoring(everything, self._yolo_min_score))
                self._yolo.add(record, content["image"], outlined)
        except Exception as error:
            reason = failure_of(record["name"], error)
            outcome = "It is left out of yolo/." if self._yolo else "Its masks stay RLE."
            self.failed[record["name"]] = f"{reason} {outcome}"
        return annotations


def _scoring(annotations: list[Annotation], least: float | None) -> list[Annotation]:
    return [found for found in annotations if found.get("score", 1) >= (least or 0)]


def _with_area(annotation: Annotation) -> Annotation:
    if not (box := annotation.get("bbox")):
        return annotation
    mask = annotation.get("segmentation")
    area = float(mask_util.area(mask)) if mask else box[2] * box[3]
    return {**annotation, "area": area, "iscrowd": 0}


def _outlined(annotations: list[Annotation]) -> list[tuple[Annotation, list[np.ndarray]]]:
    return [
        (found, outlines(found["segmentation"]) if "segmentation" in found else [])
        for found in annotations
    ]

"""The files for the next tool: a COCO data set, and a YOLO one."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pycocotools.mask as mask_util
import yaml

from ..engine import EvidencePredictor
from ..errors import require
from .collection import Job
from .polygons import joined, outlines
from .store import SUMMARY, Store, within_limit

PREDICTIONS_VERSION = 1
PREDICTIONS, _YOLO_CONFIG = "predictions.json", "yolo/data.yaml"

Annotation = dict[str, Any]


class ExportOptions(NamedTuple):
    min_score: float | None = None
    polygons: bool = False
    yolo: bool = False


class Exports:
    def __init__(
        self,
        predictor: EvidencePredictor,
        jobs: Sequence[Job],
        store: Store,
        options: ExportOptions,
    ) -> None:
        self._model, self._store, self._options = predictor.model, store, options
        self._method = predictor.conditioned.method
        labels = self._model.task != "caption" and self._model.has_classes
        demand = "need a model that predicts objects or a label map"
        require(
            "--min-score, --polygons and --yolo ", {demand: labels or options == ExportOptions()}
        )
        self._yolo = dict(_yolo_files([job.image.name for job in jobs])) if options.yolo else {}

    @property
    def files(self) -> list[str]:
        """All that `write` may write."""
        yolo = [file for pair in self._yolo.values() for file in pair]
        return [PREDICTIONS, *yolo, *[_YOLO_CONFIG] * bool(yolo)]

    def write(self, results: Iterable[tuple[Job, dict[str, Any]]]) -> list[str]:
        """Stream the results into scratch files. Returns those files' names."""
        images: list[dict[str, Any]] = []
        written, count, classes = [PREDICTIONS], 0, self._model.classes
        info = {"generator": "ev_detectron", "format_version": PREDICTIONS_VERSION}
        info |= {"method": self._method, "min_score": self._options.min_score}
        with self._store.scratch_file(SUMMARY, PREDICTIONS).open("w") as file:
            file.write(f'{{"info": {json.dumps(info)},\n"annotations": [')
            for job, content in results:
                images.append({"id": len(images) + 1, **content["image"]})
                annotations = list(self._kept(content["annotations"]))
                if self._yolo:
                    written += self._write_yolo(job, images[-1], annotations)
                for annotation, polygons in annotations:
                    count += 1
                    annotation = {"id": count, **annotation, "image_id": len(images)}
                    if self._options.polygons and polygons:
                        annotation["segmentation"] = [one.ravel().tolist() for one in polygons]
                    file.write(("\n" if count == 1 else ",\n") + json.dumps(annotation))
            pairs = zip(classes.category_ids, classes.names, strict=True)
            categories = json.dumps([{"id": number, "name": name} for number, name in pairs])
            # Given categories, pycocotools wants one in every annotation.
            listed = "" if self._model.task == "caption" else f'"categories": {categories},\n'
            file.write(f'],\n{listed}"images": {json.dumps(images)}}}\n')
        if self._yolo:
            config = {"train": "images", "val": "images", "names": dict(enumerate(classes.names))}
            self._store.scratch_file(SUMMARY, _YOLO_CONFIG).write_text(yaml.safe_dump(config))
            written.append(_YOLO_CONFIG)
        return written

    def _kept(self, annotations: list[Annotation]) -> Iterator[tuple[Annotation, list[np.ndarray]]]:
        """Each with its outlines, if those are needed."""
        least, outlined = self._options.min_score or 0, self._options.polygons or self._options.yolo
        for one in (one for one in annotations if one.get("score", 1) >= least):
            mask = one.get("segmentation")
            if box := one.get("bbox"):
                area = float(mask_util.area(mask)) if mask else box[2] * box[3]
                one = {**one, "area": area, "iscrowd": 0}
            polygons = outlines(mask) if mask and outlined else []
            # An empty mask has no polygon.
            if polygons or not (mask and self._options.polygons):
                yield one, polygons

    def _write_yolo(
        self,
        job: Job,
        image: dict[str, Any],
        annotations: list[tuple[Annotation, list[np.ndarray]]],
    ) -> tuple[str, str]:
        link, labels = self._yolo[job.image.name]
        self._store.scratch_file(SUMMARY, link).symlink_to(os.path.abspath(job.image.path))
        size, ids, lines = (
            np.array([image["width"], image["height"]]),
            self._model.classes.category_ids,
            [],
        )
        for one, polygons in annotations:
            if polygons:
                points = joined(polygons)
            elif "segmentation" in one:
                continue
            else:
                corner, sides = np.reshape(one["bbox"], (2, 2))
                points = np.stack([corner + sides / 2, sides])
            numbers = " ".join(f"{value:.6f}" for value in (points / size).clip(0, 1).ravel())
            lines.append(f"{ids.index(one['category_id'])} {numbers}\n")
        self._store.scratch_file(SUMMARY, labels).write_text("".join(lines))
        return link, labels


def _yolo_files(names: Sequence[str]) -> Iterator[tuple[str, tuple[str, str]]]:
    """By name, the image's link and its labels. Readers want flat folders and distinct stems."""
    taken: set[str] = set()
    for name in names:
        path = PurePosixPath(name)
        stem = first = within_limit("__".join([*path.parent.parts, path.stem]))
        copies = 1
        while stem.casefold() in taken:
            copies += 1
            stem = f"{first}_{copies}"
        taken.add(stem.casefold())
        yield name, (f"yolo/images/{stem}{path.suffix.lower()}", f"yolo/labels/{stem}.txt")

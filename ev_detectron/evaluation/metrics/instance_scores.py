"""COCO's AP, for the images as they are and for any number of resamples of them."""

import contextlib
import io
from typing import Any, NamedTuple

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ...conditioning.regions import CONFIDENT_SCORE
from .base import Scores
from .boundaries import BoundaryEval

SIZES = ("all", "small", "medium", "large")
# The confidence of the paper's precision and recall table.
PRECISION_RECALL_SCORE = 0.9
# Weaker detections are many and easy to calibrate, and would hide the error of the labels.
CALIBRATED_FROM = 0.3
_RATES = ("precision", "recall", "F1")


class _Matches(NamedTuple):
    """One class's detections, best first. `hit` and `ignored` have a row for each IoU threshold."""

    scores: np.ndarray
    rows: np.ndarray
    images: np.ndarray
    hit: np.ndarray
    ignored: np.ndarray
    objects_by_image: np.ndarray


class InstanceScores(Scores):
    """Matches detections to the ground truth once, with pycocotools. All scores are percentages."""

    def __init__(
        self, ground_truth: dict[str, Any], results: list[dict], task: str, *, by_size: bool = True
    ) -> None:
        """
        Args:
            task: "bbox", "segm", or "boundary" for masks whose rims must overlap too.
            by_size: also match for each object size, which takes four times as long.
        """
        # With a box present, pycocotools would size masks by their boxes.
        dropped = "segmentation" if task == "bbox" else "bbox"
        results = [{k: v for k, v in result.items() if k != dropped} for result in results]
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO()
            truth.dataset = ground_truth
            truth.createIndex()
            matcher = BoundaryEval if task == "boundary" else COCOeval
            evaluation = matcher(truth, truth.loadRes(results) if results else COCO(), task)
            parameters = evaluation.params
            parameters.areaRng = parameters.areaRng[: len(SIZES) if by_size else 1]
            evaluation.evaluate()
        self.num_images = len(parameters.imgIds)
        self._recall_levels = torch.from_numpy(parameters.recThrs)
        shape = (len(parameters.catIds), len(parameters.areaRng), self.num_images)
        table = np.array(evaluation.evalImgs, dtype=object).reshape(shape)
        self._matches = {
            size: [_gather(images) for images in table[:, column] if any(images)]
            for column, size in enumerate(SIZES[: shape[1]])
        }

    def ap(self, size: str = "all", *, at_iou_50: bool = False) -> float:
        return float(self.resampled(np.ones((1, self.num_images)), size, at_iou_50=at_iou_50)[0])

    def resampled(
        self, counts: np.ndarray, size: str = "all", *, at_iou_50: bool = False
    ) -> np.ndarray:
        """The AP for each row of `counts`, which says how often each image is drawn."""
        total, classes = np.zeros((2, len(counts)))
        for matches in self._matches[size]:
            objects = counts @ matches.objects_by_image
            classes += objects > 0
            # In blocks, to bound the (resamples, detections) arrays.
            block = max(1, 10**7 // max(1, len(matches.images)))
            for start in range(0, len(counts), block):
                rows = slice(start, start + block)
                total[rows] += self._class_ap(matches, counts[rows], objects[rows], at_iou_50)
        with np.errstate(invalid="ignore"):
            return 100 * total / classes

    def confident(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        least_score = float(np.nextafter(CONFIDENT_SCORE, 1))
        rates = dict(zip(_RATES, self._rates(counts, "all", least_score), strict=True))
        return {**rates, "ECE": self.calibration_error(counts)}

    def details(self) -> dict[str, Any]:
        """The figures of the paper's tables 4 and 5."""
        names = ("AP50", *_RATES)
        figures = {
            s: (self.ap(s, at_iou_50=True), *self.precision_recall_f1(s)) for s in self._matches
        }
        return {"by_size": {s: dict(zip(names, figures[s], strict=True)) for s in figures}}

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """The score of each detection outside crowds, and whether it is a hit at IoU 0.5."""
        classes = self._matches["all"]
        scores = np.concatenate([[], *(m.scores[~m.ignored[0]] for m in classes)])
        return scores, np.concatenate([[], *(m.hit[0, ~m.ignored[0]] for m in classes)]) > 0

    def hits(self, num_results: int) -> np.ndarray:
        """For each result in order, 1 for a hit at IoU 0.5, else 0, or NaN if it is not scored."""
        hits = np.full(num_results, np.nan)
        for matches in self._matches["all"]:
            hits[matches.rows] = np.where(matches.ignored[0], np.nan, matches.hit[0])
        return hits

    def calibration_error(self, counts: np.ndarray) -> np.ndarray:
        """As `resampled`, the expected calibration error of scores over `CALIBRATED_FROM`.

        That is the mean gap between score and hit rate, over bins of 0.1, as a percentage.
        """
        gaps, detections = np.zeros((self.num_images, 10)), np.zeros(self.num_images)
        for matches in self._matches["all"]:
            counted = (matches.scores > CALIBRATED_FROM) & ~matches.ignored[0]
            scores, images = matches.scores[counted], matches.images[counted]
            bins = (10 * scores).astype(int).clip(max=9)
            np.add.at(gaps, (images, bins), scores - matches.hit[0, counted])
            np.add.at(detections, images, 1)
        with np.errstate(invalid="ignore"):
            return 100 * abs(counts @ gaps).sum(axis=1) / (counts @ detections)

    def wrong_and_missed(self, least_score: float) -> tuple[np.ndarray, np.ndarray]:
        """For each image, how many detections and how many objects have no match at IoU 0.5."""
        hits, detections, objects = self._tally("all", least_score)
        return detections - hits, objects - hits

    def errors(self) -> np.ndarray:
        """For each image, 1 - F1 at IoU 0.5, of the detections that score above one half."""
        hits, detections, objects = self._tally("all", float(np.nextafter(0.5, 1)))
        return (detections + objects - 2 * hits) / np.maximum(detections + objects, 1)

    def _class_ap(
        self, matches: _Matches, counts: np.ndarray, objects: np.ndarray, at_iou_50: bool
    ) -> np.ndarray:
        def running(selected: np.ndarray | slice) -> np.ndarray:
            return np.pad(counts[:, matches.images[selected]].cumsum(axis=1), ((0, 0), (1, 0)))

        detected = running(slice(None))
        levels = self._recall_levels.repeat(len(counts), 1)
        by_threshold = []
        for hit, ignored in zip(
            matches.hit[: 1 if at_iou_50 else None], matches.ignored, strict=False
        ):
            # Precision peaks only at hits, so the other detections need only be counted.
            true = running(hit)[:, 1:]
            counted = detected[:, 1:][:, hit] - running(ignored)[:, ignored.cumsum()[hit]]
            precision = np.pad(true / np.maximum(counted, 1), ((0, 0), (0, 1)))
            envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            recall = torch.from_numpy(true / np.maximum(objects, 1)[:, None]).contiguous()
            reached = torch.searchsorted(recall, levels).numpy()
            by_threshold.append(np.take_along_axis(envelope, reached, axis=1).mean(axis=1))
        return np.mean(by_threshold, axis=0)

    def precision_recall_f1(self, size: str = "all") -> tuple[float, float, float]:
        """Over all classes together, at IoU 0.5 and a score of `PRECISION_RECALL_SCORE` or more."""
        once = np.ones((1, self.num_images))
        precision, recall, f1 = self._rates(once, size, PRECISION_RECALL_SCORE)[:, 0].tolist()
        return precision, recall, f1

    def _rates(self, counts: np.ndarray, size: str, least_score: float) -> np.ndarray:
        """(3, rows of `counts`): precision, recall and F1."""
        hits, detections, objects = self._tally(size, least_score) @ counts.T
        with np.errstate(invalid="ignore"):
            return 100 * hits / np.stack([detections, objects, (detections + objects) / 2])

    def _tally(self, size: str, least_score: float) -> np.ndarray:
        """(3, images): the hits at IoU 0.5, the detections and the true objects."""
        tally = np.zeros((3, self.num_images))
        for matches in self._matches[size]:
            counted = (matches.scores >= least_score) & ~matches.ignored[0]
            for row, selected in enumerate((counted & matches.hit[0], counted)):
                tally[row] += np.bincount(matches.images[selected], minlength=self.num_images)
            tally[2] += matches.objects_by_image
        return tally


def _gather(images: np.ndarray) -> _Matches:
    """Join pycocotools' per-image matches of one class and size."""
    present = [(index, image) for index, image in enumerate(images) if image]
    scores = np.concatenate([image["dtScores"] for _, image in present])
    order = np.argsort(-scores, kind="mergesort")
    owners = np.repeat([i for i, _ in present], [len(image["dtScores"]) for _, image in present])
    matched, ignored = (
        np.concatenate([image[key] for _, image in present], axis=1)[:, order].astype(bool)
        for key in ("dtMatches", "dtIgnore")
    )
    objects = np.array([np.sum(image["gtIgnore"] == 0) if image else 0 for image in images])
    # pycocotools numbers the results from 1.
    rows = np.concatenate([image["dtIds"] for _, image in present]).astype(int)[order] - 1
    return _Matches(scores[order], rows, owners[order], matched & ~ignored, ignored, objects)

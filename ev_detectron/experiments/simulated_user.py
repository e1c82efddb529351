"""A simulated person who corrects a detector's labels: with evidence, and with a plain tool."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pycocotools.mask as mask_util
import torch
from detectron2.utils import comm

from ..conditioning import ConditionedModel
from ..conditioning.objects.candidates import unboxed_mask
from ..conditioning.objects.pixels import decoded, depths, innermost
from ..conditioning.regions import CONFIDENT_SCORE
from ..errors import InputError
from ..evaluation import EvaluationSet
from ..evaluation.resampling import with_interval
from ..evaluation.true_objects import RIGHT_IOU, Rle, TrueObject, errors, true_objects
from ..evidence.objects import Entry, ObjectClaim
from ..modeling import Clicks
from ..modeling.refiners.masks import Mask
from ..outputs.coco_results import coco_results, encode_mask
from ..outputs.instances import sampled_mask
from ..runtime import Activations

TOOLS = ("evidence", "baseline")
# The person gives up on an object after so many clicks.
_MOST_CLICKS = 3


class Label(NamedTuple):
    """A label over the cut. `box` is its x, y, width and height."""

    class_index: int
    rle: Rle
    box: list[float]


class EvidenceTool:
    """Gives clicks to the model as evidence, in the way of the review page.

    Attributes:
        labels: those of the person's `objects`, in order, and then the model's.
    """

    def __init__(self, conditioned: ConditionedModel, plain: Activations) -> None:
        self._conditioned, self._plain = conditioned, plain
        self._image = {**plain["inputs"][0], "image_id": 0}
        self.objects: list[Entry] = []
        self._absent: list[Entry] = []
        self.labels = self._predict()

    def point(self, row: int, class_index: int, entry: Entry) -> None:
        """Add an object, or give further points for the one in `row`."""
        entry = {**entry, "class": self._conditioned.model.classes.names[class_index]}
        self.objects[row : row + 1] = [entry]
        self.labels = self._predict()
        entry["segmentation"] = self.labels[row].rle

    def delete(self, row: int) -> None:
        """Remove one of the model's labels."""
        class_index, rle, box = self.labels[row]
        name = self._conditioned.model.classes.names[class_index]
        self._absent.append({"class": name, "points": [innermost(decoded(rle))], "bbox": box})
        self.labels = self._predict()

    def _predict(self) -> list[Label]:
        evidence = {"objects": self.objects, "absent_objects": self._absent}
        found = self._conditioned.predict(self._plain, evidence, "detections")["instances"]
        classes, shown = self._conditioned.model.classes, found[found.scores >= CONFIDENT_SCORE]
        if not shown.has("pred_masks"):
            raise InputError("--actions needs a model with masks. Add --masks sam2.")
        return [
            Label(classes.category_ids.index(r["category_id"]), r["segmentation"], r["bbox"])
            for r in coco_results(shown, self._image, classes)
        ]


class PlainTool(EvidenceTool):
    """What annotation tools do: the refiner reads the clicks alone, and no other label changes."""

    def point(self, row: int, class_index: int, entry: Entry) -> None:
        assert self._conditioned.objects is not None
        size, is_new = (self._image["height"], self._image["width"]), row == len(self.objects)
        claim = ObjectClaim.of("objects", row, entry, class_index).normalized(*size)
        start = None if is_new else torch.from_numpy(decoded(self.labels[row].rle))
        clicks = Clicks(claim.points, claim.outside, claim.box, start)
        with self._conditioned.inference():
            image = self._conditioned.objects.placer(self._plain).image
            segments = image.refiner.segment_clicks(image.features, clicks)
        best = max(segments, key=lambda segment: segment.predicted_iou)
        mask = (
            Mask.from_segment(best, claim.box, image.size)
            if claim.box
            else unboxed_mask(best, image.size)
        )
        rle = encode_mask(sampled_mask(mask.rle, *size))
        self.objects[row : row + 1] = [entry]
        self.labels[row : row + (not is_new)] = [Label(class_index, rle, [])]

    def delete(self, row: int) -> None:
        del self.labels[row]


def _errors(tool: EvidenceTool, truth: Sequence[TrueObject]) -> tuple[list[int], list[int]]:
    return errors([label[:2] for label in tool.labels], truth)


def correct(tool: EvidenceTool, truth: Sequence[TrueObject], actions: int) -> list[int]:
    """Act on the largest error, so many times. Returns the errors before and after each action.

    A missed object gets a click at its innermost pixel, with its class. If the mask is then wrong,
    the next click goes deep into the largest wrong part. Any other wrong label is deleted.
    """
    # By true object, its row among the person's, and how often it was clicked.
    rows: dict[int, int] = {}
    clicks: Counter[int] = Counter()
    left = []
    for _ in range(actions):
        wrong, missed = _errors(tool, truth)
        left.append(len(wrong) + len(missed))
        sized = [
            (mask_util.area(truth[i].rle), True, i) for i in missed if clicks[i] < _MOST_CLICKS
        ]
        sized += [(mask_util.area(tool.labels[i].rle), False, i) for i in wrong if i >= len(rows)]
        if not sized:
            continue
        _, is_missed, index = max(sized)
        if not is_missed:
            tool.delete(index)
            continue
        true, clicks[index] = truth[index], clicks[index] + 1
        # COCO's masks overlap, and no pixel can be the click of two objects.
        free = np.ones(true.rle["size"], bool)
        for x, y in (
            p for e in tool.objects for key in ("points", "outside") for p in e.get(key, ())
        ):
            free[y, x] = False
        if index in rows:
            entry, shown = dict(tool.objects[rows[index]]), decoded(tool.labels[rows[index]].rle)
            parts = {"points": true.pixels & ~shown, "outside": shown & ~true.pixels}
        else:
            entry, parts = {}, {"points": true.pixels}
        key = max(parts, key=lambda key: depths(parts[key] & free).max())
        if (part := parts[key] & free).any():
            entry[key] = [*entry.get(key, ()), innermost(part)]
            tool.point(rows.setdefault(index, len(rows)), true.class_index, entry)
    return [*left, sum(map(len, _errors(tool, truth)))]


class SimulatedUser:
    """Corrects each image that it is called with, from its plain prediction, with each tool."""

    def __init__(self, conditioned: ConditionedModel, data: EvaluationSet, actions: int) -> None:
        labelled = (a for record in data.labelled for a in record.get("annotations", ()))
        masked = [bool(a.get("iscrowd")) or "segmentation" in a for a in labelled]
        if conditioned.model.task != "instances" or not masked or not all(masked):
            raise InputError("--actions needs a detector, and a data set whose objects have masks.")
        self._conditioned, self._actions = conditioned, actions
        self._records = {record["image_id"]: record for record in data.labelled}
        self._found: dict[Any, dict[str, Any]] = {}

    def __call__(self, inputs: dict[str, Any], plain: Activations) -> None:
        """Work on one encoded image."""
        record = self._records[inputs["image_id"]]
        truth = true_objects(record, inputs["height"], inputs["width"])
        found: dict[str, Any] = {}
        for name, kind in zip(TOOLS, (EvidenceTool, PlainTool), strict=True):
            fresh = kind(self._conditioned, plain)
            missed = [truth[row] for row in _errors(fresh, truth)[1]]
            found["missed"] = len(missed)
            found[f"click {name}"] = sum(
                _gets_right(fresh, true, {"points": [innermost(true.pixels)]}) for true in missed
            )
            found[f"box {name}"] = sum(_gets_right(fresh, t, {"bbox": t.box}) for t in missed)
            found[f"errors {name}"] = correct(fresh, truth, self._actions)
        self._found[inputs["image_id"]] = found

    def figures(self, counts: np.ndarray) -> dict[str, Any]:
        """Each with the ends of its 95% interval. `counts` are those of `draw_counts`."""
        found = {key: row for shard in comm.all_gather(self._found) for key, row in shard.items()}
        rows = [found[key] for key in sorted(found)]
        totals = {name: counts @ np.array([row[name] for row in rows]) for name in rows[0]}
        table = {}
        for prompt in ("click", "box"):
            shares = [100 * totals[f"{prompt} {t}"] / totals["missed"].clip(min=1) for t in TOOLS]
            table[f"% of missed objects that one {prompt} gets right"] = _compared(*shares)
        left = [totals[f"errors {tool}"].T / len(rows) for tool in TOOLS]
        for n in range(1, self._actions + 1):
            title = f"errors an image that {n} action{'s remove' if n > 1 else ' removes'}"
            table[title] = _compared(*(errors[0] - errors[n] for errors in left))
        return {
            "missed": int(totals["missed"][0]),
            "table": table,
            "errors": {t: list(map(with_interval, e)) for t, e in zip(TOOLS, left, strict=True)},
        }


def _gets_right(fresh: EvidenceTool, true: TrueObject, entry: Entry) -> bool:
    tool = copy.copy(fresh)
    tool.objects, tool.labels = [], list(fresh.labels)
    tool.point(0, true.class_index, entry)
    return bool(mask_util.iou([tool.labels[0].rle], [true.rle], [False]) >= RIGHT_IOU)


def _compared(ours: np.ndarray, baseline: np.ndarray) -> dict[str, tuple[float, float, float]]:
    ratio = np.divide(ours, baseline, out=np.full(len(ours), np.nan), where=baseline > 0)
    samples = {"evidence": ours, "baseline": baseline, "gain": ours - baseline, "ratio": ratio}
    return {name: with_interval(values) for name, values in samples.items()}

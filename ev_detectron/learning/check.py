"""Scoring a model on held-out images, without their evidence."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode

from ..conditioning import ConditionedModel
from ..conditioning.doubt import class_beliefs
from ..conditioning.objects.pixels import box_mask
from ..data import TestMapper
from ..evaluation.metrics.instance_scores import InstanceScores
from ..evaluation.resampling import draw_counts
from ..evidence import ClassNames
from ..modeling import EvidenceModel
from ..modeling.stages.instances import normalized_boxes
from ..modeling.stages.label_maps import labels_at
from ..outputs.instances import sampled_mask
from ..runtime.feature_store import FeatureStore
from .examples import Example, Label
from .work import Work

# Values of a graph that are small for what they cost. A stopped run finds them on disk.
STORED_VALUES = {"queries", "logits", "patches", "refiner_features"}
_RESAMPLES, _MAP_SIZE = 400, (256, 256)
# A weaker belief that a class is in an image counts as a miss.
_LEAST_BELIEF = 0.3
_WHOLE = (0, 0, 1, 1)


class ClassScore(NamedTuple):
    """A percentage for each row of `draw_counts`, and the images that show the class."""

    values: np.ndarray
    photos: set[str]


# By measure, and then by class index.
Scores = dict[str, dict[int, ClassScore]]
# By class index: a mask in a label map, or else each detection's score and corners.
_Prediction = dict[int, Any]


def check(
    model: EvidenceModel,
    cfg: CfgNode,
    classes: ClassNames,
    held_out: Sequence[Example],
    work: Work,
    stage: str,
) -> Scores:
    """By labels, box "AP" or "IoU". By evidence, "agreement": the AP of finding a class's images.

    A class that the model lacks scores 0.
    """
    predictions = _predictions(model, cfg, classes, held_out, work, stage)
    scores: Scores = {}
    for labelled in (True, False):
        pairs = [
            p for p in zip(held_out, predictions, strict=True) if bool(p[0].complete) == labelled
        ]
        measure = "agreement" if not labelled else "IoU" if model.classifies_pixels else "AP"
        for index in sorted(
            {i for example, _ in pairs for i in example.shown} - classes.background
        ):
            # An image counts only for the classes that it is labelled for.
            judged = [not labelled or index in example.complete for example, _ in pairs]
            found = [
                of_image.get(index) if j else None
                for (_, of_image), j in zip(pairs, judged, strict=True)
            ]
            truth = [_truth(x, index) if j else [] for (x, _), j in zip(pairs, judged, strict=True)]
            score = _iou if measure == "IoU" else _ap
            photos = {x.photo for (x, _), labels in zip(pairs, truth, strict=True) if labels}
            if any(not label.is_crowd for labels in truth for label in labels):
                values = score(truth, found, draw_counts(len(pairs), _RESAMPLES))
                scores.setdefault(measure, {})[index] = ClassScore(values, photos)
    return scores


def _predictions(
    model: EvidenceModel,
    cfg: CfgNode,
    classes: ClassNames,
    held_out: Sequence[Example],
    work: Work,
    stage: str,
) -> list[_Prediction]:
    names = model.classes.names
    places = {index: names.index(name) for index, name in enumerate(classes.names) if name in names}
    if not any(example.shown & places.keys() for example in held_out):
        return [{} for _ in held_out]
    conditioned, mapper = ConditionedModel(cfg, model, "none"), TestMapper(cfg)
    graph = conditioned.graph()
    conditioned.store = FeatureStore(
        graph, STORED_VALUES & graph.stages.keys(), cfg.EVIDENCE.DISK_CACHE_GB
    )

    def predict(example: Example) -> _Prediction:
        encoded = conditioned.encode(mapper.from_pillow(example.open()))
        if not example.complete:
            with conditioned.inference():
                beliefs = class_beliefs(cfg, model, encoded)[0]
            believed = {index: beliefs.get(place, 0) for index, place in places.items()}
            return {
                i: [(belief, _WHOLE)] for i, belief in believed.items() if belief > _LEAST_BELIEF
            }
        if model.classifies_pixels:
            logits = conditioned.predict(encoded, None, "scores")["sem_seg"]
            labels = labels_at(logits, *_MAP_SIZE).cpu().numpy()
            return {i: labels == place for i, place in places.items() if (labels == place).any()}
        found = conditioned.predict(encoded, None, "boxes")["instances"]
        boxes = normalized_boxes(found.pred_boxes.tensor, found.image_size).tolist()
        rows = list(zip(found.pred_classes.tolist(), found.scores.tolist(), boxes, strict=True))
        return {i: [row[1:] for row in rows if row[0] == place] for i, place in places.items()}

    return list(work.each(stage, held_out, predict))


def _truth(example: Example, index: int) -> list[Label]:
    if example.complete:
        return [label for label in example.labels if label.class_index == index]
    return [Label(index, _WHOLE)] if index in example.shown else []


def _ap(truth: Sequence[list[Label]], found: Sequence[Any], counts: np.ndarray) -> np.ndarray:
    def entry(number: int, box: Sequence[float]) -> dict[str, Any]:
        size = np.subtract(box[2:], box[:2]).tolist()
        return {"image_id": number, "category_id": 1, "bbox": [*box[:2], *size], "area": 1}

    objects = [
        entry(number, label.box) | {"iscrowd": int(label.is_crowd)}
        for number, labels in enumerate(truth)
        for label in labels
    ]
    ground_truth = {
        "info": {},
        "images": [{"id": number} for number in range(len(truth))],
        "categories": [{"id": 1}],
        "annotations": [{"id": number, **found} for number, found in enumerate(objects, 1)],
    }
    results = [
        entry(number, box) | {"score": score}
        for number, detections in enumerate(found)
        for score, box in detections or ()
    ]
    return InstanceScores(ground_truth, results, "bbox", by_size=False).resampled(counts)


def _iou(truth: Sequence[list[Label]], found: Sequence[Any], counts: np.ndarray) -> np.ndarray:
    pixels = []
    for labels, predicted in zip(truth, found, strict=True):
        true = np.zeros(_MAP_SIZE, bool)
        for _, box, rle, _ in labels:
            true |= sampled_mask(rle, *_MAP_SIZE) if rle else box_mask(box, _MAP_SIZE).whole()
        predicted = False if predicted is None else predicted
        pixels.append([(true & predicted).sum(), (true | predicted).sum()])
    right, either = (counts @ np.array(pixels)).T
    with np.errstate(invalid="ignore"):
        return 100 * right / either

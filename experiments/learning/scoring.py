"""Scoring a model on a split with no evidence, and after pruning by oracle tags."""

import json
from pathlib import Path

import numpy as np
from collections_on_disk import Split, true_tags

from ev_detectron import ConditionedModel, Evidence, EvidencePredictor, load_config
from ev_detectron.data.files.label_files import labels_of
from ev_detectron.evaluation.metrics.coco_ground_truth import geometry
from ev_detectron.evaluation.metrics.instance_scores import InstanceScores
from ev_detectron.evaluation.metrics.sem_seg import SemSegScores, count_pixels
from ev_detectron.evaluation.resampling import draw_counts
from ev_detectron.learning.check import STORED_VALUES
from ev_detectron.modeling.stages.label_maps import labels_at
from ev_detectron.outputs.coco_results import coco_results
from ev_detectron.runtime.feature_store import FeatureStore

RESAMPLES = 1000
CACHE_GB = 30


def predictions(model: str, data: Split, masks: str) -> dict[str, list]:
    """Under "plain" and "pruned", a list for each image: its results, or its pixel counts."""
    cfg = load_config(model=model, opts=["EVIDENCE.MASKS", masks] if masks else [])
    predictor = EvidencePredictor(cfg)
    pruning, classes = ConditionedModel(cfg, predictor.model, "prune"), predictor.model.classes
    graph = pruning.graph()
    pruning.store = FeatureStore(graph, STORED_VALUES & graph.stages.keys(), CACHE_GB)
    names = dict(zip(classes.category_ids, classes.names, strict=True))
    found: dict[str, list] = {"plain": [], "pruned": []}
    for number, record in enumerate(data.records):
        encoded = pruning.encode(inputs := predictor.mapper(record))
        tags = Evidence(tags=true_tags(record, data.names), tags_exhaustive=True)
        for kind, evidence in (("plain", None), ("pruned", tags)):
            if predictor.model.task == "sem_seg":
                logits = pruning.predict(encoded, evidence, "scores")["sem_seg"]
                labels = labels_at(logits, inputs["height"], inputs["width"]).cpu().numpy()
                truth = labels_of(record, len(data.names))
                found[kind].append(count_pixels(labels, truth, len(data.names)).tolist())
                continue
            instances = pruning.predict(encoded, evidence, "boxes")["instances"]
            results = coco_results(instances, {**inputs, "image_id": number}, classes)
            found[kind].append([r | {"category_id": names[r["category_id"]]} for r in results])
    return found


def scores(
    model: str, data: Split, path: Path, measure: str = "bbox", masks: str = ""
) -> dict[str, np.ndarray]:
    """Under "plain" and "pruned", the score for each resample. `path` keeps the predictions."""
    if not path.exists():
        path.write_text(json.dumps(predictions(model, data, masks)))
    counts = draw_counts(len(data.records), RESAMPLES)
    by_kind = json.loads(path.read_text()).items()
    return {kind: _scores(found, data, measure).resampled(counts) for kind, found in by_kind}


def _scores(found: list, data: Split, measure: str) -> InstanceScores | SemSegScores:
    if measure == "sem_seg":
        return SemSegScores(np.array(found), data.names)
    ids = {name: index for index, name in enumerate(data.names)}
    objects = [
        {"image_id": number, "category_id": annotation["category_id"]}
        | geometry(annotation, record["height"], record["width"])
        for number, record in enumerate(data.records)
        for annotation in record["annotations"]
    ]
    truth = {
        "info": {},
        "images": [
            {"id": number, "height": record["height"], "width": record["width"]}
            for number, record in enumerate(data.records)
        ],
        "categories": [{"id": index} for index in ids.values()],
        "annotations": [{"id": number, **entry} for number, entry in enumerate(objects, 1)],
    }
    results = [
        result | {"category_id": ids[result["category_id"]]}
        for of_image in found
        for result in of_image
        if result["category_id"] in ids
    ]
    return InstanceScores(truth, results, measure, by_size=False)

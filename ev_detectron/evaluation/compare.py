"""Methods side by side, with paired bootstrap intervals."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from tabulate import tabulate
from tqdm import tqdm

from ..conditioning import STATUSES, ConditionedModel
from ..evidence import Evidence
from ..modeling import EvidenceModel
from .evaluation_set import EvaluationSet
from .instance_scores import PRECISION_RECALL_SCORE, SIZES, InstanceScores
from .trials import Trial, run_trials

COMPARISON_VERSION = 1
BASELINES = ("none", "prune")
_TIMED_IMAGES = 15


def compare(
    cfg: CfgNode,
    model: EvidenceModel,
    data: EvaluationSet,
    methods: Sequence[str],
    *,
    resamples: int = 1000,
) -> dict[str, Any]:
    """Score the baselines, `methods`, and a control: the first method with swapped evidence."""
    names = list(dict.fromkeys([*BASELINES, *methods]))
    trials = [Trial(name, ConditionedModel(cfg, model, name)) for name in names]
    if len(data.labelled) > 1:
        controlled = trials[min(len(BASELINES), len(trials) - 1)]
        name = f"control: {controlled.name}, another image's evidence"
        trials.append(Trial(name, controlled.conditioned, swapped_evidence(data.labelled)))
    masks = cfg.MODEL.MASK_ON and data.has_masks
    run_trials(trials, data, masks=masks, timed_images=_TIMED_IMAGES)

    ground_truth = data.ground_truth()
    images = len(data.labelled)
    # The same resamples serve every row, which is what pairs the intervals.
    counts = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), resamples)
    rows = []
    for task in ["segm", "bbox"] if masks else ["bbox"]:
        baselines = {}
        for trial in tqdm(trials, desc=f"scoring {task}", unit="method"):
            scores = InstanceScores(ground_truth, trial.results, task)
            samples = np.concatenate([[scores.ap()], scores.resampled_ap(counts)])
            if trial.name in BASELINES:
                baselines[trial.name] = samples
            rows.append((_row(trial, task, scores), samples, baselines))
    return {
        "format_version": COMPARISON_VERSION,
        "data": data.description,
        "oracle_tags": data.oracle_tags,
        "resamples": resamples,
        "device": cfg.MODEL.DEVICE,
        "rows": [
            {**row, **{f"gain_over_{name}": _gain(samples - base) for name, base in bases.items()}}
            for row, samples, bases in rows
        ],
    }


def swapped_evidence(records: Sequence[dict[str, Any]]) -> dict[Any, Evidence]:
    """Each image gets the evidence of the next in a shuffled ring, so none keeps its own."""
    ring = np.random.default_rng(0).permutation(len(records))
    pairs = zip(ring, np.roll(ring, 1), strict=True)
    return {records[own]["image_id"]: records[other]["evidence"] for own, other in pairs}


def _gain(differences: np.ndarray) -> dict[str, float]:
    low, high = np.nanpercentile(differences[1:], [2.5, 97.5])
    return {"AP": float(differences[0]), "low": float(low), "high": float(high)}


def _row(trial: Trial, task: str, scores: InstanceScores) -> dict[str, Any]:
    measures = ("precision", "recall", "F1")
    return {
        "method": trial.name,
        "task": task,
        "AP": scores.ap(),
        "by_size": {
            size: {
                "AP50": scores.ap(size, at_iou_50=True),
                **dict(zip(measures, scores.precision_recall_f1(size), strict=True)),
            }
            for size in SIZES
        },
        "seconds_per_image": statistics.median(trial.seconds or [float("nan")]),
        "images": {status: trial.statuses[status] for status in STATUSES},
    }


def format_comparison(comparison: dict[str, Any]) -> str:
    """The comparison as Markdown."""
    headers = ["method", "task", "AP", "gain over none", "gain over prune"]
    headers += ["AP50", "small", "medium", "large", "P", "R", "F1", "s/image", "fallbacks"]
    lines = []
    for row in comparison["rows"]:
        gains = [row[f"gain_over_{name}"] for name in BASELINES]
        details = [row["by_size"][size]["AP50"] for size in SIZES]
        details += [row["by_size"]["all"][name] for name in ("precision", "recall", "F1")]
        lines.append(
            [
                row["method"],
                {"segm": "mask", "bbox": "box"}[row["task"]],
                f"{row['AP']:.2f}",
                *("{AP:+.2f} [{low:+.2f}, {high:+.2f}]".format(**gain) for gain in gains),
                *("-" if np.isnan(value) else f"{value:.1f}" for value in details),
                f"{row['seconds_per_image']:.2f}",
                row["images"]["fallback"],
            ]
        )
    table = tabulate(lines, headers, tablefmt="github", disable_numparse=True)
    return (
        f"{comparison['data']}\n\n{table}\n\n"
        f"Brackets are paired 95% intervals from {comparison['resamples']} resamples of images. "
        "Small, medium and large are AP at IoU 0.5. P, R and F1 are at IoU 0.5 and confidence "
        f"{PRECISION_RECALL_SCORE}. Times are medians over up to {_TIMED_IMAGES} images on "
        f"{comparison['device']}.\n"
    )

"""Trials side by side, with paired bootstrap intervals."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from ..conditioning import STATUSES
from ..evaluation.evidence_kinds import overcounted_classes
from ..evaluation.metrics.base import Scoring
from ..evaluation.metrics.instances import InstanceScoring
from ..evaluation.resampling import draw_counts, with_interval
from ..evaluation.single_tags import SingleTags
from ..evaluation.trials import Trial, run_trials
from .review_queue import queue_figures
from .simulated_user import SimulatedUser

COMPARISON_VERSION = 1
BASELINES = ("none", "prune")
# The study of a model without its refiner.
UNREFINED = "without the refiner"
_PLAIN = ("", "none")


def compare(
    trials: Sequence[Trial],
    scoring: Scoring,
    *,
    resamples: int = 1000,
    timed_images: int = 15,
    single_tags: SingleTags | None = None,
    queue: Mapping[str, tuple[Trial, Trial]] | None = None,
    user: SimulatedUser | None = None,
) -> dict[str, Any]:
    """Run and score `trials`. The first is plain inference.

    Each gains over the `BASELINES` of its study, or of the main one.

    Args:
        queue: if given, the review queue is scored too. See `queue_figures`' `true_and_swapped`.
    """
    data = scoring.data
    unscored = single_tags.trials if single_tags else []
    run_trials(
        [*trials, *unscored],
        scoring,
        scoring.measures[0].output,
        timed_images=timed_images,
        on_image=user,
    )
    counts = draw_counts(len(data.labelled), resamples)

    rows, plain = [], trials[0]
    for measure in scoring.measures:
        samples: dict[tuple[str, str], np.ndarray] = {}
        confident: dict[tuple[str, str], dict[str, np.ndarray]] = {}
        details: dict[tuple[str, str], dict[str, Any]] = {}
        for trial in tqdm(trials, desc=f"scoring {measure}", unit="row"):
            key = trial.study, trial.name
            if measure.task != "bbox" and _has_boxes_alone(trial):
                continue
            # A method that had no use for its evidence scores as plain inference does.
            if trial.study and not trial.statuses["conditioned"] and trial.results == plain.results:
                samples[key], confident[key], details[key] = samples[_PLAIN], confident[_PLAIN], {}
                continue
            scores = scoring.scores(trial.results, measure, details=not trial.study)
            samples[key], confident[key] = scores.resampled(counts), scores.confident(counts)
            details[key] = scores.details()
        for trial in (trial for trial in trials if (trial.study, trial.name) in samples):
            key = trial.study, trial.name
            baselines = {
                name: samples.get((trial.study, name), samples["", name]) for name in BASELINES
            }
            if trial.as_tags:
                baselines["tags"] = samples[trial.as_tags, trial.name]
            gains: dict[str, Any] = {
                f"gain_over_{name}": _gain(measure.name, samples[key] - baseline)
                for name, baseline in baselines.items()
            }
            if rates := confident[key]:
                gains["confident"] = {
                    **{name: float(values[0]) for name, values in rates.items()},
                    "gain_over_none": _gain("F1", rates["F1"] - confident[_PLAIN]["F1"]),
                    "overcounted": overcounted_classes(data, plain.results, trial.results),
                }
            rows.append(
                {
                    "method": trial.name,
                    "study": trial.study,
                    "sweep": trial.sweep,
                    "task": measure.task,
                    measure.name: float(samples[key][0]),
                    **gains,
                    **details[key],
                    "seconds_per_image": statistics.median(trial.seconds or [float("nan")]),
                    "images": {status: trial.statuses[status] for status in STATUSES},
                }
            )
    queue_scores = None
    if queue is not None and isinstance(scoring, InstanceScoring):
        unrefined = next(trial for trial in trials if trial.study == UNREFINED)
        queue_scores = queue_figures(scoring, plain, unrefined, queue, counts)
    return {
        "format_version": COMPARISON_VERSION,
        "data": data.description,
        "oracle_tags": data.oracle_tags,
        "oracle_counts": data.oracle_counts,
        "multi_scale": all(trial.conditioned.model.is_multi_scale for trial in trials),
        "resamples": resamples,
        "timed_images": timed_images,
        "device": trials[0].cfg.MODEL.DEVICE,
        "measures": {m.task: {"name": m.name, "label": str(m)} for m in scoring.measures},
        "rows": rows,
        "single_tags": single_tags.figures() if single_tags else None,
        "review_queue": queue_scores,
        "simulated_user": user.figures(counts) if user else None,
    }


def _has_boxes_alone(trial: Trial) -> bool:
    return trial.study == UNREFINED and not any("segmentation" in found for found in trial.results)


def _gain(name: str, differences: np.ndarray) -> dict[str, float]:
    return dict(zip((name, "low", "high"), with_interval(differences), strict=True))

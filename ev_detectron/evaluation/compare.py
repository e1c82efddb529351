"""Trials side by side, with paired bootstrap intervals."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from ..conditioning import STATUSES
from .resampling import draw_counts, with_interval
from .single_tags import SingleTags
from .tasks import Scoring
from .trials import Trial, run_trials

COMPARISON_VERSION = 1
BASELINES = ("none", "prune")


def compare(
    trials: Sequence[Trial],
    scoring: Scoring,
    *,
    resamples: int = 1000,
    timed_images: int = 15,
    single_tags: SingleTags | None = None,
) -> dict[str, Any]:
    """Run and score `trials`. Each gains over the `BASELINES` of its study, or of the main one."""
    data = scoring.data
    unscored = single_tags.trials if single_tags else []
    run_trials([*trials, *unscored], scoring, scoring.measures[0].output, timed_images=timed_images)
    counts = draw_counts(len(data.labelled), resamples)

    rows = []
    for measure in scoring.measures:
        samples, details = {}, {}
        for trial in tqdm(trials, desc=f"scoring {measure}", unit="row"):
            scores = scoring.scores(trial.results, measure, details=not trial.study)
            samples[trial.study, trial.name] = scores.resampled(counts)
            details[trial.study, trial.name] = scores.details()
        for trial in trials:
            own = samples[trial.study, trial.name]
            gains = {
                f"gain_over_{name}": _gain(
                    measure.name, own - samples.get((trial.study, name), samples["", name])
                )
                for name in BASELINES
            }
            rows.append(
                {
                    "method": trial.name,
                    "study": trial.study,
                    "sweep": trial.sweep,
                    "task": measure.task,
                    measure.name: float(own[0]),
                    **gains,
                    **details[trial.study, trial.name],
                    "seconds_per_image": statistics.median(trial.seconds or [float("nan")]),
                    "images": {status: trial.statuses[status] for status in STATUSES},
                }
            )
    return {
        "format_version": COMPARISON_VERSION,
        "data": data.description,
        "oracle_tags": data.oracle_tags,
        "multi_scale": all(trial.conditioned.model.is_multi_scale for trial in trials),
        "resamples": resamples,
        "timed_images": timed_images,
        "device": trials[0].cfg.MODEL.DEVICE,
        "measures": {m.task: {"name": m.name, "label": str(m)} for m in scoring.measures},
        "rows": rows,
        "single_tags": single_tags.figures() if single_tags else None,
    }


def _gain(name: str, differences: np.ndarray) -> dict[str, float]:
    return dict(zip((name, "low", "high"), with_interval(differences), strict=True))

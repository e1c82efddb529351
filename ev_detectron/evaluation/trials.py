"""Running several conditioning settings over a data set, with one trunk pass an image."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from detectron2.utils import comm
from tqdm import tqdm

from ..conditioning import ConditionedModel
from ..errors import InputError
from ..evidence import Evidence
from .coco_results import coco_results
from .evaluation_set import EvaluationSet


@dataclass
class Trial:
    """One setting, and what it predicted.

    Attributes:
        evidence: by image id, in place of each image's own.
        seconds: times of whole predictions, which shared nothing with other trials.
    """

    name: str
    conditioned: ConditionedModel
    evidence: Mapping[Any, Evidence] | None = None
    results: list[dict[str, Any]] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)
    seconds: list[float] = field(default_factory=list)

    def evidence_for(self, inputs: dict[str, Any]) -> Evidence:
        return inputs["evidence"] if self.evidence is None else self.evidence[inputs["image_id"]]


def run_trials(
    trials: Sequence[Trial], data: EvaluationSet, *, masks: bool, timed_images: int = 0
) -> None:
    """Fill in the trials, which share one model. Every process ends with all of the results."""
    if not data.labelled:
        raise InputError(f"The data set '{data.name}' has no annotations to score against.")
    for trial in trials:
        data.check(trial.conditioned)
    labelled = {record["image_id"] for record in data.labelled}
    progress = tqdm(
        data.batches(), desc=data.name, unit="image", disable=not comm.is_main_process()
    )
    for (inputs,) in progress:
        if inputs["image_id"] not in labelled:
            continue
        shared = trials[0].conditioned.encode(inputs)
        for trial in trials:
            evidence = trial.evidence_for(inputs)
            output = trial.conditioned.predict(shared, evidence, "detections" if masks else "boxes")
            trial.results += coco_results(output["instances"], inputs, data.classes)
            trial.statuses[output["conditioning"]] += 1
            if len(trial.seconds) < timed_images:
                trial.seconds.append(_time(trial.conditioned, {**inputs, "evidence": evidence}))
    for trial in trials:
        shards = comm.all_gather((trial.results, trial.statuses))
        trial.results = [result for results, _ in shards for result in results]
        trial.statuses = sum((statuses for _, statuses in shards), Counter())


def _time(conditioned: ConditionedModel, inputs: dict[str, Any]) -> float:
    start = time.perf_counter()
    conditioned([inputs])
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start

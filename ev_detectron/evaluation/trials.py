"""Running several conditioning settings over a data set. Those of one model share its trunk."""

import time
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from tqdm import tqdm

from ..conditioning import ConditionedModel
from ..conditioning.doubt import doubt
from ..errors import InputError
from ..evidence import Evidence
from ..runtime import Activations
from ..runtime.memory import trimming_heap
from .metrics.base import Scoring
from .stored_features import store_for_trials

OnImage = Callable[[dict[str, Any], Activations], None]


@dataclass
class Trial:
    """One model and setting, and what it predicted.

    Attributes:
        cfg: the model's config, which says how it reads images.
        evidence: by image id, in place of each image's own.
        study: the name of the table that it belongs to. The main one has none.
        as_tags: for counts, the study that gives the same classes as tags.
        sweep: for one point of a sweep, the setting's key and value.
        output: a value of the graph to take in place of that of the whole run.
        doubts: if it is a dict, it gets the doubt in each image's evidence, by image id.
        seconds: times of whole predictions, which shared nothing with other trials.
    """

    name: str
    cfg: CfgNode
    conditioned: ConditionedModel
    evidence: Mapping[Any, Evidence] | None = None
    study: str = ""
    as_tags: str = ""
    sweep: tuple[str, float] | None = None
    output: str = ""
    doubts: dict[Any, float] | None = None
    results: list[dict[str, Any]] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)
    seconds: list[float] = field(default_factory=list)

    def evidence_for(self, inputs: dict[str, Any]) -> Evidence:
        """The evidence that this trial gives an image."""
        return inputs["evidence"] if self.evidence is None else self.evidence[inputs["image_id"]]


class Encodings:
    """Keeps one model's plain activations of each image from run to run, while they fit."""

    def __init__(self, most_bytes: int = 0) -> None:
        self._free_bytes = most_bytes
        self._kept: dict[Any, tuple[Activations, int]] = {}

    @contextmanager
    def of(self, inputs: dict[str, Any], fresh: Activations) -> Iterator[Activations]:
        """The activations that are kept for the image, or else `fresh`."""
        plain, held = self._kept.pop(inputs["image_id"], (fresh, 0))
        yield plain
        # Logits for each pixel are large, and quick to make again.
        size = plain.compact(also_drop=["scores"]) + inputs["image"].nbytes
        self._free_bytes += held
        if size <= self._free_bytes:
            self._free_bytes -= size
            self._kept[inputs["image_id"]] = plain, size


def run_trials(
    trials: Sequence[Trial],
    scoring: Scoring,
    output: str,
    *,
    timed_images: int = 0,
    encodings: Encodings | None = None,
    on_image: OnImage | None = None,
) -> None:
    """Fill in the trials from the graph's value `output`. Every process ends with all results.

    Args:
        on_image: gets each image's dict, and its plain activations in the first trial's model.
    """
    data = scoring.data
    if not data.labelled:
        raise InputError(f"The data set '{data.name}' has no labels to score this model against.")
    by_model = defaultdict(list)
    for trial in trials:
        data.check(trial.conditioned)
        by_model[trial.conditioned.model].append(trial)
    for sharing in by_model.values():
        also = on_image if sharing[0] is trials[0] else None
        _run_one_model(sharing, scoring, output, timed_images, encodings or Encodings(), also)
    for trial in trials:
        if trial.doubts is not None:
            trial.doubts = dict(ChainMap(*comm.all_gather(trial.doubts)))
        shards = comm.all_gather((trial.results, trial.statuses))
        trial.results = [result for results, _ in shards for result in results]
        trial.statuses = sum((statuses for _, statuses in shards), Counter())


def _run_one_model(
    trials: list[Trial],
    scoring: Scoring,
    output: str,
    timed_images: int,
    encodings: Encodings,
    on_image: OnImage | None,
) -> None:
    data = scoring.data
    labelled = {record["image_id"] for record in data.labelled}
    quiet = not comm.is_main_process()
    batches = tqdm(data.batches(trials[0].cfg), desc=data.name, unit="image", disable=quiet)
    images = (inputs for (inputs,) in batches if inputs["image_id"] in labelled)
    variants = [trial.conditioned for trial in trials]
    store = store_for_trials(variants, trials[0].cfg.EVIDENCE.DISK_CACHE_GB)
    for inputs, fresh in variants[0].encode_all(trimming_heap(images)):
        fresh.store = store
        with encodings.of(inputs, fresh) as shared:
            plain_results: dict[str, list[dict[str, Any]]] = {}
            for trial in trials:
                evidence, value = trial.evidence_for(inputs), trial.output or output
                predicted = trial.conditioned.predict(shared, evidence, value)
                if predicted["conditioning"] == "conditioned":
                    trial.results += scoring.collect(predicted, inputs)
                else:
                    if value not in plain_results:
                        plain_results[value] = scoring.collect(predicted, inputs)
                    trial.results += plain_results[value]
                trial.statuses[predicted["conditioning"]] += 1
                if trial.doubts is not None:
                    trial.doubts[inputs["image_id"]] = _doubt(trial, shared, evidence)
                if len(trial.seconds) < timed_images and not trial.study:
                    trial.seconds.append(_time(trial.conditioned, {**inputs, "evidence": evidence}))
            if on_image:
                on_image(inputs, shared)


def _doubt(trial: Trial, plain: Activations, evidence: Evidence) -> float:
    conditioned = trial.conditioned
    with conditioned.inference():
        found = doubt(trial.cfg, conditioned.model, plain, conditioned.resolve(evidence).claims)
    return found.score if found else 0.0


def _time(conditioned: ConditionedModel, inputs: dict[str, Any]) -> float:
    start = time.perf_counter()
    conditioned([inputs])
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start

"""The time, memory and accuracy of each way to predict, interleaved on the same images."""

import random
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import torch
from detectron2.config import CfgNode
from tabulate import tabulate
from tqdm import tqdm

from ...conditioning.shared_state import cpu_threads
from ...data.files.images import read_image
from ...errors import InputError, suggestion
from ...evaluation import EvaluationSet
from ...evaluation.metrics.base import Scoring
from ...inference import EvidencePredictor
from ...outputs.base import Result
from ...runtime.parameters import device_of
from .contestants import (
    ENCODED,
    IN_PYTORCH,
    NAIVE,
    PLAIN,
    STOCK,
    STOCK_PIPELINE,
    TWO_STEPS,
    UNREFINED,
    Contestant,
    contestants,
    default_name,
)
from .measuring import describe_hardware, peak_bytes, timed, with_spread
from .peers import PEERS


@dataclass
class _Row:
    contestant: Contestant
    peak_bytes: int = 0
    conditioned: int = 0
    seconds: list[float] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)


def benchmark_inference(cfg: CfgNode, dataset: str, images: int, only: Collection[str] = ()) -> str:
    """Time each contestant on a data set. Returns a report in Markdown.

    Args:
        images: how many to time, from the first.
        only: the contestants to keep, by their first word. By default, all but the peers.
    """
    predictor = EvidencePredictor(cfg)
    model, device = predictor.model, device_of(predictor.model)
    data = EvaluationSet(cfg, dataset, model)
    data.check(predictor.conditioned)
    spare, data.records = data.labelled[::-1][:2], data.labelled[:images]
    if not data.records:
        raise InputError(f"The data set '{dataset}' has no labels to score this model against.")
    rows = _choose([_Row(contestant) for contestant in contestants(predictor)], only)
    scoring = data.task.scoring(cfg, data)
    weights = sum(tensor.nbytes for tensor in chain(model.parameters(), model.buffers()))

    with cpu_threads(cfg.EVIDENCE.CPU_THREADS):
        # No image is both warmed up on and timed, unless there are no others.
        for row in tqdm(rows, desc="warm-up", unit="contestant"):
            for record in spare[: 1 + (row.contestant.name == "torch.compile")]:
                call = row.contestant.prepare(
                    read_image(record["file_name"], "BGR"), record["evidence"]
                )
                if row.contestant.on_request:
                    call()
                else:
                    row.peak_bytes = weights + peak_bytes(call, device)
        _time_interleaved(rows, scoring, device)
        hardware = describe_hardware(device)
    header = f"{data.description}. {hardware}. Medians, with quartiles in brackets."
    return f"{header}\n\n{_table(rows, scoring)}\n\n{_ratios(rows, default_name(predictor))}\n"


def _choose(rows: list[_Row], only: Collection[str]) -> list[_Row]:
    words = [row.contestant.name.split()[0].rstrip(",") for row in rows]
    for word in set(only) - set(words):
        raise InputError(f"--only: no contestant is '{word}'.{suggestion(word, words)}")
    pairs = zip(rows, words, strict=True)
    return [row for row, word in pairs if word in only or not (only or row.contestant.on_request)]


def _time_interleaved(rows: list[_Row], scoring: Scoring, device: torch.device) -> None:
    # Each call leaves caches and free memory to the next, so none may always follow the same one.
    rng = random.Random(0)
    for record in tqdm(scoring.data.records, desc="time", unit="image"):
        image = read_image(record["file_name"], "BGR")
        described = {**record, "height": image.shape[0], "width": image.shape[1]}
        for row in rng.sample(rows, len(rows)):
            seconds, output = timed(row.contestant.prepare(image, record["evidence"]), device)
            row.seconds.append(seconds)
            row.conditioned += output.get("conditioning") == "conditioned"
            row.results += scoring.collect(output, described)


def _table(rows: list[_Row], scoring: Scoring) -> str:
    measure, once = scoring.measures[0], np.ones((1, len(scoring.data.records)), dtype=int)
    lines = [
        [
            row.contestant.name,
            row.contestant.precision,
            with_spread(row.seconds, 3),
            # The encoded image was there before the call.
            ""
            if row.contestant.name == ENCODED or not row.peak_bytes
            else f"{row.peak_bytes / 1e6:.0f}",
            f"{scoring.scores(row.results, measure, details=False).resampled(once)[0]:.2f}",
            row.conditioned or "",
        ]
        for row in rows
    ]
    columns = ["contestant", "precision", "seconds", "peak MB", str(measure), "conditioned"]
    return tabulate(lines, columns, tablefmt="github", disable_numparse=True)


def _ratios(rows: list[_Row], default: str) -> str:
    """A table of time and memory ratios. Those of times are taken image by image."""
    by_key = {(row.contestant.name, row.contestant.precision): row for row in rows}
    lines = []
    for precision in dict.fromkeys(row.contestant.precision for row in rows):
        pairs = [
            (PLAIN, (STOCK, "exact")),
            (default, (STOCK, "exact")),
            ("posterior, on the stock model", (STOCK, "exact")),
            (default, (PLAIN, precision)),
            ("posterior", (PLAIN, precision)),
            (TWO_STEPS, (NAIVE, "exact")),
            (default, (IN_PYTORCH, precision)),
            *((default, (name, precision)) for name in PEERS),
            (default, (STOCK_PIPELINE, "exact")),
            (default, (UNREFINED, precision)),
            (ENCODED, (default, precision)),
        ]
        for name, other in dict.fromkeys(pairs):
            above, below = by_key.get((name, precision)), by_key.get(other)
            if above and below and above is not below:
                time = with_spread(np.divide(above.seconds, below.seconds))
                memory = (
                    ""
                    if name == ENCODED or not below.peak_bytes
                    else f"{above.peak_bytes / below.peak_bytes:.2f}"
                )
                lines.append([f"{name} / {other[0]}", precision, time, memory])
    columns = ["ratio", "precision", "time", "peak memory"]
    return tabulate(lines, columns, tablefmt="github", disable_numparse=True)

"""Detectron2's evaluation loop, around a conditioned model."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from detectron2.evaluation import DatasetEvaluator, inference_on_dataset
from detectron2.utils import comm

from ..conditioning import STATUSES, ConditionedModel
from .evaluation_set import EvaluationSet

RESULTS_VERSION = 1


class EvidenceEvaluator(DatasetEvaluator):
    """Counts what became of each image's evidence. Detectron2 prints numbers only."""

    def __init__(self, data: EvaluationSet) -> None:
        self._labels = {
            "oracle_tags": int(data.oracle_tags),
            "training_images_left_out": data.left_out,
        }
        self.reset()

    def reset(self) -> None:
        self._counts: Counter[str] = Counter()

    def process(self, inputs: list[dict], outputs: list[dict]) -> None:
        self._counts.update(output["conditioning"] for output in outputs)

    def evaluate(self) -> dict[str, Any]:
        counts: Counter[str] = sum(comm.all_gather(self._counts), Counter())
        return {"evidence": {**{status: counts[status] for status in STATUSES}, **self._labels}}


def evaluate(
    conditioned: ConditionedModel,
    data: EvaluationSet,
    output_dir: str,
    evaluator: DatasetEvaluator,
) -> dict[str, Any]:
    """Score the model, and write Detectron2's usual files and `results.json`."""
    data.check(conditioned)
    evaluators = [evaluator, EvidenceEvaluator(data)]
    results = inference_on_dataset(conditioned, data.batches(), evaluators)
    if comm.is_main_process():
        header = {"format_version": RESULTS_VERSION, "method": conditioned.method}
        write_json(
            Path(output_dir, "results.json"), {**header, "data": data.description, **results}
        )
    return results


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Scores that are undefined (NaN) become null, so that any JSON reader takes the file."""
    cleaned = json.loads(json.dumps(content), parse_constant=lambda _: None)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(cleaned, indent=2) + "\n")

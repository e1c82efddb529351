"""The evaluator of a task's own measures and of the energy, and its `resamples.json`."""

import hashlib
from pathlib import Path
from typing import Any

from ..consistency import ConsistencyEnergy
from ..outputs.base import Result
from .energy import energy_scores
from .json_files import write_json
from .metrics.base import GatheringEvaluator, Scoring
from .resampling import draw_counts

RESAMPLES_VERSION = 1
RESAMPLES_FILE = "resamples.json"


class MeasureEvaluator(GatheringEvaluator):
    def __init__(
        self, scoring: Scoring, energy: ConsistencyEnergy | None, resamples: int, output_dir: str
    ) -> None:
        """With `energy`, it takes the outputs of `WithEnergy`."""
        self._scoring, self._energy, self._resamples = scoring, energy, resamples
        self._path = Path(output_dir, RESAMPLES_FILE)
        data = scoring.data
        self._labelled = {record["image_id"] for record in data.labelled}
        # Energy needs no labels.
        self._images = [record["image_id"] for record in data.labelled or data.records]

    def process(self, inputs: list[dict], outputs: list[dict]) -> None:
        for one, output in zip(inputs, outputs, strict=True):
            labelled = one["image_id"] in self._labelled
            self.results.append(
                {
                    "image_id": one["image_id"],
                    "task": self._scoring.collect(output, one) if labelled else [],
                    **{key: output[key] for key in ("inconsistency", "energy") if key in output},
                }
            )

    def summarize(self, results: list[Result]) -> dict[str, Any]:
        scoring, collected = self._scoring, [one for result in results for one in result["task"]]
        measures = scoring.measures if self._labelled else []
        scores = {one: scoring.scores(collected, one, details=False) for one in measures}
        if self._energy:
            by_image = {result["image_id"]: result for result in results}
            scores |= energy_scores(self._energy, map(by_image.__getitem__, self._images), scores)
        counts = draw_counts(len(self._images), self._resamples)
        samples = {measure: one.resampled(counts).tolist() for measure, one in scores.items()}
        if self._resamples:
            content = {
                "format_version": RESAMPLES_VERSION,
                "data": scoring.data.description,
                "images": hashlib.sha256(repr(self._images).encode()).hexdigest(),
                "measures": {
                    str(one): {"is_error": one.is_error, "samples": samples[one]} for one in samples
                },
            }
            write_json(self._path, content)
        return {"measures": {str(measure): values[0] for measure, values in samples.items()}}

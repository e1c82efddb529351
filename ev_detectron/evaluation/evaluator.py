"""Detectron2's evaluation loop, around a conditioned model."""

from collections import Counter
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, inference_on_dataset
from detectron2.utils import comm

from ..conditioning import STATUSES, ConditionedModel
from ..consistency import ConsistencyEnergy
from ..errors import require
from ..inference.energy import WithEnergy
from .evaluation_set import EvaluationSet
from .json_files import write_json
from .measures import RESAMPLES_FILE, MeasureEvaluator

RESULTS_VERSION = 1


class EvidenceEvaluator(DatasetEvaluator):
    """Counts what became of each image's evidence. Detectron2 prints numbers only."""

    def __init__(self, data: EvaluationSet) -> None:
        self._labels = {
            "oracle_tags": int(data.oracle_tags),
            "oracle_counts": int(data.oracle_counts),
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
    cfg: CfgNode,
    conditioned: ConditionedModel,
    data: EvaluationSet,
    output_dir: str,
    evaluator: DatasetEvaluator | None = None,
    energy: ConsistencyEnergy | None = None,
) -> dict[str, Any]:
    """Score the model, and write Detectron2's usual files and `results.json`.

    Args:
        evaluator: in place of the task's own.
    """
    data.check(conditioned)
    resamples = cfg.EVIDENCE.TEST.RESAMPLES
    require("EVIDENCE.TEST.RESAMPLES", {" must be from 0 to 10000": 0 <= resamples <= 10_000})
    scoring = data.task.scoring(cfg, data)
    evaluator = evaluator or scoring.evaluator(output_dir)
    evaluators = [*filter(None, [evaluator]), EvidenceEvaluator(data)]
    if not evaluator or energy or resamples or cfg.EVIDENCE.TEST.BOUNDARIES:
        evaluators.append(MeasureEvaluator(scoring, energy, resamples, output_dir))
    if comm.is_main_process():
        # An earlier run's would pass for this one's.
        Path(output_dir, RESAMPLES_FILE).unlink(missing_ok=True)
    model = WithEnergy(conditioned, energy) if energy else conditioned
    results = inference_on_dataset(model, data.batches(size=conditioned.batch_size), evaluators)
    if comm.is_main_process():
        header = {"format_version": RESULTS_VERSION, "method": conditioned.method}
        write_json(
            Path(output_dir, "results.json"), {**header, "data": data.description, **results}
        )
    return results

"""Detectron2's evaluation loop around a conditioned model, and the files that it writes."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, inference_on_dataset
from detectron2.utils import comm

from ..conditioning import STATUSES, ConditionedModel
from ..consistency import ConsistencyEnergy
from ..data.files.label_files import CLASS_INDICES_KEY
from ..errors import InputError, require
from ..inference.energy import WithEnergy
from ..outputs.base import Result
from .energy import energy_scores
from .evaluation_set import EvaluationSet
from .json_files import write_json
from .resampling import draw_counts
from .stored_features import storing_frozen_features

RESULTS_VERSION = RESAMPLES_VERSION = 1
RESAMPLES_FILE = "resamples.json"


class EvidenceEvaluator(DatasetEvaluator):
    """Collects each output once, for the task's scores, the energy and the counts of statuses."""

    def __init__(
        self,
        cfg: CfgNode,
        data: EvaluationSet,
        output_dir: Path,
        energy: ConsistencyEnergy | None = None,
        *,
        stock_files: bool = True,
    ) -> None:
        """
        Args:
            energy: if given, the outputs are those of `WithEnergy`.
            stock_files: whether to give Detectron2's usual files and scores for the task.
        """
        self._data, self._scoring = data, data.task.scoring(cfg, data)
        self._output_dir, self._energy, self._stock_files = output_dir, energy, stock_files
        self._resamples = resamples = cfg.EVIDENCE.TEST.RESAMPLES
        require("EVIDENCE.TEST.RESAMPLES", {" must be from 0 to 10000": 0 <= resamples <= 10_000})
        # Detectron2 has no evaluator for dense domains.
        no_others = stock_files and data.labels.are_domains
        self._measured = bool(no_others or energy or resamples or cfg.EVIDENCE.TEST.BOUNDARIES)
        self._labelled = {record["image_id"] for record in data.labelled}
        self.reset()

    def reset(self) -> None:
        self._images: dict[Any, dict[str, Any]] = {}

    def process(self, inputs: list[dict], outputs: list[dict]) -> None:
        for image, output in zip(inputs, outputs, strict=True):
            kept = {
                k: output[k] for k in ("conditioning", "inconsistency", "energy") if k in output
            }
            if self._stock_files:
                kept["results"] = self._scoring.collect_for_files(output, image)
            elif self._measured and image["image_id"] in self._labelled:
                kept["results"] = self._scoring.collect(output, image)
            self._images[image["image_id"]] = kept

    def evaluate(self) -> dict[str, Any]:
        images = {key: kept for shard in comm.gather(self._images) for key, kept in shard.items()}
        if not comm.is_main_process():
            return {}
        self._output_dir.mkdir(parents=True, exist_ok=True)
        # An earlier run's file would be taken for this run's.
        (self._output_dir / RESAMPLES_FILE).unlink(missing_ok=True)
        results = [result for kept in images.values() for result in kept.get("results", [])]
        scores = self._scoring.write_files(results, self._output_dir) if self._stock_files else {}
        statuses = Counter(kept["conditioning"] for kept in images.values())
        scores["evidence"] = {
            **{status: statuses[status] for status in STATUSES},
            # Detectron2 prints numbers only.
            "oracle_tags": int(self._data.oracle_tags),
            "oracle_counts": int(self._data.oracle_counts),
            "training_images_left_out": self._data.left_out,
        }
        if self._measured:
            scores["measures"] = self._measures(images, results)
        return scores

    def _measures(self, images: dict[Any, dict], results: list[Result]) -> dict[str, float]:
        """The task's measures and the energy's. Writes their resamples, if any are asked for."""
        scoring, data = self._scoring, self._data
        results = [result for result in results if result["image_id"] in self._labelled]
        measures = scoring.measures if self._labelled else []
        scores = {measure: scoring.scores(results, measure, details=False) for measure in measures}
        # The energy needs no labels.
        image_ids = [record["image_id"] for record in data.labelled or data.records]
        if self._energy:
            scores |= energy_scores(self._energy, [images[key] for key in image_ids], scores)
        counts = draw_counts(len(image_ids), self._resamples)
        resampled = {
            str(measure): {
                "is_error": measure.is_error,
                "samples": score.resampled(counts).tolist(),
            }
            for measure, score in scores.items()
        }
        if self._resamples:
            header = {"format_version": RESAMPLES_VERSION, "data": data.description}
            header["images"] = hashlib.sha256(repr(image_ids).encode()).hexdigest()
            write_json(self._output_dir / RESAMPLES_FILE, {**header, "measures": resampled})
        return {name: measure["samples"][0] for name, measure in resampled.items()}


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
        evaluator: gives the task's scores and files, in place of the usual ones.
    """
    if evaluator and any(CLASS_INDICES_KEY in record for record in data.records):
        raise InputError(
            f"The classes of '{data.name}' are not numbered as the model's, which an evaluator of "
            "your own would not know. List the same classes in the same order."
        )
    data.check(conditioned)
    folder = Path(output_dir)
    ours = EvidenceEvaluator(cfg, data, folder, energy, stock_files=evaluator is None)
    model = WithEnergy(conditioned, energy) if energy else conditioned
    batches = data.batches(size=conditioned.batch_size)
    with storing_frozen_features(conditioned, cfg.EVIDENCE.DISK_CACHE_GB):
        results = inference_on_dataset(model, batches, [evaluator, ours] if evaluator else [ours])
    if comm.is_main_process():
        header = {"format_version": RESULTS_VERSION, "method": conditioned.method}
        write_json(folder / "results.json", {**header, "data": data.description, **results})
    return results

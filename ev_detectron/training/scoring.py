"""Evaluating a model on `DATASETS.TEST`, during training or for `--eval-only`."""

import logging
import math
import os
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, print_csv_format
from detectron2.utils import comm
from tabulate import tabulate
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..conditioning import ConditionedModel
from ..consistency import ConsistentModel
from ..consistency.configured import build_energy, energy_paths
from ..data import register_config_datasets
from ..errors import InputError
from ..evaluation import EvaluationSet, evaluate
from ..loading.models import adapt_as_configured, ensure_class_names
from ..loading.refiners import attach_refiner
from ..modeling import EvidenceModel

logger = logging.getLogger(__name__)


def score_test_sets(
    cfg: CfgNode,
    module: nn.Module,
    evaluators: Sequence[DatasetEvaluator] | None,
    build_evaluator: Callable[[CfgNode, str], DatasetEvaluator | None],
) -> dict[str, Any]:
    """Return the results by data set name or, as Detectron2 does, those of the only data set.

    Args:
        module: a model, perhaps inside the wrappers that training puts around it.
        evaluators: one for each data set, in place of those from `build_evaluator`.
        build_evaluator: called once a data set has loaded. None stands for the task's default.
    """
    register_config_datasets(cfg)
    model = _unwrap(module, cfg)
    if not model.refinement:
        attach_refiner(model, cfg)
    conditioned = ConditionedModel(cfg, model)
    test_sets = [EvaluationSet(cfg, name, model) for name in cfg.DATASETS.TEST]
    energy = None
    try:
        energy = build_energy(cfg, model) if energy_paths(cfg) else None
    except InputError as error:
        logger.warning(f"The energy is left out. {error}")
    results: dict[str, Any] = OrderedDict()
    for data, evaluator in zip(test_sets, evaluators or [None] * len(test_sets), strict=True):
        folder = os.path.join(cfg.OUTPUT_DIR, "inference", data.name if len(test_sets) > 1 else "")
        evaluator = evaluator or build_evaluator(cfg, data.name)
        plain = None
        if cfg.EVIDENCE.TEST.ALSO_PLAIN and conditioned.method != "none":
            # It goes first, so that the files of a user's own evaluator are of the method.
            without = ConditionedModel(cfg, model, "none")
            plain = evaluate(cfg, without, data, os.path.join(folder, "plain"), evaluator)
        results[data.name] = evaluate(cfg, conditioned, data, folder, evaluator, energy)
        if comm.is_main_process():
            logger.info(f"Results of '{conditioned.method}' on {data.description}:")
            print_csv_format(results[data.name])
            if plain:
                logger.info(f"{data.description}:\n{_side_by_side(plain, results[data.name])}")
    return next(iter(results.values())) if len(results) == 1 else results


def _side_by_side(plain: dict[str, Any], conditioned: dict[str, Any]) -> str:
    """A table of each task's first score, which is its main one."""
    rows = []
    for task, scores in plain.items():
        if task != "evidence" and isinstance(scores, dict) and scores:
            name, before = next(iter(scores.items()))
            # Detectron2 gives no mask scores for a run without detections.
            after = conditioned.get(task, {}).get(name, math.nan)
            rows.append([f"{task} {name}", before, after, after - before])
    headers = ["", "without evidence", "with evidence", "gain"]
    return tabulate(rows, headers, "pipe", floatfmt=("", ".2f", ".2f", "+.2f"))


def _unwrap(module: nn.Module, cfg: CfgNode) -> EvidenceModel:
    if isinstance(module, DistributedDataParallel):
        # Test shards are uneven, so inference must not wait for other processes.
        module = module.module
        # Batch statistics differ between processes, and checkpoints hold those of rank 0.
        for buffer in module.buffers():
            torch.distributed.broadcast(buffer, src=0)
    if isinstance(module, ConsistentModel):
        return module.model
    if isinstance(module, EvidenceModel):
        return module
    model = adapt_as_configured(module, cfg)
    ensure_class_names(model, cfg)
    return model

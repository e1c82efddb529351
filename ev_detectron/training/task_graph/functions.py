"""Training F_Y, the learned cross-task functions."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from ...consistency import Term
from ...consistency.configured import FUNCTIONS_PREFIX, build_criterion, functions_of
from ...consistency.paths import Path as Route
from ...consistency.paths import path_name
from ...consistency.wrapper import ConsistentFunctions
from ...errors import require
from ...loading.weight_files import INFO_KEY, WEIGHTS_VERSION
from ...modeling import DomainModel
from ..base_trainer import BaseTrainer
from .rounds import Rounds
from .schedule import find_routes

logger = logging.getLogger(__name__)


class FunctionRounds(Rounds):
    """Trains the learned functions among `pairs`, and saves them as `functions/model_final.pth`.

    Untrained ones first train on their direct loss. Up to `max_rounds` rounds then follow.
    """

    def __init__(
        self, trainer: BaseTrainer, model: DomainModel, pairs: Sequence[Route], max_rounds: int = 0
    ) -> None:
        cfg = trainer.cfg
        self._model, self._functions = model, functions_of(model)
        self._untrained = self._functions.untrained(pairs)
        learned = [pair for pair in pairs if pair in self._functions.learned]
        routes = find_routes(learned, pairs, cfg.CONSISTENCY.GRAPH.MAX_LENGTH) if max_rounds else []
        super().__init__(
            _function_solver(cfg),
            trainer,
            self._functions,
            trainer.batches_for([*self._untrained, *(route[:2] for route in routes)]),
            None,
            routes=routes,
            max_rounds=max_rounds,
            folder=Path(cfg.OUTPUT_DIR, "functions"),
        )

    def objective(self, routes: Sequence[Route]) -> ConsistentFunctions:
        criterion = build_criterion(self.cfg, self._model, [Term(route[1:]) for route in routes])
        return ConsistentFunctions(self._model, self._functions, self._pairs(routes), criterion)

    def trained_parameters(self, routes: Sequence[Route]) -> Iterable[nn.Parameter]:
        functions = map(self._functions.function, self._pairs(routes))
        return [parameter for function in functions for parameter in function.parameters()]

    def run(self, *, resume: bool) -> None:
        """Train the functions, mark them as trained, and save them."""
        if self._untrained:
            logger.info(f"Training the functions {', '.join(map(path_name, self._untrained))}.")
        super().run(resume=resume)
        for pair in self._untrained:
            self._functions.function(pair).trained.fill_(True)
        self._functions.eval()
        if comm.is_main_process():
            weights = self._functions.state_dict(prefix=FUNCTIONS_PREFIX)
            info = {"format_version": WEIGHTS_VERSION}
            torch.save({"model": weights, INFO_KEY: info}, self.folder / "model_final.pth")

    def _pairs(self, routes: Sequence[Route]) -> Sequence[Route]:
        return [routes[0][:2]] if routes else self._untrained


def _function_solver(cfg: CfgNode) -> CfgNode:
    cfg, options = cfg.clone(), cfg.CONSISTENCY.FUNCTIONS
    positive = {f"{key} must be above 0": options[key] > 0 for key in ("MAX_ITER", "BASE_LR")}
    require("CONSISTENCY.FUNCTIONS.", positive)
    cfg.defrost()
    cfg.SOLVER.update(
        OPTIMIZER="AdamW",
        LR_SCHEDULER_NAME="WarmupCosineLR",
        BASE_LR=options.BASE_LR,
        MAX_ITER=options.MAX_ITER,
        WARMUP_ITERS=options.MAX_ITER // 20,
        WEIGHT_DECAY=0.01,
    )
    return cfg

"""Algorithm 1 from start to end: the cross-task functions, then the networks on the image."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from torch import nn

from ...consistency import ConsistentModel, Term
from ...consistency.configured import build_criterion, functions_of
from ...consistency.paths import Path as Route
from ...errors import InputError
from ...loading.checkpoint import EvidenceCheckpointer
from ...modeling import DomainModel
from ...modeling.trainable import trainable_values
from ..base_trainer import BaseTrainer
from ..energy_hook import calibrate
from .functions import FunctionRounds
from .rounds import Rounds
from .schedule import find_routes

logger = logging.getLogger(__name__)


class GraphTrainer(BaseTrainer):
    """Trains over the task graph, in rounds whose terms a `Schedule` chooses.

    `CONSISTENCY.TERMS` only adds edges to the task graph. With `functions_only`, training stops
    after the cross-task functions.

    Example:
        trainer = GraphTrainer(cfg)
        trainer.resume_or_load(resume=True)
        trainer.train()
    """

    def __init__(self, cfg: CfgNode, *, functions_only: bool = False) -> None:
        super().__init__(cfg)
        cfg, model = self.cfg, self.evidence_model
        if not isinstance(model, DomainModel) or not functions_of(model):
            raise InputError("The task graph has no edges. Set CONSISTENCY.GRAPH.DOMAINS or EDGES.")
        self._model, self._functions_only = model, functions_only
        self.label_domains = model.domains
        self._image_rounds = _ImageRounds(self, model)
        if not functions_only and not self._image_rounds.schedule.routes:
            raise InputError(
                f"No path within CONSISTENCY.GRAPH.MAX_LENGTH leads from any of {model.domains} "
                "that is not frozen."
            )
        # Refuse a wrong SOLVER now, and not after the functions have trained.
        self.build_lr_scheduler(cfg, self.build_optimizer(cfg, model))
        self.checkpointer = EvidenceCheckpointer(model, cfg.OUTPUT_DIR)

    def resume_or_load(self, resume: bool = True) -> None:
        """Load `MODEL.WEIGHTS`. With `resume`, `train` then continues from the rounds' state."""
        self.checkpointer.load(self.cfg.MODEL.WEIGHTS)
        self._prepare_loaded_model(resumed=False)
        self._resume = resume

    def train(self) -> Any:
        """Train the functions and then the model. Save it, and return its test results."""
        if not self._weights_loaded:
            self.resume_or_load(resume=False)
        cfg, model = self.cfg, self._model
        if not self._resume:
            self._image_rounds.forget()
        pairs, max_rounds = functions_of(model).pairs, cfg.CONSISTENCY.GRAPH.MAX_FUNCTION_ROUNDS
        functions = FunctionRounds(self, model, pairs, max_rounds)
        functions.run(resume=self._resume)
        if self._functions_only:
            logger.info(f"Wrote {functions.folder / 'model_final.pth'}.")
            return {}
        self._image_rounds.run(resume=self._resume)
        if self.calibration_set:
            calibrate(cfg, model, self.calibration_set)
        self.checkpointer.save("model_final")
        return self.test(cfg, model)


class _ImageRounds(Rounds):
    """Trains F_X, the networks on the image. All direct losses stay on, to hold shared layers."""

    def __init__(self, trainer: BaseTrainer, model: DomainModel) -> None:
        options, trainable = trainer.cfg.CONSISTENCY.GRAPH, trainable_values(model)
        networks = [("rgb", name) for name in model.domains if f"predicted_{name}" in trainable]
        super().__init__(
            trainer.cfg,
            trainer,
            model,
            trainer.batches_for([[name] for name in model.domains]),
            trainer.feature_cache,
            routes=find_routes(networks, functions_of(model).pairs, options.MAX_LENGTH),
            max_rounds=options.MAX_ROUNDS,
            folder=Path(trainer.cfg.OUTPUT_DIR, "graph"),
        )
        self._model = model
        self._trainable = {parameter for parameter in model.parameters() if parameter.requires_grad}

    def objective(self, routes: Sequence[Route]) -> ConsistentModel:
        terms = [Term(route[1:]) for route in routes]
        return ConsistentModel(self._model, build_criterion(self.cfg, self._model, terms))

    def trained_parameters(self, routes: Sequence[Route]) -> Iterable[nn.Parameter]:
        heads = self._model.dense_heads
        others = [name for name in heads.domains if routes and name != routes[0][1]]
        other_heads = nn.ModuleList(
            module for name in others for module in heads.exclusive_modules(name)
        )
        return self._trainable - set(other_heads.parameters())

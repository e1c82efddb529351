"""Algorithm 1 from start to end: the cross-task functions, and then the image's networks."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from ...consistency import ConsistentModel, Term
from ...consistency.configured import build_criterion, functions_of
from ...consistency.paths import Path as Route
from ...errors import InputError
from ...loading.checkpoint import EvidenceCheckpointer
from ...modeling import DomainModel
from ...modeling.trainable import trainable_values
from ..energy_hook import calibrate
from ..trainer import EvidenceTrainer
from .functions import FunctionRounds
from .rounds import Rounds
from .schedule import find_routes

logger = logging.getLogger(__name__)

_IMAGE = "rgb"


class GraphTrainer(EvidenceTrainer):
    """The schedule chooses the terms, so those of `CONSISTENCY.TERMS` only add to the graph.

    trainer = GraphTrainer(cfg)
    trainer.resume_or_load(resume=True)
    trainer.train()
    """

    def __init__(self, cfg: CfgNode, *, functions_only: bool = False) -> None:
        self._functions_only = functions_only
        super().__init__(cfg)
        model = self.evidence_model
        if not isinstance(model, DomainModel) or not functions_of(model):
            raise InputError("The graph has no edges. Set CONSISTENCY.GRAPH.DOMAINS or EDGES.")
        self._model = model
        if not functions_only and not _image_routes(cfg, model):
            raise InputError(
                f"No path within CONSISTENCY.GRAPH.MAX_LENGTH leads from any of {model.domains} "
                "that is not frozen."
            )

    def label_domains(self) -> list[str]:
        return self.evidence_model.domains

    def resume_or_load(self, resume: bool = True) -> None:
        # Rounds keep a state of their own, and the checkpoint in OUTPUT_DIR is only the result.
        super().resume_or_load(resume=False)
        self._resume = resume

    def train(self) -> Any:
        if not self._weights_loaded:
            self.resume_or_load(resume=False)
        cfg, model = self.cfg, self._model
        # Made first, so that a wrong setting is refused before anything trains.
        rounds = _ImageRounds(self, model, Path(cfg.OUTPUT_DIR, "graph"))
        if not self._resume:
            rounds.forget()
        pairs, max_rounds = functions_of(model).pairs, cfg.CONSISTENCY.GRAPH.MAX_FUNCTION_ROUNDS
        functions = FunctionRounds(cfg, self, model, self.batches_for, pairs, max_rounds=max_rounds)
        functions.run(resume=self._resume)
        if self._functions_only:
            logger.info(f"Wrote {functions.folder / 'model_final.pth'}.")
            return {}
        rounds.run(resume=self._resume)
        if self.calibration_set:
            calibrate(cfg, model, self.calibration_set)
        EvidenceCheckpointer(model, cfg.OUTPUT_DIR, save_to_disk=comm.is_main_process()).save(
            "model_final"
        )
        return self.test(cfg, model)


def _image_routes(cfg: CfgNode, model: DomainModel) -> list[Route]:
    trainable = trainable_values(model)
    networks = [(_IMAGE, name) for name in model.domains if f"predicted_{name}" in trainable]
    return find_routes(networks, functions_of(model).pairs, cfg.CONSISTENCY.GRAPH.MAX_LENGTH)


class _ImageRounds(Rounds):
    """F_X. Every direct loss stays on, so that shared layers go on serving all domains."""

    def __init__(self, trainer: GraphTrainer, model: DomainModel, folder: Path) -> None:
        cfg = trainer.cfg
        super().__init__(
            cfg,
            trainer,
            model,
            trainer.data_loader,
            trainer.feature_cache,
            routes=_image_routes(cfg, model),
            max_rounds=cfg.CONSISTENCY.GRAPH.MAX_ROUNDS,
            folder=folder,
        )
        self._model = model
        self._trainable = {parameter for parameter in model.parameters() if parameter.requires_grad}

    def objective(self, routes: Sequence[Route]) -> ConsistentModel:
        terms = [Term(route[1:]) for route in routes]
        return ConsistentModel(self._model, build_criterion(self.cfg, self._model, terms))

    def trained_parameters(self, routes: Sequence[Route]) -> Iterable[nn.Parameter]:
        heads = self._model.dense_heads
        others = [name for name in heads.domains if routes and name != routes[0][1]]
        resting = nn.ModuleList(module for name in others for module in heads.own_modules(name))
        return self._trainable - set(resting.parameters())

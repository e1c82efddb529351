"""Training on the joint loss: the primary task, the evidence heads and the consistency terms."""

import weakref
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import TrainerBase
from torch import nn

from ..consistency import ConsistentModel
from ..consistency.configured import (
    build_criterion,
    configured_terms,
    functions_of,
    label_domains,
    used_pairs,
)
from ..errors import InputError
from ..loading.checkpoint import EvidenceCheckpointer
from ..modeling import DomainModel
from .base_trainer import BaseTrainer
from .energy_hook import EnergyHook
from .task_graph.functions import FunctionRounds


class EvidenceTrainer(BaseTrainer):
    """`DefaultTrainer` with evidence heads and consistency terms, on CPUs too. It resumes exactly.

    Example:
        trainer = EvidenceTrainer(cfg)
        trainer.resume_or_load(resume=False)
        trainer.train()
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        cfg, model = self.cfg, self.evidence_model
        module: nn.Module = model
        if isinstance(model, DomainModel) and (terms := configured_terms(cfg)):
            module = ConsistentModel(model, build_criterion(cfg, model, terms))
        self.label_domains = label_domains(cfg)
        batches = self.batches_for([[name] for name in self.label_domains])
        self._trainer = self.build_step(cfg, module, batches, self.feature_cache)
        self.scheduler = self.build_lr_scheduler(cfg, self.optimizer)
        self.checkpointer = EvidenceCheckpointer(model, cfg.OUTPUT_DIR, trainer=weakref.proxy(self))
        if self.calibration_set:
            self.register_hooks([EnergyHook(cfg, model, self.calibration_set)])
        self.register_hooks(self.build_hooks())

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue from the last checkpoint in `OUTPUT_DIR`, or else start from `MODEL.WEIGHTS`."""
        super().resume_or_load(resume=resume)
        self._prepare_loaded_model(resumed=resume and self.checkpointer.has_checkpoint())
        self.data_loader.start_iter = self.start_iter
        # The saved rate belongs to the old schedule, and SOLVER.MAX_ITER may have grown.
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate
        self._resume = resume

    def train(self) -> Any:
        """Train any untrained cross-task functions that the config uses, and then the model."""
        if not self._weights_loaded:
            self.resume_or_load(resume=False)
        model, pairs = self.evidence_model, used_pairs(self.cfg)
        if isinstance(model, DomainModel) and functions_of(model).untrained(pairs):
            FunctionRounds(self, model, pairs).run(resume=self._resume)
        return super().train()

    def state_dict(self) -> dict[str, Any]:
        # v0.6 leaves the optimizer out. This is the key that later versions use.
        return {**TrainerBase.state_dict(self), "_trainer": self._trainer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "seed" not in state_dict.get("_trainer", {}):
            raise InputError(
                f"The last checkpoint in {self.cfg.OUTPUT_DIR} is not EvidenceTrainer's, so it "
                "cannot be resumed. Start from it with MODEL.WEIGHTS and another OUTPUT_DIR."
            )
        TrainerBase.load_state_dict(self, state_dict)
        try:
            self._trainer.load_state_dict(state_dict["_trainer"])
        except ValueError:
            raise InputError(
                f"The last checkpoint in {self.cfg.OUTPUT_DIR} trained other layers than this "
                "config does, so it cannot be resumed. Use the config that it began with, or start "
                "from it with MODEL.WEIGHTS and another OUTPUT_DIR."
            ) from None

"""A config's training losses, for a trainer and a mapper that know nothing of this package.

`TrainableModel.training_losses` calls it. The link is made in `training/__init__.py`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from detectron2.config import CfgNode
from torch import Tensor

from ..consistency import ConsistencyLoss
from ..consistency.configured import (
    attach_functions,
    build_criterion,
    configured_terms,
    functions_of,
    label_domains,
)
from ..consistency.paths import path_name, steps
from ..consistency.wrapper import losses_with_terms
from ..data.domain_labels import DomainLabels
from ..data.record_evidence import with_gathered_evidence
from ..domains import stored_origins
from ..errors import InputError
from ..evidence import Evidence
from ..loading.models import load_functions, name_classes, number_unnamed_classes
from ..modeling import DomainModel
from ..modeling.trainable import Batch, TrainableModel

# The domain that each key of a stock mapper's output labels.
_STOCK_LABELS = {"image": "rgb", "sem_seg": "sem_seg", "instances": "masks"}


class ConfiguredObjective:
    """Adds the labels that our mappers would have added to a batch, and returns all its losses.

    It is not an `nn.Module`, so it adds no keys to the model's checkpoints.
    """

    def __init__(self, model: TrainableModel, cfg: CfgNode) -> None:
        attach_functions(model, cfg)
        self._cfg = cfg.clone()
        self._domains = label_domains(cfg) if isinstance(model, DomainModel) else []
        self._domain_labels = DomainLabels(cfg, self._domains, model.num_classes)
        self._criterion: ConsistencyLoss | None = None
        self._started = False

    def __call__(
        self, model: TrainableModel, batch: Batch, known: Mapping[str, Any] | None
    ) -> dict[str, Tensor]:
        if not self._started:
            self._start(model)
        batch = [self._with_tags(model, inputs) for inputs in batch]
        if not isinstance(model, DomainModel):
            return model.losses(model.activations(batch, known))
        if self._domains and not any("domains" in inputs for inputs in batch):
            self._check_labels(model, batch)
            batch = [
                {**inputs, "domains": self._domain_labels.of_mapped(inputs)} for inputs in batch
            ]
        return losses_with_terms(model, self._criterion, batch, known)

    def _start(self, model: TrainableModel) -> None:
        """Finish setting up at the first batch, when weights and data sets have been loaded."""
        if not model.classes:
            name_classes(model, self._cfg)
        number_unnamed_classes(model)
        if terms := configured_terms(self._cfg):
            load_functions(model, self._cfg)
            if untrained := functions_of(model).untrained(steps(term.path for term in terms)):
                raise InputError(
                    f"CONSISTENCY.TERMS needs the learned function {path_name(untrained[0])}, "
                    "which is not trained. EvidenceTrainer trains it first. For another trainer, "
                    "run `ev-detectron graph --functions-only` with this config, and set "
                    "CONSISTENCY.FUNCTIONS.WEIGHTS to the file that it writes."
                )
            self._criterion = build_criterion(self._cfg, model, terms)
        self._started = True

    def _with_tags(self, model: TrainableModel, inputs: dict[str, Any]) -> dict[str, Any]:
        """Give an image without tags those of its objects or its label map."""
        # Our mappers give an `Evidence`, and have left out the tags that they could not be sure of.
        if isinstance(inputs.get("evidence"), Evidence):
            return inputs
        inputs = with_gathered_evidence(inputs, model.label_keys)
        labels = inputs["instances"].gt_classes if "instances" in inputs else inputs.get("sem_seg")
        has_tags = bool(replace(inputs["evidence"], captions=[], extra={}))
        if labels is None or has_tags:
            return inputs
        names = model.classes.names
        tags = [names[index] for index in labels.unique().tolist() if 0 <= index < len(names)]
        evidence = replace(inputs["evidence"], tags=tags, tags_exhaustive=bool(tags))
        return {**inputs, "evidence": evidence}

    def _check_labels(self, model: DomainModel, batch: Batch) -> None:
        given = {
            name for key, name in _STOCK_LABELS.items() if any(key in inputs for inputs in batch)
        }
        for name in self._domains:
            if not stored_origins(name, {*given, model.own_domain}):
                raise InputError(
                    f"This config trains on labels of {name}, and the batch has none, nor any to "
                    "derive them from. Detectron2's mapper reads only objects and label maps. Use "
                    "EvidenceTrainer, or give each input 'domains': its `Maps` by domain."
                )

"""The modules that a trainer steps: a model or a cross-task function, with its terms."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..domains import Maps, Targets
from ..errors import InputError
from ..modeling import DomainModel
from ..modeling.trainable import Batch
from .functions import CrossTaskFunctions
from .loss import ConsistencyLoss, mean_distance
from .paths import Path, path_name


def losses_with_terms(
    model: DomainModel,
    criterion: ConsistencyLoss | None,
    batch: Batch,
    known: Mapping[str, Any] | None = None,
) -> dict[str, Tensor]:
    """A batch's losses: the model's own, and the terms of `criterion` on its predictions."""
    values = model.activations(batch, known)
    losses = model.losses(values)
    if criterion is None:
        return losses
    predicted = {name: model.predicted(values, name) for name in criterion.domains}
    losses |= criterion(predicted, values["targets"])
    for term in criterion.terms if torch.is_grad_enabled() else []:
        if not losses[term.name].requires_grad and losses[term.name] > 0:
            raise InputError(
                f"CONSISTENCY.TERMS: {list(term.path)} can train nothing, as every layer behind "
                f"{' and '.join(term.predictions)} is frozen. Take those layers out of "
                "EVIDENCE.TRAIN.FROZEN, or remove the term."
            )
    return losses


class ConsistentModel(nn.Module):
    """Adds the consistency terms to a model's own losses. It goes inside DDP, not around it."""

    def __init__(self, model: DomainModel, criterion: ConsistencyLoss) -> None:
        super().__init__()
        self.model, self.criterion = model, criterion

    def forward(self, batch: Batch, known: Mapping[str, Any] | None = None) -> dict[str, Tensor]:
        """Compute a batch's losses. `known` holds values, such as cached features, to reuse."""
        return losses_with_terms(self.model, self.criterion, batch, known)

    def probe(
        self, batch: Batch, known: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Maps], Targets]:
        """Return the predictions and the labels that the terms read, by domain."""
        values = self.model.activations(batch, known)
        predicted = {name: self.model.predicted(values, name) for name in self.criterion.domains}
        return predicted, values["targets"]


class ConsistentFunctions(nn.Module):
    """Trains the functions of `pairs` on labels. Terms are for one function at a time."""

    def __init__(
        self,
        model: DomainModel,
        functions: CrossTaskFunctions,
        pairs: Sequence[Path],
        criterion: ConsistencyLoss,
    ) -> None:
        super().__init__()
        # Only the model's grid is used, so the model is not a submodule.
        self._activations = model.activations
        self.functions, self.pairs, self.criterion = functions, pairs, criterion

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Compute each function's direct loss, and the terms that start from its output."""
        targets, losses = self._activations(batch)["targets"], {}
        for pair in self.pairs:
            source, target = pair
            predicted = self.functions.along(pair, targets[source])
            losses[f"loss_{path_name(pair)}"] = mean_distance(target, predicted, targets[target])
            losses |= self.criterion({target: predicted}, targets)
        return losses

    def probe(self, batch: Batch) -> tuple[dict[str, Maps], Targets]:
        """Return the only function's output on the labels, and the labels, by domain."""
        targets, (pair,) = self._activations(batch)["targets"], self.pairs
        return {pair[1]: self.functions.along(pair, targets[pair[0]])}, targets

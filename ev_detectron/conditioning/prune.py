"""Pruning: the baseline that any other method has to beat."""

from functools import partial

import torch
from torch import Tensor

from ..evidence import Evidence
from ..modeling import Activations
from .method import CONDITIONING_REGISTRY, ConditioningMethod

# Has probability 0 after a softmax or sigmoid, yet is finite for any method that follows.
_RULED_OUT = -1e4


@CONDITIONING_REGISTRY.register()
class PruneMethod(ConditioningMethod):
    """Removes ruled-out classes before the softmax, so that their mass reaches the runner-up."""

    name = "prune"

    def uses(self, evidence: Evidence) -> bool:
        absent, sets = self.model.classes.resolve(evidence).absent, self.model.belief_sets
        # A pixel must keep some class, so evidence against all of them says nothing.
        everything = len(absent) == self.model.num_classes
        return bool(absent) and any(not (everything and beliefs.complete) for beliefs in sets)

    def __call__(self, activations: Activations, evidence: Evidence) -> Activations:
        absent = sorted(self.model.classes.resolve(evidence).absent)
        edits = {
            beliefs.name: partial(_rule_out, [beliefs.class_columns[index] for index in absent])
            for beliefs in self.model.belief_sets
        }
        return activations.vary(edits=edits)


def _rule_out(columns: list[int], logits: Tensor) -> Tensor:
    return logits.index_fill(1, torch.tensor(columns, device=logits.device), _RULED_OUT)

"""Pruning: the baseline that any other method has to beat."""

from functools import partial

import torch
from torch import Tensor

from ..evidence import Claim, ResolvedEvidence
from ..modeling import BeliefSet
from ..modeling.protocol import RULED_OUT
from ..runtime import Activations
from .method import CONDITIONING_REGISTRY, BeliefMethod, claims_by_set


@CONDITIONING_REGISTRY.register()
class PruneMethod(BeliefMethod):
    """Removes ruled-out classes before the softmax, so that their mass reaches the runner-up."""

    name = "prune"

    def uses(self, evidence: ResolvedEvidence) -> bool:
        return bool(self._ruled_out(evidence))

    def __call__(self, activations: Activations, evidence: ResolvedEvidence) -> Activations:
        edits = {
            beliefs.name: partial(_rule_out, [beliefs.columns[index] for index in absent])
            for beliefs, absent in self._ruled_out(evidence)
        }
        return activations.vary(edits=edits)

    def _ruled_out(self, evidence: ResolvedEvidence) -> list[tuple[BeliefSet, dict[int, Claim]]]:
        absent = sorted(evidence.known_tags.absent)
        return claims_by_set(self.model, dict.fromkeys(absent, Claim(False, tagged=True)))


def _rule_out(columns: list[int], logits: Tensor) -> Tensor:
    return logits.index_fill(1, torch.tensor(columns, device=logits.device), RULED_OUT)

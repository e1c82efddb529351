"""What an architecture provides so that every conditioning method can serve it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..evidence import ClassNames
from .graph import Activations, Graph, Stage
from .heads import EvidenceHeads


class BeliefSet(NamedTuple):
    """Class logits over regions, as a value of the graph.

    Attributes:
        name: the value's name. Its dimension 1 runs over logits.
        class_columns: the position there of each of the model's classes.
        complete: whether every region has one of those classes, with no "no object" besides.
    """

    name: str
    class_columns: Sequence[int]
    complete: bool = False


class EvidenceModel(nn.Module):
    """Base class of the meta-architectures that take evidence.

    Attributes:
        task: the key of its output: "instances", "sem_seg" or "caption".
        num_classes: how many classes the weights are for.
        classes: the names that tags refer to.
        evidence_heads: the auxiliary tasks. Each reads values of the graph by name.
        belief_sets: the class scores that `prune` edits.
        latent_features: the values that make up z.
        provenance: how the weights came to be. Checkpoints store it.
    """

    task: str = "instances"
    num_classes: int
    classes: ClassNames
    evidence_heads: EvidenceHeads
    belief_sets: Sequence[BeliefSet]
    latent_features: Sequence[str]
    provenance: dict[str, Any]

    def init_evidence(
        self, num_classes: int, evidence_heads: EvidenceHeads, class_names: Sequence[str]
    ) -> None:
        """Set the attributes that every architecture has alike."""
        self.num_classes = num_classes
        self.evidence_heads = evidence_heads
        self.provenance = {}
        self.classes = ClassNames([])
        if class_names:
            self.set_classes(ClassNames(class_names), "EVIDENCE.CLASS_NAMES")

    def set_classes(self, classes: ClassNames, source: str) -> None:
        if len(classes) != self.num_classes:
            raise InputError(
                f"{source} names {len(classes)} classes, but the config builds a model for "
                f"{self.num_classes}. Set NUM_CLASSES to match."
            )
        self.classes = classes

    def stages(self) -> list[Stage]:
        """Inference, from "inputs" to "outputs": Detectron2's lists of dicts, one an image."""
        raise NotImplementedError

    def graph(self) -> Graph:
        return Graph(self, self.stages())

    def activations(
        self, batched_inputs: list[dict[str, Any]], known: Mapping[str, Any] | None = None
    ) -> Activations:
        given = {"inputs": batched_inputs, **(known or {})}
        return Activations(self.graph(), given, differentiable=torch.is_grad_enabled())

    def head_losses(self, values: Activations) -> dict[str, Tensor]:
        evidence = [record.get("evidence") for record in values["inputs"]]
        return self.evidence_heads.training_losses(values, evidence, self.classes)

    def trains_primary_task(self) -> bool:
        """Whether anything but the evidence heads is left unfrozen."""
        others = (module for module in self.children() if module is not self.evidence_heads)
        return any(p.requires_grad for module in others for p in module.parameters())

    def prepare(self, training_records: Sequence[dict[str, Any]]) -> None:
        """Called before training, once the starting weights are loaded."""

    def losses(
        self, batched_inputs: list[dict[str, Any]], known: Mapping[str, Any] | None = None
    ) -> dict[str, Tensor]:
        """The joint training loss, with the same keys for every batch.

        Args:
            known: values of the graph that need not be computed again.
        """
        raise NotImplementedError

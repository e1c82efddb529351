"""Evidence heads: the auxiliary tasks whose labels are the evidence."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ...errors import InputError, suggestion
from ...evidence import ClassNames, Evidence, ResolvedEvidence
from ...registry import NamedRegistry
from ...runtime import Activations

# Entries are built as `head(cfg, input_shape)`, where `input_shape` maps the name of each feature
# that the model offers to its `ShapeSpec`.
EVIDENCE_HEAD_REGISTRY = NamedRegistry("evidence head")


class EvidenceHead(nn.Module):
    """Predicts one kind of evidence from the trunk. Its one loss serves training and test time.

    Attributes:
        in_feature: name of the feature that `loss` reads.
        extra_keys: the keys of `Evidence.extra` that it reads.
        has_weights: false after loading a checkpoint that lacks this head.
    """

    in_feature: str = "grid"
    extra_keys: Sequence[str] = ()
    has_weights: bool = True

    def prepare(self, training_evidence: Iterable[Evidence], classes: ClassNames) -> None:
        """Called once before a new head trains. Keep what it learns in buffers."""

    def target(self, evidence: Evidence, classes: ClassNames) -> Any | None:
        """This head's label for one image, or None if the evidence holds none."""
        raise NotImplementedError

    def training_target(self, evidence: Evidence, classes: ClassNames) -> Any | None:
        """As `target`, in a training step. It may refuse a label that it cannot learn from."""
        return self.target(evidence, classes)

    def loss(self, features: Tensor, targets: list[Any]) -> Tensor:
        """The mean loss over the images that have a target, whose features are the rows given."""
        raise NotImplementedError

    def trusted_loss(
        self, features: Tensor, target: Any, evidence: ResolvedEvidence, trust: Mapping[int, float]
    ) -> Tensor:
        """One image's `loss` at test time. Override it to give doubtful evidence less weight.

        Args:
            trust: by class index, the probability that its claim in `evidence.claims` is true.
                Unlisted claims are taken as true.
        """
        return self.loss(features, [target])

    def batch_loss(self, values: Activations, targets: Sequence[Any | None]) -> Tensor:
        """`loss` over the images of a training batch that have a target, which may be none."""
        # DistributedDataParallel needs a gradient for every parameter from every batch.
        loss = torch.zeros((), device=values.graph.device)
        loss = loss + sum(0 * parameter.sum() for parameter in self.parameters())
        if rows := [row for row, target in enumerate(targets) if target is not None]:
            loss = loss + self.loss(values[self.in_feature][rows], [targets[row] for row in rows])
        return loss


class EvidenceHeads(nn.ModuleDict):
    """A model's heads by name, each with its weight in the joint training loss."""

    def __init__(
        self, heads: Mapping[str, EvidenceHead], loss_weights: Mapping[str, float] | None = None
    ) -> None:
        super().__init__(heads)
        self.loss_weights = self.weights_by_head(loss_weights or {}, key="EVIDENCE.LOSS_WEIGHTS")

    def head(self, name: str) -> EvidenceHead:
        """`self[name]`, with its type."""
        return cast(EvidenceHead, self[name])

    def named_heads(self) -> list[tuple[str, EvidenceHead]]:
        """Each head with its name."""
        return [(name, self.head(name)) for name in self]

    def weights_by_head(self, given: Mapping[str, float], *, key: str) -> dict[str, float]:
        """Each head's weight, 1 unless `given` by the config's `key`."""
        for name, weight in given.items():
            if name not in self and name not in EVIDENCE_HEAD_REGISTRY:
                raise InputError(f"{key}.{name} names no head.{suggestion(name, self)}")
            if not isinstance(weight, int | float) or not weight >= 0:
                raise InputError(f"{key}.{name} must be a number from 0, not {weight!r}.")
        return {name: float(given.get(name, 1.0)) for name in self}

    def targets(self, evidence: Evidence, classes: ClassNames) -> dict[str, Any]:
        """The target of each head that `evidence` has one for."""
        self._check_extra(evidence)
        targets = {name: head.target(evidence, classes) for name, head in self.named_heads()}
        return {name: target for name, target in targets.items() if target is not None}

    def _check_extra(self, evidence: Evidence) -> None:
        declared = [key for _, head in self.named_heads() for key in head.extra_keys]
        for key in evidence.extra:
            if key not in declared:
                raise InputError(
                    f"No head in EVIDENCE.HEADS reads the extra evidence '{key}'."
                    + suggestion(str(key), declared)
                )

    def training_losses(
        self, values: Activations, evidence: Sequence[Any], classes: ClassNames
    ) -> dict[str, Tensor]:
        """`loss_<name>` for every head, over the images of the batch that have its label."""
        evidence = [Evidence.parse(item) for item in evidence]
        for item in evidence:
            self._check_extra(item)
        losses = {}
        for name, head in self.named_heads():
            if not self.loss_weights[name] and not any(True for _ in head.parameters()):
                continue
            loss = head.batch_loss(
                values, [head.training_target(item, classes) for item in evidence]
            )
            losses[f"loss_{name}"] = self.loss_weights[name] * loss
        return losses


def build_evidence_heads(cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> EvidenceHeads:
    """The heads of `EVIDENCE.HEADS`, for a model that offers the features in `input_shape`."""
    heads = {
        name: EVIDENCE_HEAD_REGISTRY.get(name)(cfg, input_shape) for name in cfg.EVIDENCE.HEADS
    }
    for name, head in heads.items():
        feature_shape(input_shape, head.in_feature, key=f"The in_feature of the '{name}' head")
    return EvidenceHeads(heads, cfg.EVIDENCE.LOSS_WEIGHTS)


def feature_shape(input_shape: Mapping[str, ShapeSpec], name: str, *, key: str) -> ShapeSpec:
    """The shape of the feature `name`. The error for an unknown one names the config's `key`."""
    if name not in input_shape:
        raise InputError(f"{key} must be one of {list(input_shape)}, not '{name}'.")
    return input_shape[name]

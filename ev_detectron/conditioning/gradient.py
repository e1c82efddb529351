"""The paper's methods (section 3.3): gradient steps on the evidence heads' losses."""

from functools import partial

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..errors import InputError
from ..evidence import Evidence
from ..modeling import Activations, EvidenceModel, select_parameters
from .method import CONDITIONING_REGISTRY, ConditioningMethod, NonFiniteStep

_OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}


class GradientMethod(ConditioningMethod):
    """Algorithm 1. A subclass says which tensors move, and how they enter the model."""

    name: str

    def __init__(self, cfg: CfgNode, model: EvidenceModel) -> None:
        super().__init__(cfg, model)
        self.key = f"EVIDENCE.{self.name.upper()}"
        self.options = options = cfg.EVIDENCE[self.name.upper()].clone()
        if not model.evidence_heads:
            raise InputError(
                f"The method '{self.name}' needs an evidence head, and EVIDENCE.HEADS is empty. "
                "This model can take 'prune' and 'none'."
            )
        if options.OPTIMIZER.lower() not in _OPTIMIZERS:
            raise InputError(
                f"{self.key}.OPTIMIZER must be SGD or Adam, not '{options.OPTIMIZER}'."
            )
        for key in ("STEPS", "LR", "L2_WEIGHT", "LOWERING_GAIN"):
            if not options[key] >= 0:
                raise InputError(f"{self.key}.{key} must be 0 or more.")
        if not options.TEMPERATURE > 0:
            raise InputError(f"{self.key}.TEMPERATURE must be above 0.")
        self.head_weights = model.evidence_heads.weights_by_head(
            options.HEAD_WEIGHTS, key=f"{self.key}.HEAD_WEIGHTS"
        )

    def start(self, activations: Activations) -> dict[str, Tensor]:
        """The tensors that move, at their starting point."""
        raise NotImplementedError

    def install(
        self, activations: Activations, moved: dict[str, Tensor], in_step: bool
    ) -> Activations:
        raise NotImplementedError

    def uses(self, evidence: Evidence) -> bool:
        return bool(self._targets(evidence))

    def __call__(self, activations: Activations, evidence: Evidence) -> Activations:
        targets = self._targets(evidence)
        start = self.start(activations)
        moved = {name: value.detach().clone().requires_grad_() for name, value in start.items()}
        optimizer = _OPTIMIZERS[self.options.OPTIMIZER.lower()](moved.values(), lr=self.options.LR)

        for _ in range(self.options.STEPS):
            with torch.enable_grad():
                loss = self._evidence_loss(self.install(activations, moved, in_step=True), targets)
                if self.options.L2_WEIGHT:
                    distance = sum((moved[k] - start[k].detach()).square().sum() for k in moved)
                    loss = loss + self.options.L2_WEIGHT * distance
            if not loss.isfinite():
                raise NonFiniteStep
            optimizer.zero_grad()
            # `inputs` keeps gradients out of the model's own parameters.
            loss.backward(inputs=list(moved.values()))
            optimizer.step()

        if not all(value.isfinite().all() for value in moved.values()):
            raise NonFiniteStep
        return self.install(activations, {k: v.detach() for k, v in moved.items()}, in_step=False)

    def _targets(self, evidence: Evidence) -> dict[str, object]:
        heads = self.model.evidence_heads
        targets = heads.targets(evidence, self.model.classes)
        targets = {name: target for name, target in targets.items() if self.head_weights[name]}
        for name in targets:
            if not heads.head(name).has_weights:
                raise InputError(
                    f"MODEL.WEIGHTS has no trained '{name}' head, which the method '{self.name}' "
                    "needs for this evidence. Train it, or use the method 'prune' or 'none'."
                )
        return targets

    def _evidence_loss(self, activations: Activations, targets: dict[str, object]) -> Tensor:
        losses = []
        for name, target in targets.items():
            head = self.model.evidence_heads.head(name)
            features = activations[head.in_feature]
            if head.in_feature == "presence":
                features = features / self.options.TEMPERATURE
                features.register_hook(self._rescale_presence_gradient)
            losses.append(self.head_weights[name] * head.loss(features, [target]))
        return torch.stack(losses).sum()

    def _rescale_presence_gradient(self, gradient: Tensor) -> Tensor:
        # Undoing the division keeps the size of a step the same at any temperature.
        gradient = gradient * self.options.TEMPERATURE
        return torch.where(gradient > 0, self.options.LOWERING_GAIN * gradient, gradient)

    def _check_reaches_heads(self, changed: set[str], key: str) -> None:
        """A head that the moved tensors don't reach would ignore its evidence in silence."""
        for name, head in self.model.evidence_heads.named_heads():
            if self.head_weights[name] and head.in_feature not in changed:
                raise InputError(
                    f"Nothing in {self.key}.{key} affects '{head.in_feature}', which the '{name}' "
                    f"head reads. Choose earlier ones, or set {self.key}.HEAD_WEIGHTS.{name} 0."
                )


@CONDITIONING_REGISTRY.register()
class WeightsMethod(GradientMethod):
    """ZW: steps on a private copy of the trunk's weights."""

    name = "weights"

    def __init__(self, cfg: CfgNode, model: EvidenceModel) -> None:
        super().__init__(cfg, model)
        chosen = select_parameters(model, self.options.LAYERS, key=f"{self.key}.LAYERS")
        graph = model.graph()
        self._check_reaches_heads(graph.downstream(parameters=chosen, in_step=True), "LAYERS")
        self.parameter_names = chosen

    def start(self, activations: Activations) -> dict[str, Tensor]:
        return {name: activations.parameter(name) for name in self.parameter_names}

    def install(
        self, activations: Activations, moved: dict[str, Tensor], in_step: bool
    ) -> Activations:
        return activations.vary(parameters=moved, differentiable=in_step)


@CONDITIONING_REGISTRY.register()
class LatentMethod(GradientMethod):
    """ZD: steps on z itself, held as an offset so that it composes with other methods."""

    name = "latent"

    def __init__(self, cfg: CfgNode, model: EvidenceModel) -> None:
        super().__init__(cfg, model)
        self.features = list(self.options.FEATURES or model.latent_features)
        if not set(self.features) <= set(model.latent_features):
            raise InputError(f"{self.key}.FEATURES must be among {list(model.latent_features)}.")
        changed = model.graph().downstream(self.features, in_step=True)
        self._check_reaches_heads(changed | set(self.features), "FEATURES")

    def start(self, activations: Activations) -> dict[str, Tensor]:
        return {name: torch.zeros_like(activations[name]) for name in self.features}

    def install(
        self, activations: Activations, moved: dict[str, Tensor], in_step: bool
    ) -> Activations:
        edits = {name: partial(torch.add, offset) for name, offset in moved.items()}
        return activations.vary(edits=edits, differentiable=in_step)

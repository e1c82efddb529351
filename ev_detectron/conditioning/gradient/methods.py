"""The paper's methods (section 3.3): gradient steps on the heads' losses, or on the beliefs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...errors import InputError, require
from ...evidence import Claim, ResolvedEvidence
from ...modeling import BeliefSet, EvidenceModel
from ...runtime import Activations
from ...runtime.activations import all_finite
from ...runtime.parameters import select_parameters
from ..method import CONDITIONING_REGISTRY, ConditioningMethod, NonFiniteStep, claims_by_set
from ..posterior.method import PosteriorMethod
from .belief_loss import belief_loss
from .flow import LossInputs, flow_step
from .imitation import imitate
from .overshoot import count_limits, object_limits
from .polyak import polyak_step
from .proposals import with_new_objects
from .trust import ClaimTrust

_OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "polyak": None, "flow": None}
_LOSSES = ("auto", "heads", "beliefs", "both")
# Steps have diverged once they multiply the loss by about this much.
_BLOW_UP = 10


class GradientMethod(ConditioningMethod):
    """Algorithm 1. A subclass says which tensors move, and how they enter the model."""

    name: str

    def __init__(self, cfg: CfgNode, model: EvidenceModel) -> None:
        super().__init__(cfg, model)
        self.key = f"EVIDENCE.{self.name.upper()}"
        self.options = options = cfg.EVIDENCE[self.name.upper()].clone()
        loss = options.LOSS.lower()
        if loss == "auto":
            loss = "heads" if model.evidence_heads else "beliefs"
        self.on_heads, self.on_beliefs = loss != "beliefs", loss != "heads"
        demands = {
            f"OPTIMIZER must be Flow, Polyak, SGD or Adam, not '{options.OPTIMIZER}'": (
                options.OPTIMIZER.lower() in _OPTIMIZERS
            ),
            f"LOSS must be one of {_LOSSES}, not '{options.LOSS}'": loss in _LOSSES,
            "LOSS must be beliefs, as EVIDENCE.HEADS is empty": (
                bool(model.evidence_heads) or not self.on_heads
            ),
            "LOSS must be heads, as this model scores no classes": (
                bool(model.belief_sets) or not self.on_beliefs
            ),
            "POSTERIOR_STEPS must be 0, as this model scores no classes": (
                bool(model.belief_sets) or not options.POSTERIOR_STEPS
            ),
            "TEMPERATURE must be above 0": options.TEMPERATURE > 0,
            **{
                f"{key} must be 0 or more": options[key] >= 0
                for key in (
                    "STEPS",
                    "POSTERIOR_STEPS",
                    "MET_LOSS",
                    "LR",
                    "L2_WEIGHT",
                    "LOWERING_GAIN",
                )
            },
        }
        require(f"{self.key}.", demands)
        weights = model.evidence_heads.weights_by_head(
            options.HEAD_WEIGHTS, key=f"{self.key}.HEAD_WEIGHTS"
        )
        self.head_weights = {
            name: weight if self.on_heads else 0.0 for name, weight in weights.items()
        }
        self._trust = ClaimTrust(cfg, model, options.TRUST_BIAS) if options.WEIGH_CLAIMS else None
        self._posterior = PosteriorMethod(cfg, model) if options.POSTERIOR_STEPS else None
        self.divergence_advice = f"Lower {self.key}.LR, which is {options.LR:g}."
        if _OPTIMIZERS[options.OPTIMIZER.lower()]:
            self.divergence_advice += (
                f" {options.OPTIMIZER}'s rate suits only the layers that it was chosen for. With "
                f"{self.key}.OPTIMIZER Flow, one rate suits all."
            )

    @classmethod
    def lacks(cls, model: EvidenceModel) -> str | None:
        if not model.latent_features:
            return "one of Detectron2's own meta-architectures and heads to take gradients through"
        return None if model.evidence_heads or model.belief_sets else "class scores or a head"

    def start(self, activations: Activations) -> dict[str, Tensor]:
        """The tensors that move, at their starting point."""
        raise NotImplementedError

    def install(
        self, activations: Activations, moved: dict[str, Tensor], in_step: bool
    ) -> Activations:
        """A variant that uses the `moved` tensors. It is differentiable if `in_step`."""
        raise NotImplementedError

    def scale(self, activations: Activations, name: str) -> Tensor:
        """The tensor against whose size a change in `name` is large or small."""
        raise NotImplementedError

    def uses(self, evidence: ResolvedEvidence) -> bool:
        if self._posterior:
            tags, evidence = _tags_and_rest(evidence)
            if self._posterior.uses(tags):
                return True
        return self._has_loss(evidence)

    def __call__(self, activations: Activations, evidence: ResolvedEvidence) -> Activations:
        if self._posterior:
            tags, evidence = _tags_and_rest(evidence)
            if self._posterior.uses(tags):
                activations = self._imitate(activations, self._posterior(activations, tags))
        return self._descend(activations, evidence) if self._has_loss(evidence) else activations

    def _has_loss(self, evidence: ResolvedEvidence) -> bool:
        return bool(self._targets(evidence) or self._claims(evidence))

    def _imitate(self, activations: Activations, teacher: Activations) -> Activations:
        """Step towards the class scores of `teacher`."""
        wanted = [(b, teacher[b.name]) for b in self.model.belief_sets if not b.augmented]
        moved = _leaves(self.start(activations))
        scales = self._scales(activations, moved)
        rerun = partial(self.install, activations, moved, in_step=True)
        steps = imitate(moved, scales, wanted, rerun, self.options.POSTERIOR_STEPS)
        return self._finish(activations, moved) if steps else activations

    def _descend(self, activations: Activations, evidence: ResolvedEvidence) -> Activations:
        """Step on the loss of the heads or beliefs."""
        options, optimizer_name = self.options, self.options.OPTIMIZER.lower()
        trust = self._trust(activations, evidence.claims) if self._trust else {}
        start = self.start(activations)
        moved = _leaves(start)
        kind = _OPTIMIZERS[optimizer_name]
        optimizer = kind(moved.values(), lr=options.LR, fused=True) if kind else None
        scales = {} if optimizer else self._scales(activations, moved)
        rerun = partial(self.install, activations, moved, in_step=True)
        history: list[float] = []
        while len(history) < options.STEPS:
            with torch.enable_grad():
                unmet, loss_inputs = self._evidence_loss(rerun(), evidence, trust)
                loss = unmet
                if options.L2_WEIGHT:
                    distance = sum((moved[k] - start[k].detach()).square().sum() for k in moved)
                    loss = loss + options.L2_WEIGHT * distance
            total, of_evidence = torch.stack([loss, unmet]).tolist()
            if not math.isfinite(total) or (history and of_evidence > _BLOW_UP * (history[0] + 1)):
                raise NonFiniteStep
            if of_evidence < options.MET_LOSS or not loss.requires_grad:
                break
            for value in moved.values():
                value.grad = None
            # `inputs` keeps gradients out of the model's own parameters.
            loss.backward(inputs=[*moved.values(), *loss_inputs.tensors])
            if optimizer:
                optimizer.step()
            elif optimizer_name == "flow":
                flow_step(moved, scales, loss_inputs, options.LR / options.STEPS, rerun)
            else:
                polyak_step(moved, scales, unmet.clamp(max=options.LR))
            history.append(of_evidence)

        if not history:
            return activations
        if options.LIMIT_OBJECTS:
            limits = object_limits(activations, self.model.belief_sets, evidence.claims)
        else:
            limits = count_limits(activations, self._claims(evidence))
        return self._finish(activations, moved).vary(edits=dict(limits))

    def _scales(self, activations: Activations, names: Iterable[str]) -> dict[str, Tensor]:
        return {name: self.scale(activations, name).float().square().mean() for name in names}

    def _finish(self, activations: Activations, moved: Mapping[str, Tensor]) -> Activations:
        if not all_finite(moved.values()):
            raise NonFiniteStep
        final = {name: value.detach() for name, value in moved.items()}
        stepped = self.install(activations, final, in_step=False)
        keeps = self.options.KEEP_PROPOSALS or self.options.LIMIT_OBJECTS
        if not keeps or "proposals" not in activations.graph.stages:
            return stepped
        keep = partial(with_new_objects, activations["proposals"])
        return stepped.vary(edits={"proposals": keep})

    def _evidence_loss(
        self, in_step: Activations, evidence: ResolvedEvidence, trust: Mapping[int, float]
    ) -> tuple[Tensor, LossInputs]:
        losses, read = [], set()
        for beliefs, claims in self._claims(evidence):
            read.add(beliefs.name)
            losses.append(belief_loss(in_step, beliefs, claims, trust))
        for name, target in self._targets(evidence).items():
            head = self.model.evidence_heads.head(name)
            read.add(head.in_feature)
            features = in_step[head.in_feature]
            if head.in_feature == "presence":
                features = features / self.options.TEMPERATURE
                features.register_hook(self._rescale_presence_gradient)
            loss = head.trusted_loss(features, target, evidence, trust)
            losses.append(self.head_weights[name] * loss)
        return torch.stack(losses).sum(), LossInputs.of(in_step, self.model.belief_sets, read)

    def _claims(self, evidence: ResolvedEvidence) -> list[tuple[BeliefSet, dict[int, Claim]]]:
        if not self.on_beliefs:
            return []
        by_set = claims_by_set(self.model, evidence.claims)
        return [(beliefs, claims) for beliefs, claims in by_set if not beliefs.augmented]

    def _targets(self, evidence: ResolvedEvidence) -> dict[str, object]:
        heads = self.model.evidence_heads
        if self._trust:
            # Its weight allows for a mention's being less reliable than a tag.
            evidence = evidence.with_mentions_as_tags
        targets = {
            name: target
            for name, target in evidence.head_targets.items()
            if self.head_weights[name]
        }
        for name in targets:
            if not heads.head(name).has_weights:
                raise InputError(
                    f"MODEL.WEIGHTS has no trained '{name}' head, which the method '{self.name}' "
                    "needs for this evidence. Train it, or use the method 'posterior'."
                )
        return targets

    def _rescale_presence_gradient(self, gradient: Tensor) -> Tensor:
        # Undoing the division keeps the size of a step the same at any temperature.
        gradient = gradient * self.options.TEMPERATURE
        return torch.where(gradient > 0, self.options.LOWERING_GAIN * gradient, gradient)

    def _check_reaches_loss(self, changed: set[str], key: str) -> None:
        """Refuse a loss that the moved tensors do not reach, as it would ignore the evidence."""
        scores = {beliefs.name for beliefs in self.model.belief_sets}
        if (self.on_beliefs or self._posterior) and not changed & scores:
            raise InputError(f"Nothing in {self.key}.{key} affects the class scores.")
        for name, head in self.model.evidence_heads.named_heads():
            if self.head_weights[name] and head.in_feature not in changed:
                raise InputError(
                    f"Nothing in {self.key}.{key} affects '{head.in_feature}', which the '{name}' "
                    f"head reads. Choose earlier ones, or set {self.key}.HEAD_WEIGHTS.{name} 0."
                )


def _leaves(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.detach().clone().requires_grad_() for name, value in tensors.items()}


def _tags_and_rest(evidence: ResolvedEvidence) -> tuple[ResolvedEvidence, ResolvedEvidence]:
    """Its tags and counts, and all else."""
    rest = replace(evidence, tags=[], absent_tags=[], counts={}, tags_exhaustive=False)
    return replace(evidence, captions=[], extra={}), rest


@CONDITIONING_REGISTRY.register()
class WeightsMethod(GradientMethod):
    """ZW: steps on a private copy of the trunk's weights."""

    name = "weights"

    def __init__(self, cfg: CfgNode, model: EvidenceModel) -> None:
        super().__init__(cfg, model)
        layers = self.options.LAYERS or self._default_layers()
        names = select_parameters(model.network, layers, key=f"{self.key}.LAYERS")
        chosen = set(map(model.network.get_parameter, names))
        self.parameter_names = [name for name, value in model.named_parameters() if value in chosen]
        changed = model.graph().downstream(parameters=self.parameter_names, in_step=True)
        self._check_reaches_loss(changed, "LAYERS")

    def _default_layers(self) -> list[str]:
        if self.on_heads:
            return ["backbone"]
        modules = self.model.network.named_modules()
        return [name for name, module in modules if module in self.model.classifiers]

    def scale(self, activations: Activations, name: str) -> Tensor:
        return activations.parameter(name)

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
        self._check_reaches_loss(changed | set(self.features), "FEATURES")

    def scale(self, activations: Activations, name: str) -> Tensor:
        return activations[name]

    def start(self, activations: Activations) -> dict[str, Tensor]:
        return {name: torch.zeros_like(activations[name]) for name in self.features}

    def install(
        self, activations: Activations, moved: dict[str, Tensor], in_step: bool
    ) -> Activations:
        edits = {name: partial(torch.add, offset) for name, offset in moved.items()}
        return activations.vary(edits=edits, differentiable=in_step)

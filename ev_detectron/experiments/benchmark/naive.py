"""The paper's algorithm, written naively: the slow reference for `weights` and `latent`."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...conditioning.gradient.belief_loss import belief_loss
from ...conditioning.gradient.flow import LossInputs, flow_step
from ...conditioning.gradient.polyak import polyak_step
from ...conditioning.method import claims_by_set
from ...evidence import Evidence, ResolvedEvidence
from ...modeling import EvidenceModel
from ...runtime import Activations


def naive_conditioning(
    model: EvidenceModel,
    inputs: dict[str, Any],
    evidence: Evidence,
    options: CfgNode,
    *,
    parameters: Sequence[str] | None = None,
    trust: Mapping[int, float] | None = None,
) -> dict[str, Any]:
    """Copy the model, step, predict. Each pass starts from the image, on the model's own layers.

    Args:
        options: `EVIDENCE.WEIGHTS` or `EVIDENCE.LATENT`.
        parameters: the names of those that move. Without any, z does.
        trust: by class index, the weight of its claim.
    """
    model = copy.deepcopy(model).eval().requires_grad_(False)
    moved: dict[str, Tensor] = {name: model.get_parameter(name) for name in parameters or []}
    z: dict[str, Tensor] = {}
    if not parameters:
        plain = model.activations([inputs])
        moved = z = {
            name: plain[name].clone() for name in options.FEATURES or model.latent_features
        }
    start = {name: value.clone() for name, value in moved.items()}
    tensors = [value.requires_grad_() for value in moved.values()]
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}.get(options.OPTIMIZER.lower())
    optimizer = kind(tensors, lr=options.LR) if kind else None
    fixed = {} if parameters else _proposals(plain)

    for _ in range(options.STEPS):
        with torch.enable_grad():
            values = model.activations([inputs], {**z, **fixed})
            for name in model.latent_features:
                # All of them, as a call of the backbone gives.
                values[name]
            unmet, read = _loss(model, values, evidence, options, trust or {})
            distance = sum(
                (moved[name] - start[name]).square().sum() for name in moved if options.L2_WEIGHT
            )
            loss = unmet + options.L2_WEIGHT * distance
        if unmet < options.MET_LOSS or not loss.requires_grad:
            break
        fixed = _proposals(values) if "proposals" in values else fixed
        for tensor in tensors:
            tensor.grad = None
        loss_inputs = LossInputs.of(values, model.belief_sets, read)
        loss.backward(inputs=[*tensors, *loss_inputs.tensors])
        if optimizer:
            optimizer.step()
            continue
        scales = {name: value.square().mean() for name, value in start.items()}
        if options.OPTIMIZER.lower() == "flow":
            rerun = partial(model.activations, [inputs], {**z, **fixed})
            flow_step(moved, scales, loss_inputs, options.LR / options.STEPS, rerun)
        else:
            polyak_step(moved, scales, unmet.clamp(max=options.LR))
    with torch.no_grad():
        return model.activations([inputs], z)["outputs"][0] if z else model([inputs])[0]


def _proposals(values: Activations) -> dict[str, Any]:
    return {"proposals": values["proposals"]} if "proposals" in values.graph.stages else {}


def _loss(
    model: EvidenceModel,
    values: Activations,
    evidence: Evidence,
    options: CfgNode,
    trust: Mapping[int, float],
) -> tuple[Tensor, set[str]]:
    """The loss, and the names of the values that it reads."""
    kind, heads = options.LOSS.lower(), model.evidence_heads
    kind = kind if kind != "auto" else "heads" if heads else "beliefs"
    resolved = ResolvedEvidence.of(evidence, model.classes, heads.targets)
    loss, read = torch.zeros((), device=values.graph.device), set()
    if kind != "heads":
        for beliefs, claims in claims_by_set(model, resolved.claims):
            loss = loss + belief_loss(values, beliefs, claims, trust)
            read.add(beliefs.name)
    for name, target in resolved.head_targets.items() if kind != "beliefs" else []:
        head = heads.head(name)
        features = values[head.in_feature]
        read.add(head.in_feature)
        if head.in_feature == "presence":
            features = features / options.TEMPERATURE
            features.register_hook(
                lambda g: options.TEMPERATURE * torch.where(g > 0, options.LOWERING_GAIN * g, g)
            )
        weight = options.HEAD_WEIGHTS.get(name, 1)
        loss = loss + weight * head.trusted_loss(features, target, resolved, trust)
    return loss, read

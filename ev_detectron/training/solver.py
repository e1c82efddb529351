"""The optimizers and learning rate schedules that Detectron2 lacks."""

from collections.abc import Mapping

import torch
from detectron2 import solver
from detectron2.config import CfgNode
from detectron2.solver.build import maybe_add_gradient_clipping
from fvcore.common.param_scheduler import ParamScheduler
from torch import nn

from ..errors import InputError


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """Build SGD or AdamW, as `SOLVER.OPTIMIZER` says, for the parameters that are not frozen."""
    options = cfg.SOLVER
    if options.OPTIMIZER.lower() == "sgd":
        return solver.build_optimizer(cfg, model)
    if options.OPTIMIZER.lower() != "adamw":
        raise InputError(f"SOLVER.OPTIMIZER must be SGD or AdamW, not '{options.OPTIMIZER}'.")
    groups = solver.get_default_optimizer_params(
        model,
        base_lr=options.BASE_LR,
        weight_decay_norm=options.WEIGHT_DECAY_NORM,
        bias_lr_factor=options.BIAS_LR_FACTOR,
        weight_decay_bias=options.WEIGHT_DECAY_BIAS,
    )
    adamw = maybe_add_gradient_clipping(cfg, torch.optim.AdamW)
    return adamw(groups, lr=options.BASE_LR, weight_decay=options.WEIGHT_DECAY, foreach=True)


def scale_learning_rates(
    optimizer: torch.optim.Optimizer, factors: Mapping[nn.Parameter, float]
) -> None:
    """Multiply the learning rates of some parameters, by moving each to a new parameter group."""
    for group in list(optimizer.param_groups):
        scaled = [weight for weight in group["params"] if weight in factors]
        group["params"] = [weight for weight in group["params"] if weight not in factors]
        for weight in scaled:
            rate = group["lr"] * factors[weight]
            optimizer.add_param_group({**group, "params": [weight], "lr": rate})


class _PolyDecay(ParamScheduler):
    def __init__(self, power: float, floor: float) -> None:
        self._power, self._floor = power, floor

    def __call__(self, where: float) -> float:
        return max(max(1 - where, 0) ** self._power, self._floor)


def build_lr_scheduler(cfg: CfgNode, optimizer: torch.optim.Optimizer) -> solver.LRMultiplier:
    """Build one of Detectron2's schedules, or DeepLab's `WarmupPolyLR`."""
    cfg = cfg.clone()
    cfg.defrost()
    options = cfg.SOLVER
    if options.LR_SCHEDULER_NAME in ("WarmupCosineLR", "WarmupPolyLR"):
        # The warm-up leads to the decayed rate, so one as long as the run would train nothing.
        options.WARMUP_ITERS = min(options.WARMUP_ITERS, options.MAX_ITER // 2)
    if options.LR_SCHEDULER_NAME != "WarmupPolyLR":
        return solver.build_lr_scheduler(cfg, optimizer)
    # The DeepLab project's class keeps the old MAX_ITER when a run resumes.
    multiplier = solver.WarmupParamScheduler(
        _PolyDecay(options.POLY_LR_POWER, options.POLY_LR_CONSTANT_ENDING),
        warmup_factor=options.WARMUP_FACTOR,
        warmup_length=options.WARMUP_ITERS / options.MAX_ITER,
        warmup_method=options.WARMUP_METHOD,
    )
    return solver.LRMultiplier(optimizer, multiplier=multiplier, max_iter=options.MAX_ITER)

"""DeepLab's learning rate schedule. Detectron2's own keeps the old MAX_ITER on resuming."""

import torch
from detectron2.config import CfgNode
from detectron2.solver import LRMultiplier, WarmupParamScheduler
from fvcore.common.param_scheduler import ParamScheduler


class _Poly(ParamScheduler):
    def __init__(self, power: float, floor: float) -> None:
        self._power, self._floor = power, floor

    def __call__(self, where: float) -> float:
        return max(max(1 - where, 0) ** self._power, self._floor)


def build_poly_scheduler(cfg: CfgNode, optimizer: torch.optim.Optimizer) -> LRMultiplier:
    solver = cfg.SOLVER
    multiplier = WarmupParamScheduler(
        _Poly(solver.POLY_LR_POWER, solver.POLY_LR_CONSTANT_ENDING),
        warmup_factor=solver.WARMUP_FACTOR,
        warmup_length=min(solver.WARMUP_ITERS / solver.MAX_ITER, 1.0),
        warmup_method=solver.WARMUP_METHOD,
    )
    return LRMultiplier(optimizer, multiplier=multiplier, max_iter=solver.MAX_ITER)

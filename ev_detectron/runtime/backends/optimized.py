"""The back ends that optimise heavy stages. They are for eval mode, and return float32."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import torch
from detectron2.modeling import ResNet
from torch import Tensor, nn

from ..parameters import device_of
from ..stage import Stage
from .arithmetic import in_bfloat16
from .base import Backend
from .cpu_kernels import with_cpu_kernels
from .fused_resnet import run_fused


class Float32Backend(Backend):
    """Folds a ResNet's norms into its convolutions, and on a CPU uses faster kernels."""

    name = "float32"

    @cached_property
    def _resnet_depths(self) -> dict[Any, int]:
        """The stems and stages of the model's ResNets, each with its place. A stem has 0."""
        resnets: list[Any] = [module for module in self.model.modules() if type(module) is ResNet]
        by_resnet = (enumerate([resnet.stem, *resnet.stages]) for resnet in resnets)
        return {part: depth for parts in by_resnet for depth, part in parts}

    def _resnet_depth(self, stage: Stage) -> int | None:
        return self._resnet_depths.get(stage.run) if isinstance(stage.run, nn.Module) else None

    def implementation(self, stage: Stage, *, adapted: bool) -> Callable[..., Any]:
        if not stage.heavy:
            return stage.run
        if self._resnet_depth(stage) is not None:
            return partial(run_fused, stage.run)
        if device_of(self.model).type == "cpu":
            return partial(with_cpu_kernels, stage.run, stage.modules)
        return stage.run

    def run(self, stage: Stage, inputs: list[Any], parameters: Mapping[str, Tensor]) -> Any:
        if stage.heavy and torch.is_grad_enabled():
            # Otherwise our kernels would also compute gradients for the weights that do not move.
            weights = (weight for module in stage.modules for weight in module.parameters())
            constants = {self.parameter_names[weight]: weight.detach() for weight in weights}
            parameters = {**constants, **parameters}
        return super().run(stage, inputs, parameters)


class BFloat16Backend(Float32Backend):
    """As `Float32Backend`, with heavy stages under autocast where that is accurate enough."""

    name = "bfloat16"

    def implementation(self, stage: Stage, *, adapted: bool) -> Callable[..., Any]:
        function = super().implementation(stage, adapted=adapted)
        # A gradient step can be smaller than what bfloat16 rounds away.
        in_step = adapted or torch.is_grad_enabled()
        # The stem and res2 would make most of the rounding error of a whole ResNet.
        if not stage.heavy or in_step or self._resnet_depth(stage) in (0, 1):
            return function
        return partial(in_bfloat16, function, stage.modules, device_of(self.model))

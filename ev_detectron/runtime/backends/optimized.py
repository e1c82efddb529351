"""The back ends that optimise heavy stages. They are for eval mode, and return float32."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any

import torch
from detectron2.modeling import ResNet
from torch import Tensor, nn

from ..parameters import device_of
from ..stage import Stage
from .arithmetic import gives_scores, has_bfloat16, in_bfloat16
from .base import Accelerator, Backend, accelerated
from .conversion import has_openvino
from .cpu_kernels import with_cpu_kernels
from .fused_resnet import run_fused
from .on_openvino import OnOpenVino

# The values of `EVIDENCE.RUNTIME`.
RUNTIMES = ("auto", "pytorch", "compile")
_MOST_COMPILED = 128


class Float32Backend(Backend):
    """Runs frozen modules on the fastest runtime, and what stays in PyTorch with faster kernels."""

    name = "float32"

    @cached_property
    def _resnet_depths(self) -> dict[Any, int]:
        """The stems and stages of the model's ResNets, each with its place. A stem has 0."""
        resnets: list[Any] = [module for module in self.model.modules() if type(module) is ResNet]
        by_resnet = (enumerate([resnet.stem, *resnet.stages]) for resnet in resnets)
        return {part: depth for parts in by_resnet for depth, part in parts}

    def _resnet_depth(self, part: Any) -> int | None:
        return self._resnet_depths.get(part) if isinstance(part, nn.Module) else None

    def _is_halved(self, stage: Stage, *, adapted: bool) -> bool:
        """Whether the stage computes in bfloat16."""
        return False

    def implementation(self, stage: Stage, *, adapted: bool) -> Callable[..., Any]:
        if not stage.heavy:
            return stage.run
        function, device = stage.faster_run or stage.run, device_of(self.model)
        if isinstance(function, nn.Module):
            function = partial(_call_accelerated, function)
        if device.type == "cpu" and self._resnet_depth(stage.run) is None:
            function = partial(with_cpu_kernels, function)
        if self._is_halved(stage, adapted=adapted):
            function = partial(in_bfloat16, function, stage.modules, device)
        return function

    def accelerator(self, stage: Stage, *, adapted: bool) -> Accelerator:
        device, halved = device_of(self.model), self._is_halved(stage, adapted=adapted)
        frozen = not adapted and not torch.is_grad_enabled()
        on_openvino = self.runtime == "auto" and device.type == "cpu" and has_openvino()

        def accelerate(module: nn.Module, **shapes: Any) -> Callable[..., Any]:
            is_resnet = self._resnet_depth(module) is not None
            in_pytorch = partial(run_fused, module) if is_resnet else module
            if frozen and self.runtime == "compile":
                return partial(_compiled_call(), module)
            # OpenVINO imitates no bfloat16, and would round a module's scores with the rest.
            keeps_autocast = halved and (not has_bfloat16(device) or gives_scores(module))
            if not frozen or not on_openvino or keeps_autocast:
                return in_pytorch
            return OnOpenVino(module, in_pytorch, "bf16" if halved else "f32", **shapes)

        return accelerate

    def run(self, stage: Stage, inputs: list[Any], parameters: Mapping[str, Tensor]) -> Any:
        if stage.heavy and torch.is_grad_enabled():
            # Otherwise our kernels would also compute gradients for the weights that do not move.
            weights = (weight for module in stage.modules for weight in module.parameters())
            constants = {self.parameter_names[weight]: weight.detach() for weight in weights}
            parameters = {**constants, **parameters}
        return super().run(stage, inputs, parameters)


class BFloat16Backend(Float32Backend):
    """As `Float32Backend`, with heavy stages in bfloat16 where that is accurate enough."""

    name = "bfloat16"

    def _is_halved(self, stage: Stage, *, adapted: bool) -> bool:
        # A gradient step can be smaller than what bfloat16 rounds away.
        in_step = adapted or torch.is_grad_enabled()
        # The stem and res2 would make most of the rounding error of a whole ResNet.
        return stage.heavy and not in_step and self._resnet_depth(stage.run) not in (0, 1)


def _call_accelerated(module: nn.Module, *inputs: Any) -> Any:
    return accelerated(module, multiple=getattr(module, "size_divisibility", 0))(*inputs)


@cache
def _compiled_call() -> Callable[..., Any]:
    """Dynamo reads the weights at each call, and compiles once for each kind of module."""
    compiled = torch.compile(lambda module, *inputs: module(*inputs), dynamic=True)

    def call(module: nn.Module, *inputs: Any) -> Any:
        with (
            torch._C.DisableTorchFunction(),
            torch._dynamo.config.patch(recompile_limit=_MOST_COMPILED),
        ):
            return compiled(module, *inputs)

    return call

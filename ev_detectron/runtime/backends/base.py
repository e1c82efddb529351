"""The interface of a back end, and the one that changes nothing."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call

from ..stage import Stage


class Backend:
    """Computes a model's stages with the model's own operations. Subclasses optimise them."""

    name = "exact"

    def __init__(self, model: nn.Module) -> None:
        self.model = model

    @cached_property
    def parameter_names(self) -> dict[Tensor, str]:
        """The name of each of the model's parameters."""
        return {parameter: name for name, parameter in self.model.named_parameters()}

    def implementation(self, stage: Stage, *, adapted: bool) -> Callable[..., Any]:
        """What to call for `stage.run`. `adapted` says whether a method has moved its weights."""
        return stage.run

    def run(self, stage: Stage, inputs: list[Any], parameters: Mapping[str, Tensor]) -> Any:
        """The stage's result, with `parameters` in place of the model's of those names."""
        function = self.implementation(stage, adapted=bool(parameters))
        if not parameters:
            return function(*inputs)
        stand_ins = {f"model.{name}": value for name, value in parameters.items()}
        return functional_call(_Caller(self.model), stand_ins, (function, inputs))


class _Caller(nn.Module):
    """Lets `functional_call` run any function of a model, not only its `forward`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable[..., Any], inputs: list[Any]) -> Any:
        return function(*inputs)

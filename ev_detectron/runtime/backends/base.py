"""The interface of a back end, and the one that changes nothing."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call

from ..stage import Stage

# From a module and `accelerated`'s keywords, to what computes it in the stage that is running.
Accelerator = Callable[..., Callable[..., Any]]
_ACCELERATOR: ContextVar[Accelerator | None] = ContextVar("accelerator", default=None)


def accelerated(
    module: nn.Module, *, regions: bool = False, multiple: int = 0, repeated: bool = False
) -> Callable[..., Any]:
    """What a stage calls in place of `module`, so that its back end may use another runtime.

    The module takes tensors, and returns one or a dict or tuple of them. Ask again in each run of
    the stage: the result keeps the weights of its first call.

    Args:
        regions: the inputs have any number of rows of one shape. Otherwise those with three or
            more dimensions are maps of any height and width.
        multiple: of which the sides of the smallest map must be one.
        repeated: whether it is called many times for an image, as for each box.
    """
    accelerator = _ACCELERATOR.get()
    return (
        accelerator(module, regions=regions, multiple=multiple, repeated=repeated)
        if accelerator
        else module
    )


class Backend:
    """Computes a model's stages with the model's own operations. Subclasses optimise them."""

    name = "exact"

    def __init__(self, model: nn.Module, runtime: str = "auto") -> None:
        """`runtime` is `EVIDENCE.RUNTIME`, for the subclasses."""
        self.model, self.runtime = model, runtime

    @cached_property
    def parameter_names(self) -> dict[Tensor, str]:
        """The name of each of the model's parameters."""
        return {parameter: name for name, parameter in self.model.named_parameters()}

    def implementation(self, stage: Stage, *, adapted: bool) -> Callable[..., Any]:
        """What to call for `stage.run`. `adapted` says whether a method has moved its weights."""
        return stage.run

    def accelerator(self, stage: Stage, *, adapted: bool) -> Accelerator | None:
        """What computes the stage's `accelerated` modules. None leaves them as they are."""
        return None

    def run(self, stage: Stage, inputs: list[Any], parameters: Mapping[str, Tensor]) -> Any:
        """The stage's result, with `parameters` in place of the model's of those names."""
        function = self.implementation(stage, adapted=bool(parameters))
        token = _ACCELERATOR.set(self.accelerator(stage, adapted=bool(parameters)))
        try:
            return call_with(self.model, parameters, function, *inputs)
        finally:
            _ACCELERATOR.reset(token)


def call_with(
    model: nn.Module, parameters: Mapping[str, Tensor], function: Callable[..., Any], *inputs: Any
) -> Any:
    """`function(*inputs)`, while `parameters` stand in for the model's of those names."""
    if not parameters:
        return function(*inputs)
    stand_ins = {f"model.{name}": value for name, value in parameters.items()}
    return functional_call(_Caller(model), stand_ins, (function, inputs))


class _Caller(nn.Module):
    """Lets `functional_call` run any function of a model, not only its `forward`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
        return function(*inputs)

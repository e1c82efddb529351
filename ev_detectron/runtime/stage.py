"""One step of a model's inference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from torch import nn


@dataclass(frozen=True)
class Stage:
    """One step of inference. It says what to compute, and a `Backend` decides how.

    Attributes:
        inputs: names of the values that `run` takes, in order.
        outputs: the name of the value that it makes, or a list of names.
        run: returns the value, or for a list of names a dict. It must not change its inputs.
        modules: the modules whose parameters it uses.
        fixed: whether it keeps its first result during gradient steps, as proposals do.
        heavy: whether it is costly enough for a back end to optimise, which changes its rounding.
        batched: whether its inputs and outputs are tensors with a row for each image.
        edit_flags: names among `inputs`. After its inputs, `run` takes a bool for each: whether
            that value was edited or given, and so may differ from what its stage makes.
        faster_run: for a heavy stage, what an optimising back end calls in place of `run`. It may
            round differently.
    """

    inputs: Sequence[str]
    outputs: str | Sequence[str]
    run: Callable[..., Any]
    modules: Sequence[nn.Module] = ()
    fixed: bool = False
    heavy: bool = False
    _: KW_ONLY
    batched: bool = False
    edit_flags: Sequence[str] = ()
    faster_run: Callable[..., Any] | None = None

    @property
    def output_names(self) -> Sequence[str]:
        """`outputs`, as a list."""
        return [self.outputs] if isinstance(self.outputs, str) else self.outputs

    def renamed(self, names: Mapping[str, str]) -> "Stage":
        """A copy that reads and makes the values under these new names."""

        def rename(values: Sequence[str]) -> list[str]:
            return [names.get(name, name) for name in values]

        def run(*inputs: Any) -> dict[str, Any]:
            return {names.get(name, name): value for name, value in self.run(*inputs).items()}

        stage = replace(self, inputs=rename(self.inputs), edit_flags=rename(self.edit_flags))
        if isinstance(self.outputs, str):
            return replace(stage, outputs=rename([self.outputs])[0])
        # A back end knows a module only if it is `run` itself.
        is_changed = names.keys() & set(self.outputs)
        return replace(stage, outputs=rename(self.outputs), run=run) if is_changed else stage

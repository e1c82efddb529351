"""A model's inference as named stages, which is all that conditioning needs to know of it."""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError, suggestion
from .backends import Backend
from .parameters import device_of
from .stage import Stage


class Graph:
    """The stages of `model`, each listed after those that it reads from.

    Attributes:
        stages: by value, the stage that makes it.
        backend: computes the stages. By default, with the model's own operations.
    """

    def __init__(
        self,
        model: nn.Module,
        stages: Sequence[Stage],
        backend: Backend | None = None,
        source: str = "inputs",
    ) -> None:
        """Check and index the stages. `source` is the value that the caller gives."""
        self.model, self.backend = model, backend or Backend(model)
        self.stages: dict[str, Stage] = {}
        for stage in stages:
            for name in stage.inputs:
                if name != source and name not in self.stages:
                    raise self._unreadable(name, stage, stages, source)
            for name in stage.output_names:
                if name == source or name in self.stages:
                    raise self._error(f"the value '{name}' is made twice. Rename one of them.")
                self.stages[name] = stage

    def _unreadable(
        self, name: str, reader: Stage, stages: Sequence[Stage], source: str
    ) -> InputError:
        made = [output for stage in stages for output in stage.output_names]
        subject = f"the stage for {reader.outputs!r}"
        if isinstance(reader.inputs, str):
            return self._error(f"{subject} needs a list of inputs, as in ['{reader.inputs}'].")
        if name in made:
            return self._error(f"{subject} reads '{name}', so it must come after that one's stage.")
        hint = suggestion(name, [source, *made])
        return self._error(f"{subject} reads '{name}', which no stage makes.{hint}")

    def require(self, names: Iterable[str], needed_by: str) -> None:
        """Raise `InputError` unless stages make all of `names`."""
        for name in names:
            if name not in self.stages:
                hint = suggestion(name, self.stages)
                raise self._error(f"no stage makes '{name}', which {needed_by} needs.{hint}")

    def _error(self, problem: str) -> InputError:
        return InputError(f"In the stages of {type(self.model).__name__}, {problem}")

    @cached_property
    def _parameters(self) -> dict[str, set[str]]:
        """By value, the names of the parameters that its stage uses."""
        names = self.backend.parameter_names
        return {
            name: {names[p] for module in stage.modules for p in module.parameters()}
            for name, stage in self.stages.items()
        }

    @cached_property
    def batched_values(self) -> set[str]:
        """The values that images of one size can compute together, from their "pixels"."""
        found = {"pixels"}
        for name, stage in self.stages.items():
            if stage.batched and found.issuperset(stage.inputs):
                found.add(name)
        return found - {"pixels"}

    @property
    def device(self) -> torch.device:
        """The model's device."""
        return device_of(self.model)

    def upstream(self, values: Iterable[str], *, stop_at: Container[str] = ()) -> set[str]:
        """`values`, and all those that they are computed from, but none behind `stop_at`."""
        needed = set(values)
        for name, stage in reversed(self.stages.items()):
            if name in needed and name not in stop_at:
                needed.update(stage.inputs)
        return needed

    def downstream(
        self, values: Iterable[str] = (), parameters: Iterable[str] = (), *, in_step: bool = False
    ) -> set[str]:
        """The values to compute again after `values` or `parameters` change."""
        values, parameters, stale = set(values), set(parameters), set()
        for name, stage in self.stages.items():
            if stage.fixed and in_step:
                continue
            reads_change = any(read in stale or read in values for read in stage.inputs)
            if reads_change or (parameters and self._parameters[name] & parameters):
                stale.add(name)
        return stale

    def run(self, name: str, inputs: list[Any], parameters: Mapping[str, Tensor]) -> dict[str, Any]:
        """The outputs of the stage that makes `name`, with `parameters` in place of the model's."""
        stage = self.stages[name]
        used = {key: value for key, value in parameters.items() if key in self._parameters[name]}
        result = self.backend.run(stage, inputs, used)
        if isinstance(stage.outputs, str):
            return {name: result}
        return {output: result[output] for output in stage.outputs}

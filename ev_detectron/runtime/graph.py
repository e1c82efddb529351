"""A model's inference as named stages, which is all that conditioning needs to know of it."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.func import functional_call

from .backends.arithmetic import in_bfloat16, with_quick_kernels


@dataclass(frozen=True)
class ReadingEdit:
    """An edit whose `run` takes, after the edited value, the values named in `reads`."""

    reads: Sequence[str]
    run: Callable[..., Tensor]


Edit = Callable[[Tensor], Tensor] | ReadingEdit


def device_of(model: nn.Module) -> torch.device:
    return next(chain(model.parameters(), model.buffers()), torch.empty(0)).device


def all_finite(tensors: Iterable[Tensor]) -> bool:
    """With one read of the device, and no mask as large as a tensor."""
    extremes = [extreme for one in tensors if one.numel() for extreme in one.detach().aminmax()]
    return not extremes or bool(torch.stack(extremes).isfinite().all())


def _tensors_in(value: Any) -> Iterator[Tensor]:
    """Those in lists, dicts, `Instances`, and wrappers such as `Boxes`."""
    value = value.get_fields() if isinstance(value, Instances) else getattr(value, "tensor", value)
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


def _address(tensor: Tensor) -> int:
    """The same for a tensor and all its views."""
    return tensor.untyped_storage().data_ptr()


@dataclass(frozen=True)
class Stage:
    """One step of inference.

    Attributes:
        inputs: names of the values that `run` takes, in order.
        outputs: names of the values that it makes.
        run: returns the value, or a dict of them by name.
        modules: the modules whose parameters it uses.
        fixed: whether it keeps its first result during gradient steps, as proposals do.
        heavy: whether it may compute with quicker kernels, and in half precision.
        precise: whether it keeps to float32 all the same.
        fused: what to run then, if it has a quick way of its own.
        batched: whether its inputs and outputs are tensors with a row for each image.
    """

    inputs: Sequence[str]
    outputs: str | Sequence[str]
    run: Callable[..., Any]
    modules: Sequence[nn.Module] = ()
    fixed: bool = False
    heavy: bool = False
    precise: bool = False
    fused: Callable[..., Any] | None = None
    batched: bool = False

    @property
    def output_names(self) -> Sequence[str]:
        return [self.outputs] if isinstance(self.outputs, str) else self.outputs


class Graph:
    """The stages of `model`, each listed after those that it reads from.

    Attributes:
        precision: "exact" runs the model's own operations. "float32" and "bfloat16" are for eval
            mode, and apply to the heavy stages. The values are in float32 all the same.
    """

    def __init__(self, model: nn.Module, stages: Sequence[Stage], precision: str = "exact") -> None:
        self.model, self.precision = model, precision
        self.stages = {name: stage for stage in stages for name in stage.output_names}

    @cached_property
    def _parameters(self) -> dict[str, set[str]]:
        """By value, the names of the parameters that its stage uses."""
        names = {parameter: name for name, parameter in self.model.named_parameters()}
        return {
            name: {names[p] for module in stage.modules for p in module.parameters()}
            for name, stage in self.stages.items()
        }

    @cached_property
    def trunk(self) -> set[str]:
        """The values that images of one size can compute together, from their "pixels"."""
        found = {"pixels"}
        for name, stage in self.stages.items():
            if stage.batched and found.issuperset(stage.inputs):
                found.add(name)
        return found - {"pixels"}

    @property
    def device(self) -> torch.device:
        return device_of(self.model)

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
        """Run the stage that makes `name`, with `parameters` standing in for the model's own."""
        stage = self.stages[name]
        stand_ins = {f"model.{k}": v for k, v in parameters.items() if k in self._parameters[name]}
        run = stage.run
        if stage.heavy and self.precision != "exact":
            # A gradient step can be smaller than what bfloat16 rounds away.
            precise = stage.precise or stand_ins or torch.is_grad_enabled()
            if stage.fused:
                run = stage.fused
            elif self.device.type == "cpu":
                run = partial(with_quick_kernels, run, stage.modules)
            if self.precision == "bfloat16" and not precise:
                run = partial(in_bfloat16, run, stage.modules, self.device)
            if torch.is_grad_enabled():
                # The quick kernels would also work out the gradients of the weights that stay.
                own = {k: self.model.get_parameter(k).detach() for k in self._parameters[name]}
                stand_ins = {f"model.{k}": value for k, value in own.items()} | stand_ins
        if stand_ins:
            result = functional_call(_Caller(self.model), stand_ins, (run, inputs))
        else:
            result = run(*inputs)
        if isinstance(stage.outputs, str):
            return {name: result}
        return {output: result[output] for output in stage.outputs}


class _Caller(nn.Module):
    """Lets `functional_call` run any function of a model, not only its `forward`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable[..., Any], inputs: list[Any]) -> Any:
        return function(*inputs)


class Activations:
    """The values of a graph for one input, each computed on first use and then kept.

    `vary` derives a variant that shares every value its change does not reach. So the frozen
    prefix runs once, however many steps, methods and pieces of evidence follow.
    """

    def __init__(
        self, graph: Graph, known: Mapping[str, Any], *, differentiable: bool = False
    ) -> None:
        self.graph = graph
        self._values = dict(known)
        self._differentiable = differentiable
        self._parent: Activations | None = None
        self._stale: set[str] = set()
        self._parameters: dict[str, Tensor] = {}
        self._edits: list[tuple[str, Edit]] = []
        self._new_edits: Mapping[str, Edit] = {}
        self._asked_for = set(known)
        self._batch: tuple[Activations, int] | None = None

    @staticmethod
    def share_trunk(images: Sequence["Activations"]) -> None:
        """Have plain activations of one graph run its trunk as a batch, when one first needs it.

        Only images of one size go together, as padding would change their predictions.
        """
        by_size = defaultdict(list)
        for image in images:
            if image.graph.trunk:
                by_size[image["pixels"].shape].append(image)
        for group in (group for group in by_size.values() if len(group) > 1):
            pixels = torch.cat([image["pixels"] for image in group])
            batch = Activations(group[0].graph, {"pixels": pixels})
            for row, image in enumerate(group):
                image._batch = batch, row

    def vary(
        self,
        *,
        parameters: Mapping[str, Tensor] | None = None,
        edits: Mapping[str, Edit] | None = None,
        differentiable: bool = False,
    ) -> "Activations":
        """A variant with other `parameters`, or with values passed through `edits`.

        A differentiable variant is one gradient step's view: fixed stages do not run again.
        """
        parameters, edits = parameters or {}, edits or {}
        variant = Activations(self.graph, {}, differentiable=differentiable)
        variant._parent = self
        variant._stale = self.graph.downstream(edits, parameters, in_step=differentiable)
        variant._parameters = {**self._parameters, **parameters}
        variant._edits = [*self._edits, *edits.items()]
        variant._new_edits = edits
        return variant

    def parameter(self, name: str) -> Tensor:
        """The value that the parameter has in this variant."""
        if name in self._parameters:
            return self._parameters[name]
        return self.graph.model.get_parameter(name)

    def is_finite(self) -> bool:
        """Whether all that variants have computed so far is finite."""
        values, variant = [], self
        while variant._parent is not None:
            values += [value for value in variant._values.values() if isinstance(value, Tensor)]
            variant = variant._parent
        return all_finite(values)

    def compact(self, also_drop: Iterable[str] = ()) -> int:
        """Forget what was only a step towards other values. Returns about how many bytes remain."""
        kept, self._batch = self._asked_for.difference(also_drop), None
        self._values = {name: value for name, value in self._values.items() if name in kept}
        computed = [value for name, value in self._values.items() if name != "inputs"]
        return sum(tensor.nbytes for tensor in _tensors_in(computed))

    def take(self, name: str) -> Any:
        """The value, for the caller to keep and edit. It is not cached.

        Only the tensors that it shares with the plain activations are copied.
        """
        value, plain = self._value(name), self
        while plain._parent is not None:
            plain = plain._parent
        plain._values.pop(name, None)
        cached = set(map(_address, _tensors_in(plain._values)))
        replacements = {
            id(tensor): tensor.clone() if _address(tensor) in cached else tensor
            for tensor in _tensors_in(value)
        }
        return copy.deepcopy(value, replacements)

    def __contains__(self, name: str) -> bool:
        """Whether this variant itself holds the value already."""
        return name in self._values

    def __getitem__(self, name: str) -> Any:
        self._asked_for.add(name)
        return self._value(name)

    def _value(self, name: str) -> Any:
        if name in self._values:
            return self._values[name]
        with torch.set_grad_enabled(self._differentiable):
            if self._parent is None or name in self._stale:
                self._compute(name)
            elif name in self._new_edits:
                self._values[name] = self._edited(self._parent[name], self._new_edits[name])
            else:
                return self._parent[name]
        return self._values[name]

    def _compute(self, name: str) -> None:
        if self._batch and name in self.graph.trunk:
            batch, row = self._batch
            self._values[name] = batch[name][row : row + 1]
            return
        inputs = [self._value(read) for read in self.graph.stages[name].inputs]
        outputs = self.graph.run(name, inputs, self._parameters)
        self._values.update(outputs)
        for edited, edit in self._edits:
            if edited in outputs:
                self._values[edited] = self._edited(self._values[edited], edit)

    def _edited(self, value: Tensor | None, edit: Edit) -> Tensor | None:
        if value is None:
            return None
        if isinstance(edit, ReadingEdit):
            return edit.run(value, *map(self._value, edit.reads))
        return edit(value)

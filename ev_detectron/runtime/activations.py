"""The values of a stage graph for one input, and variants of them."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor

from .feature_store import FeatureStore
from .graph import Graph


@dataclass(frozen=True)
class ReadingEdit:
    """An edit whose `run` takes, after the edited value, the values named in `reads`."""

    reads: Sequence[str]
    run: Callable[..., Any]


Edit = Callable[[Any], Any] | ReadingEdit


class Activations:
    """The values of a graph for one input, each computed on first use and then kept.

    `vary` derives a variant that shares every value its change does not reach. So the frozen
    prefix runs once, however many steps, methods and pieces of evidence follow.

    Attributes:
        store: if it is set on plain activations, they take the values that it keeps from there.
        memo: what callers have worked out for this input. All its variants share the one dict.
    """

    def __init__(
        self, graph: Graph, known: Mapping[str, Any], *, differentiable: bool = False
    ) -> None:
        self.graph = graph
        self.store: FeatureStore | None = None
        self.memo: dict[Any, Any] = {}
        self._values = dict(known)
        self._differentiable = differentiable
        self._parent: Activations | None = None
        self._stale: set[str] = set()
        self._parameters: dict[str, Tensor] = {}
        self._edits: list[tuple[str, Edit]] = []
        self._new_edits: Mapping[str, Edit] = {}
        self._replaced = set(known)
        self._asked_for = set(known)
        self._batch: tuple[Activations, int] | None = None

    @staticmethod
    def share_trunk(images: Sequence["Activations"]) -> None:
        """Have plain activations of one graph run its batched stages together, on first use.

        Only images of one size go together, as padding would change their predictions.
        """
        by_size = defaultdict(list)
        for image in images:
            if image.graph.batched_values:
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
        variant._parent, variant.memo = self, self.memo
        variant._stale = self.graph.downstream(edits, parameters, in_step=differentiable)
        variant._parameters = {**self._parameters, **parameters}
        variant._edits = [*self._edits, *edits.items()]
        variant._new_edits = edits
        variant._replaced = {*self._replaced, *edits}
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

    def compute(self, names: Iterable[str]) -> None:
        """Compute and keep these values now, in place of on first use."""
        for name in names:
            self.peek(name)

    def compact(self, also_drop: Iterable[str] = ()) -> int:
        """Drop the values that no caller has read. Returns about how many bytes remain."""
        kept, self._batch = self._asked_for.difference(also_drop), None
        self._values = {name: value for name, value in self._values.items() if name in kept}
        self.memo.clear()
        computed = [value for name, value in self._values.items() if name != "inputs"]
        return sum(tensor.nbytes for tensor in _tensors_in(computed))

    def take(self, name: str) -> Any:
        """The value, for the caller to keep and edit. It is not cached.

        Only the tensors that it shares with the plain activations are copied.
        """
        value, plain = self.peek(name), self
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
        return self.peek(name)

    def peek(self, name: str) -> Any:
        """The value, which `compact` may drop again."""
        if name in self._values:
            return self._values[name]
        with torch.set_grad_enabled(self._differentiable):
            if self.store:
                self._values[name] = self.store.fetch(self, name, partial(self._compute, name))
            elif self._parent is None or name in self._stale:
                self._compute(name)
            elif name in self._new_edits:
                self._values[name] = self._edited(self._parent[name], self._new_edits[name])
            else:
                return self._parent[name]
        return self._values[name]

    def _compute(self, name: str) -> Any:
        if self._batch and name in self.graph.batched_values:
            batch, row = self._batch
            self._values[name] = batch[name][row : row + 1]
            return self._values[name]
        stage = self.graph.stages[name]
        inputs = [self.peek(read) for read in stage.inputs]
        inputs += [flagged in self._replaced for flagged in stage.edit_flags]
        outputs = self.graph.run(name, inputs, self._parameters)
        self._values.update(outputs)
        if self.store:
            # Their own reads will not reach the store, as they are known now.
            for other in outputs.keys() - {name}:
                self.store.fetch(self, other, partial(outputs.get, other))
        for edited, edit in self._edits:
            if edited in outputs:
                self._values[edited] = self._edited(self._values[edited], edit)
        return self._values[name]

    def _edited(self, value: Any, edit: Edit) -> Any:
        if value is None:
            return None
        if isinstance(edit, ReadingEdit):
            return edit.run(value, *map(self.peek, edit.reads))
        return edit(value)


def all_finite(tensors: Iterable[Tensor]) -> bool:
    """Whether no tensor has a NaN or an infinity. It synchronises with the device only once."""
    # A sum reads any memory layout at full speed, and overflows only where all is lost anyway.
    sums = [tensor.detach().sum(dtype=torch.float32) for tensor in tensors]
    return not sums or bool(torch.stack(sums).isfinite().all())


def _tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in nested lists, dicts, `Instances`, and wrappers such as `Boxes`."""
    value = value.get_fields() if isinstance(value, Instances) else getattr(value, "tensor", value)
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


def _address(tensor: Tensor) -> int:
    """The address of a tensor's storage, which its views share."""
    return tensor.untyped_storage().data_ptr()

"""Frozen features on disk, so that a later run skips the layers that make them."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ..errors import require
from .disk_cache import DiskCache
from .fingerprints import digest, module_digest, unknown_code
from .graph import Graph

if TYPE_CHECKING:
    from .activations import Activations

# The values whose content stands for the image. A stage's input may also be a whole module.
_SOURCES = {"images", "patch_pixels", "refiner_photos", "refiner"}


class FeatureStore:
    """Keeps some values of a graph by all that they depend on: image, weights, code and hardware.

    A hit gives the same bits as a miss. The weights must not change while this object is in use.
    """

    def __init__(self, graph: Graph, names: Iterable[str], gigabytes: float) -> None:
        """It keeps those of `names` that our own stages make from the image alone."""
        require("EVIDENCE.DISK_CACHE_GB ", {"must be 0 or more": 0 <= gigabytes < math.inf})
        self._graph, self._disk = graph, DiskCache("features", gigabytes)
        is_ours = type(graph.model).__module__.startswith("ev_detectron.")
        paths = {
            name: sorted(graph.upstream([name], stop_at=_SOURCES))
            for name in names
            if gigabytes and is_ours
        }
        self._paths = {name: path for name, path in paths.items() if "inputs" not in path}
        self._recipes: dict[str, str | None] = {}

    def fetch(
        self, values: "Activations", name: str, compute: Callable[[], Any], form: str = ""
    ) -> Any:
        """What is stored for this image's value, or else `compute()`, which is then stored.

        Args:
            form: names what a caller derives from the value. Such an entry stays on the CPU.
        """
        if name not in self._paths:
            return compute()
        sources = [values.peek(source) for source in self._paths[name] if source in _SOURCES]
        if name not in self._recipes:
            self._recipes[name] = self._recipe(name, sources)
        if not (recipe := self._recipes[name]):
            return compute()
        key = digest(recipe, form, self._arithmetic(), *_contents(sources))
        if (found := self._disk.get(key)) is None:
            self._disk.put(key, found := compute())
            return found
        return found if form else pytree.tree_map(lambda x: x.to(self._graph.device), found)

    def _recipe(self, name: str, sources: list[Any]) -> str | None:
        """The digest of all but the image, or None if that cannot be known."""
        stages = [self._graph.stages[made] for made in self._paths[name] if made not in _SOURCES]
        modules = [module for stage in stages for module in stage.modules]
        modules += [source for source in sources if isinstance(source, nn.Module)]
        if unknown_code(modules):
            return None
        wiring = [(stage.inputs, stage.outputs, _settings_of(stage.run)) for stage in stages]
        return digest(name, wiring, module_digest(modules), _source_digest())

    def _arithmetic(self) -> tuple[Any, ...]:
        backend, device = self._graph.backend, self._graph.device
        hardware = (
            torch.cuda.get_device_name(device)
            if device.type == "cuda"
            else (device.type, torch.backends.cpu.get_cpu_capability(), torch.get_num_threads())
        )
        cast = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
        return backend.name, backend.runtime, hardware, cast


def _settings_of(function: Any) -> list[Any]:
    """The plain arguments that a stage has bound, such as a grid's size."""
    bound = [*function.args, *function.keywords.values()] if isinstance(function, partial) else []
    return [value for value in bound if isinstance(value, int | float | str)]


def _contents(sources: list[Any]) -> list[Any]:
    """The tensors and sizes in an `ImageList` or in lists."""
    parts = (vars(source) if hasattr(source, "image_sizes") else source for source in sources)
    return [leaf for leaf in pytree.tree_leaves(list(parts)) if isinstance(leaf, Tensor | int)]


@cache
def _source_digest() -> str:
    package = Path(__file__).parents[1]
    files = (path for part in ("modeling", "runtime") for path in (package / part).rglob("*.py"))
    return digest(*(path.read_text(encoding="utf-8") for path in sorted(files)))

"""Converting a module for OpenVINO, and running it there on a CPU."""

import io
import platform
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ..disk_cache import DiskCache
from ..fingerprints import digest
from .base import call_with

_CACHE_GB = 2
# The most that a converted module may differ from PyTorch's, relative to the norm of its output.
_TOLERANCES = {"f32": 1e-3, "bf16": 0.1}
# OpenVINO otherwise keeps kernels for thousands of shapes, and each photo brings new ones.
_KEPT_KERNELS = 200
_TELEMETRY = "openvino_telemetry"


class ConversionError(Exception):
    """OpenVINO cannot compute a module as PyTorch does."""


@cache
def has_openvino() -> bool:
    """Whether it is installed, on an x86 processor. Elsewhere it is slow for changing sizes."""
    return platform.machine().lower() in ("x86_64", "amd64") and find_spec("openvino") is not None


@cache
def import_openvino() -> Any:
    """The `openvino` package, which reports usage at its import if it finds `_TELEMETRY`."""
    loaded = sys.modules.get(_TELEMETRY)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        del sys.modules[_TELEMETRY]
        if loaded:
            sys.modules[_TELEMETRY] = loaded
    return openvino


@cache
def openvino_core() -> Any:
    """The process's one `Core`.

    Each installs a signal stack. Freeing several out of order leaves a dangling one, and the next
    signal then kills the process.
    """
    return import_openvino().Core()


class ConvertedModule:
    """A copy of a module that OpenVINO runs. It takes and returns float32 tensors on the CPU."""

    def __init__(self, compiled: Any, structure: pytree.TreeSpec) -> None:
        self._compiled, self._structure = compiled, structure
        self._request = compiled.create_infer_request()

    @classmethod
    def of(
        cls,
        module: nn.Module,
        shapes: Sequence[Sequence[Sequence[int]]],
        precision: str,
        module_digest: str,
        *,
        store: bool = True,
    ) -> "ConvertedModule":
        """Load the module's conversion from the cache, or make it. Raises `ConversionError`.

        Args:
            shapes: of its inputs in two small examples. Any side in which they differ may vary.
            precision: "f32" or "bf16".
            store: whether to cache a new conversion.
        """
        settings = {
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            # Every process would pin its threads to the same cores.
            "ENABLE_CPU_PINNING": False,
            "CPU_RUNTIME_CACHE_CAPACITY": str(_KEPT_KERNELS),
        }
        try:
            core, disk = openvino_core(), DiskCache("conversions", _CACHE_GB)
            cpu = [
                core.get_property("CPU", name)
                for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
            ]
            key = digest(module_digest, shapes, settings, cpu, import_openvino().__version__)
            if entry := disk.get(key):
                compiled = core.import_model(
                    import_openvino().Tensor(entry["model"].numpy()), "CPU", settings
                )
                return cls(compiled, pytree.tree_structure(entry["outputs"]))
            converted = cls._convert(module, shapes, settings)
            if store:
                converted._compiled.export_model(blob := io.BytesIO())
                outputs = [torch.zeros(1, device="cpu") for _ in converted._compiled.outputs]
                model = torch.frombuffer(blob.getbuffer(), dtype=torch.uint8)
                disk.put(key, {"model": model, "outputs": converted._structure.unflatten(outputs)})
            return converted
        except MemoryError:
            raise
        except Exception as error:  # Tracing and OpenVINO raise errors of many classes.
            lines = str(error).strip().splitlines() or [type(error).__name__]
            raise ConversionError(lines[-1]) from error

    @classmethod
    def _convert(
        cls, module: nn.Module, shapes: Sequence[Sequence[Sequence[int]]], settings: dict[str, Any]
    ) -> "ConvertedModule":
        generator = torch.Generator().manual_seed(0)
        example, probe = (
            [torch.rand(*shape, generator=generator, device="cpu") for shape in inputs]
            for inputs in shapes
        )
        # The trace must record the module's own operations, and not our kernels or casts.
        with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False):
            model = openvino_model(module, example, _varying(*shapes))
            expected, structure = pytree.tree_flatten(module(*probe))
        converted = cls(openvino_core().compile_model(model, "CPU", settings), structure)
        # A trace fixes any size that went through Python, which another size reveals.
        tolerance = _TOLERANCES[settings["INFERENCE_PRECISION_HINT"]]
        for found, true in zip(pytree.tree_leaves(converted(*probe)), expected, strict=True):
            if found.shape != true.shape or not (found - true).norm() <= tolerance * true.norm():
                raise ConversionError("its result differs from PyTorch's")
        return converted

    def __call__(self, *inputs: Tensor) -> Any:
        openvino, request = import_openvino(), self._request
        arrays = [x.detach().contiguous().numpy() for x in inputs]
        for index, array in enumerate(arrays):
            request.set_input_tensor(index, openvino.Tensor(array, shared_memory=True))
        # Results go into fresh tensors, as the next call would overwrite the request's own.
        results = []
        for index, port in enumerate(self._compiled.outputs):
            results.append(openvino.Tensor(port.element_type, port.partial_shape.get_min_shape()))
            request.set_output_tensor(index, results[-1])
        request.infer(share_outputs=True)
        return pytree.tree_unflatten([torch.from_numpy(r.data) for r in results], self._structure)


def _varying(*examples: Sequence[Sequence[int]]) -> list[list[int]]:
    """Each input's shape, with -1 for a side that differs between two examples."""
    return [
        [first if first == second else -1 for first, second in zip(*pair, strict=True)]
        for pair in zip(*examples, strict=True)
    ]


def openvino_model(module: nn.Module, example: Sequence[Tensor], shapes: list[list[int]]) -> Any:
    """The module as an `openvino.Model` for inputs of these shapes, in which -1 is any length.

    `openvino.convert_model` does the same, but takes several times as long.
    """
    openvino = import_openvino()
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    constants = {name: weight.detach() for name, weight in module.named_parameters()}

    def trace() -> Any:
        return torch.jit.trace(
            lambda *inputs: tuple(pytree.tree_leaves(module(*inputs))),
            tuple(example),
            check_trace=False,
        )

    with warnings.catch_warnings(action="ignore"):
        traced = call_with(module, constants, trace)
    # With shared memory, a change of the weights would reach some layers and not others.
    decoder = TorchScriptPythonDecoder(traced, example_input=tuple(example), shared_memory=False)
    frontend = openvino.frontend.FrontEndManager().load_by_framework("pytorch")
    loaded = frontend.load(decoder)
    for place, shape in zip(loaded.get_inputs(), shapes, strict=True):
        loaded.set_partial_shape(place, openvino.PartialShape(shape))
        loaded.set_element_type(place, openvino.Type.f32)
    return frontend.convert(loaded)

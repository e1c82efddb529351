"""The stock network on other runtimes, with no conditioning and none of our kernels.

The whole trunk is one exported graph, and so is each head. Only what lies between them, such as
ROIAlign and NMS, stays in Detectron2.
"""

import copy
import io
import os
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ...errors import InputError
from ...modeling import adapt
from ...runtime import Activations, Graph, Stage
from ...runtime.backends import Backend
from ...runtime.backends.conversion import openvino_core, openvino_model

# The end of a layer's name, the method that takes only tensors, and whether those are regions.
_HEADS = [
    ("rpn_head", "forward", False),
    ("sem_seg_head", "layers", False),
    ("mask_head", "layers", True),
]

Function = Callable[..., Any]
# From a module of flat tensors, an example, its shapes with -1 for any length, and a precision.
Export = Callable[[nn.Module, list[Tensor], list[list[int]], str], Function]


def _on_openvino(
    module: nn.Module, example: list[Tensor], shapes: list[list[int]], precision: str
) -> Function:
    settings = {
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,
    }
    model = openvino_model(module, example, shapes)
    compiled = openvino_core().compile_model(model, "CPU", settings)

    def run(*inputs: Tensor) -> list[Tensor]:
        results = compiled([x.contiguous().numpy() for x in inputs], share_outputs=True)
        return list(map(torch.from_numpy, results.to_tuple()))

    return run


def _on_onnxruntime(
    module: nn.Module, example: list[Tensor], shapes: list[list[int]], precision: str
) -> Function:
    # Its official builds report usage otherwise.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    axes = {
        f"input{i}": {axis: f"side{i}_{axis}" for axis, side in enumerate(shape) if side < 0}
        for i, shape in enumerate(shapes)
    }
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, tuple(example), file, input_names=list(axes), dynamic_axes=axes, dynamo=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Its threads would go on spinning through the next contestant's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
    used = {port.name for port in session.get_inputs()}

    def run(*inputs: Tensor) -> list[Tensor]:
        feed = {k: x.contiguous().numpy() for k, x in zip(axes, inputs, strict=True) if k in used}
        return list(map(torch.from_numpy, session.run(None, feed)))

    return run


def _compiled(
    module: nn.Module, example: list[Tensor], shapes: list[list[int]], precision: str
) -> Function:
    compiled = torch.compile(module, dynamic=True, options={"freezing": True})

    def run(*inputs: Tensor) -> list[Tensor]:
        with torch.autocast(inputs[0].device.type, torch.bfloat16, precision == "bfloat16"):
            return [result.float() for result in compiled(*inputs)]

    return run


# By name: how it exports, the packages that it needs, and its precisions.
PEERS: dict[str, tuple[Export, list[str], list[str]]] = {
    "openvino": (_on_openvino, ["openvino"], ["float32", "bfloat16"]),
    "onnxruntime": (_on_onnxruntime, ["onnx", "onnxruntime"], ["float32"]),
    "torch.compile": (_compiled, [], ["float32", "bfloat16"]),
}


class _Exported(nn.Module):
    """A function of nested tensors and of `layers`, which is exported at its first call."""

    def __init__(
        self, function: Function, layers: nn.Module, export: Function, *, regions: bool = False
    ) -> None:
        super().__init__()
        self.layers, self._function, self._export = layers, [function], export
        self._regions = regions
        self._run: Function | None = None
        self.training = False

    def forward(self, *leaves: Tensor) -> tuple[Tensor, ...]:
        return tuple(pytree.tree_leaves(self._function[0](*self._inputs.unflatten(leaves))))

    def call(self, *inputs: Any) -> Any:
        leaves, self._inputs = pytree.tree_flatten(inputs)
        if not all(leaf.numel() for leaf in leaves):
            return self._function[0](*inputs)
        if not self._run:
            self._outputs = pytree.tree_structure(self._function[0](*inputs))
            shapes = [
                [-1, *x.shape[1:]] if self._regions else [*x.shape[:-2], -1, -1] for x in leaves
            ]
            self._run = self._export(self, leaves, shapes)
        return self._outputs.unflatten(self._run(*leaves))


class _PeerBackend(Backend):
    """Exports the modules that our own stages mark as `accelerated`."""

    def __init__(self, model: nn.Module, export: Function) -> None:
        super().__init__(model)
        self._export = export
        self._exported: dict[Tensor, _Exported] = {}

    def accelerator(self, stage: Stage, *, adapted: bool) -> Function:
        def accelerate(module: nn.Module, *, regions: bool, **hints: Any) -> Function:
            fresh = _Exported(module, module, self._export, regions=regions)
            return self._exported.setdefault(next(module.parameters()), fresh).call

        return accelerate


def peer(network: nn.Module, name: str, precision: str) -> Callable[[dict[str, Any]], Any]:
    """From an image's dict to its plain output, for a copy of `network` on one of `PEERS`."""
    function, packages, _ = PEERS[name]
    if missing := [package for package in packages if not find_spec(package)]:
        raise InputError(f"The peer {name} needs `pip install {' '.join(missing)}`.")

    def export(module: nn.Module, example: list[Tensor], shapes: list[list[int]]) -> Function:
        return function(module, example, shapes, precision)

    model = adapt(copy.deepcopy(network).requires_grad_(False))
    model.refinement = None
    graph = Graph(model, model.stages(), _PeerBackend(model, export))
    for path, layer in list(model.named_modules()):
        for ending, method, regions in _HEADS:
            if path.endswith(ending) and hasattr(layer, method):
                exported = _Exported(getattr(layer, method), layer, export, regions=regions)
                setattr(layer, method, exported.call)
    trunk = _trunk(graph, export)

    @torch.no_grad()
    def predict(inputs: dict[str, Any]) -> Any:
        values = Activations(graph, {"inputs": [inputs]})
        known = trunk(values["pixels"]) | {"images": values["images"]} if trunk else {}
        return Activations(graph, {"inputs": [inputs], **known})["outputs"][0]

    return predict


def _trunk(graph: Graph, export: Function) -> Function | None:
    """From "pixels" to the backbone's values that a prediction reads. None if it exports itself."""
    needed = graph.upstream(["outputs"])
    names = [name for name in graph.stages if name in graph.batched_values & needed]
    stages = {id(stage): stage for stage in map(graph.stages.__getitem__, names)}.values()
    if not any(isinstance(stage.run, nn.Module) for stage in stages):
        return None
    later = (graph.stages[name] for name in needed.difference(names) if name in graph.stages)
    outputs = sorted({read for stage in later for read in stage.inputs}.intersection(names))

    def run(pixels: Tensor) -> dict[str, Tensor]:
        values = {"pixels": pixels}
        for stage in stages:
            result = stage.run(*[values[name] for name in stage.inputs])
            values.update({stage.outputs: result} if isinstance(stage.outputs, str) else result)
        return {name: values[name] for name in outputs}

    layers = nn.ModuleList(module for stage in stages for module in stage.modules).eval()
    return _Exported(run, layers, export).call

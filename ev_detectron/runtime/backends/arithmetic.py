"""Computing in bfloat16."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from detectron2.layers import DeformConv, ModulatedDeformConv
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

# Layers from elsewhere may have operators of their own, which take float32 alone.
_KNOWN_PACKAGES = (
    "torch.nn.",
    "timm.",
    "detectron2.layers.",
    "detectron2.modeling.",
    "detectron2.projects.deeplab.",
    "ev_detectron.",
)
# What Detectron2 calls the layers that give scores and boxes. bfloat16 is too coarse for them.
_OUTPUT_LAYERS = (
    "objectness_logits",
    "anchor_deltas",
    "cls_score",
    "bbox_pred",
    "predictor",
    "score_lowres",
)
_LAYER_FUNCTIONS = (F.conv2d, F.conv_transpose2d, F.linear)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16. Without it, PyTorch's is some ten times slower."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # oneDNN also claims support wherever it has AVX-512 to imitate it with.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def in_bfloat16(
    function: Callable[..., Any], modules: Sequence[nn.Module], device: torch.device, *inputs: Any
) -> Any:
    """`function(*inputs)`, under autocast if all its `modules` can. Tensors come out in float32."""
    if not all(_takes_bfloat16(layer) for module in modules for layer in module.modules()):
        return function(*inputs)
    imitated = device.type == "cpu" and not has_bfloat16(device)
    with (
        torch.autocast(device.type, torch.bfloat16, cache_enabled=False),
        _PreciseOutputs(modules),
        _ImitatedBFloat16() if imitated else nullcontext(),
    ):
        result = function(*inputs)
    return _cast(result, torch.bfloat16, torch.float32)


def gives_scores(module: nn.Module) -> bool:
    """Whether it has a layer that must stay in float32."""
    return any(name.rpartition(".")[2] in _OUTPUT_LAYERS for name, _ in module.named_modules())


def _takes_bfloat16(layer: nn.Module) -> bool:
    deforms = isinstance(layer, DeformConv | ModulatedDeformConv)
    return type(layer).__module__.startswith(_KNOWN_PACKAGES) and not deforms


def _cast(values: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return tree_map_only(
        Tensor, lambda tensor: tensor.to(new) if tensor.dtype == old else tensor, values
    )


class _PreciseOutputs(TorchFunctionMode):
    """Keeps the `_OUTPUT_LAYERS` of `modules` out of autocast."""

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        super().__init__()
        named = (pair for module in modules for pair in module.named_modules())
        outputs = (layer for name, layer in named if name.rpartition(".")[2] in _OUTPUT_LAYERS)
        self._weights = {weight for layer in outputs for weight in layer.parameters()}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _LAYER_FUNCTIONS and args[1] in self._weights:
            with torch.autocast(args[0].device.type, enabled=False):
                return func(args[0].float(), *args[1:], **(kwargs or {}))
        return func(*args, **(kwargs or {}))


class _ImitatedBFloat16(TorchDispatchMode):
    """What the hardware does: products of bfloat16 numbers, summed in float32, and rounded."""

    _PRODUCTS = ("convolution", "addmm", "mm", "bmm", "_scaled_dot_product_flash_attention_for_cpu")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ in self._PRODUCTS and args[0].dtype == torch.bfloat16:
            result = func(*_cast(args, torch.bfloat16, torch.float32), **(kwargs or {}))
            return _cast(result, torch.float32, torch.bfloat16)
        return func(*args, **(kwargs or {}))

"""Digests that change whenever a computation's result could. They are the keys of the caches."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
import xxhash
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

# Layers from these places compute a function of their inputs, weights and plain attributes alone.
_KNOWN_CODE = (
    "torch.nn.",
    "detectron2.layers.",
    "detectron2.modeling.backbone.resnet",
    "detectron2.modeling.backbone.regnet",
    "detectron2.modeling.backbone.fpn",
    "detectron2.modeling.roi_heads.",
    "detectron2.projects.deeplab.",
    "timm.layers.",
    "timm.models.vision_transformer",
    "transformers.activations",
    "transformers.models.sam",
    "ev_detectron.",
)
_PLAIN_TYPES = (int, float, str, tuple, list, dict, type(None))
_MODULE_STATE = frozenset(vars(nn.Module())) - {"training"}


def unknown_code(modules: Iterable[nn.Module]) -> str | None:
    """In words, what `modules` run that a fingerprint would not cover. None if there is nothing."""
    if torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks:
        return "there is a global forward hook"
    for layer in (layer for module in modules for layer in module.modules()):
        name = type(layer).__name__
        if layer._forward_hooks or layer._forward_pre_hooks:
            return f"a {name} has a forward hook"
        if "forward" in vars(layer):
            return f"a {name} has had its forward replaced"
        # Detectron2's convolutions hold their activation as a function.
        for code in (type(layer), type(layer).forward, vars(layer).get("activation") or nn.Module):
            if not str(getattr(code, "__module__", "")).startswith(_KNOWN_CODE):
                return f"{name} runs code that is not known to depend on its weights alone"
    return None


def module_digest(modules: Iterable[nn.Module]) -> str:
    """Of the layers' code, settings and weights.

    It reads every weight, as a write through `.data` leaves no other trace.
    """
    described: list[Any] = [torch.__version__]
    weights: list[Tensor | None] = []
    for name, layer in (pair for module in modules for pair in module.named_modules()):
        settings = [
            (key, value if isinstance(value, _PLAIN_TYPES) else getattr(value, "__name__", None))
            for key, value in vars(layer).items()
            if key not in _MODULE_STATE and not _holds_modules(value)
        ]
        described.append(
            (name, type(layer).__qualname__, _version(type(layer).__module__), settings)
        )
        weights += [*layer._parameters.values(), *layer._buffers.values()]
    return digest(described, *weights)


def _holds_modules(value: Any) -> bool:
    """An FPN and a ResNet also keep their children in plain lists."""
    return isinstance(value, list) and any(isinstance(item, nn.Module) for item in value)


@cache
def _version(module_name: str) -> tuple[Any, ...]:
    """Changes with a Python module's source file."""
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    status = os.stat(path) if os.path.isfile(path) else None
    return module_name, status and (status.st_size, status.st_mtime_ns)


def digest(*parts: Any) -> str:
    """Of tensors, by their content, and of anything else by its `repr`."""
    hasher = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, Tensor):
            hasher.update(f"{part.dtype}{tuple(part.shape)}".encode())
            hasher.update(part.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy())
        else:
            hasher.update(repr(part).encode())
    return hasher.hexdigest()

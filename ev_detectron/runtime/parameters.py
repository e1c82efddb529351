"""A model's device, its parameters by name, and its mode."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import chain

import torch
from torch import nn

from ..errors import InputError, suggestion


def device_of(model: nn.Module) -> torch.device:
    """The device of a model's first parameter or buffer, or the CPU if it has none."""
    return next(chain(model.parameters(), model.buffers()), torch.empty(0)).device


def select_parameters(model: nn.Module, patterns: Sequence[str], *, key: str) -> list[str]:
    """Names of the parameters that `patterns` name, or that lie in a module they name."""
    names = [name for name, _ in model.named_parameters()]
    chosen: set[str] = set()
    for pattern in patterns:
        found = {n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")}
        if not found:
            modules = {
                name.rsplit(".", up)[0] for name in names for up in range(name.count(".") + 1)
            }
            raise InputError(
                f"{key}: '{pattern}' matches no parameter.{suggestion(pattern, sorted(modules))}"
            )
        chosen |= found
    return [name for name in names if name in chosen]


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Use eval mode, and then restore each module's mode, even after an error."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True

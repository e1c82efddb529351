"""Choosing parameters by name, and switching modes safely."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase

from torch import nn

from ..errors import InputError, suggestion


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
    """Unlike Detectron2's `inference_context`, restore each module's own mode, even on errors."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True

"""Which calls of a frozen module go to OpenVINO, and the conversions that are kept for them."""

import logging
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from ..fingerprints import module_digest, unknown_code
from . import winograd
from .conversion import ConversionError, ConvertedModule

logger = logging.getLogger(__name__)

# A call with fewer weights times input positions is over in milliseconds, and stays in PyTorch.
_LEAST_WORK = 5e8
# The most values of an input for which OpenVINO wins with AVX2.
_SMALL_INPUT = 320_000
# Winograd's algorithm needs a quarter of the products, which no runtime makes up for.
_MOST_WINOGRAD_SHARE = 0.9
# The heights and widths of the two examples, in multiples. Regions take the first as their number.
_EXAMPLE_SIZES = ((2, 3), (3, 5))
_USUAL_MULTIPLE = 4

# By a module's first weight, as stages wrap their layers anew for each graph. Then by kind of call:
# the module's digest, and its conversion or why it has none.
_CONVERSIONS = WeakIdKeyDictionary()


class OnOpenVino:
    """Calls a module on OpenVINO where that is faster. See `accelerated`.

    The choice follows from the module and the inputs' shapes alone, and never from earlier calls.
    """

    def __init__(
        self,
        module: nn.Module,
        in_pytorch: Callable[..., Any],
        precision: str,
        *,
        regions: bool,
        multiple: int,
        repeated: bool,
    ) -> None:
        """`precision` is "f32" or "bf16". `in_pytorch` takes all other calls."""
        self._module, self._in_pytorch, self._precision = module, in_pytorch, precision
        self._regions, self._multiple = regions, multiple or _USUAL_MULTIPLE
        self._repeated = repeated

    @cached_property
    def _weights(self) -> int:
        return sum(weight.numel() for weight in self._module.parameters())

    @cached_property
    def _unknown_code(self) -> str | None:
        return unknown_code([self._module])

    @cached_property
    def _digest(self) -> str:
        return module_digest([self._module])

    def __call__(self, *inputs: Tensor) -> Any:
        if not all(
            isinstance(x, Tensor) and x.dtype == torch.float32 and x.numel() for x in inputs
        ):
            return self._in_pytorch(*inputs)
        # An image's last bits must not depend on its batch, so each goes alone.
        is_batch = not self._regions and inputs[0].dim() == 4
        is_batch &= all(x.shape[:1] == inputs[0].shape[:1] for x in inputs)
        rows = list(zip(*(x.split(1) for x in inputs), strict=True)) if is_batch else [inputs]
        if not self._is_faster(rows[0]) or not (converted := self._converted(rows[0])):
            return self._in_pytorch(*inputs)
        if len(rows) == 1:
            return converted(*inputs)
        return pytree.tree_map(lambda *parts: torch.cat(parts), *(converted(*row) for row in rows))

    def _is_faster(self, inputs: tuple[Tensor, ...]) -> bool:
        positions = max((x.numel() // x.shape[-3] for x in inputs if x.dim() > 2), default=0)
        if self._weights * positions < _LEAST_WORK:
            return False
        if self._precision == "bf16":
            return True
        if has_avx512():
            return winograd.share_of(self._module, positions) < _MOST_WINOGRAD_SHARE
        # With AVX2, PyTorch's kernels are near the processor's peak too. OpenVINO gains only where
        # packing the weights and calling the operators cost more than the products do.
        return self._repeated or max(x.numel() for x in inputs) <= _SMALL_INPUT

    def _converted(self, inputs: tuple[Tensor, ...]) -> ConvertedModule | None:
        found: ConvertedModule | str | None = self._unknown_code
        if not found:
            shapes = tuple(self._example_shapes(inputs, size) for size in _EXAMPLE_SIZES)
            kept = _CONVERSIONS.setdefault(next(self._module.parameters()), {})
            kind = (
                type(self._module),
                self._weights,
                shapes,
                self._precision,
                torch.get_num_threads(),
            )
            digest, found = kept.get(kind, ("", ""))
            if digest != self._digest:
                try:
                    # Weights that change while a program runs would only flood the disk.
                    found = ConvertedModule.of(
                        self._module, shapes, self._precision, self._digest, store=not digest
                    )
                except ConversionError as error:
                    found = str(error)
                kept[kind] = self._digest, found
        if isinstance(found, str):
            _say_once(found)
        return None if isinstance(found, str) else found

    def _example_shapes(
        self, inputs: tuple[Tensor, ...], size: tuple[int, int]
    ) -> tuple[tuple[int, ...], ...]:
        """Small inputs whose maps keep the proportions that they have to each other."""
        if self._regions:
            return tuple((size[0], *x.shape[1:]) for x in inputs)
        least = min(x.shape[-1] for x in inputs if x.dim() > 2)
        return tuple(
            (*x.shape[:-2], *(round(x.shape[-1] / least) * self._multiple * side for side in size))
            if x.dim() > 2
            else tuple(x.shape)
            for x in inputs
        )


def has_avx512() -> bool:
    """Whether the processor has the vectors with which OpenVINO is well ahead of PyTorch."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def _say_once(reason: str) -> None:
    logger.warning(f"A stage runs in PyTorch, and not on the faster OpenVINO: {reason}.")

"""Large 3x3 convolutions on a CPU, by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

It needs a quarter of the multiplications. PyTorch's own, from NNPACK, has a pool of threads that
fights with that of the other operators, and is slower in a network than none at all.
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

# The transforms pay from so many weights for each tap, and so many cells for each channel.
_LEAST_WEIGHTS, _LEAST_CELLS = 128 * 128, 3
# So many tiles times channels at a time stay in the processor's cache.
_CHUNK = 70_000
_OF_TILE = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_OF_KERNEL = [
    [1 / 4, 0, 0],
    [-1 / 6, -1 / 6, -1 / 6],
    [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6],
    [1 / 24, -1 / 12, 1 / 6],
    [0, 0, 1],
]
_OF_PRODUCT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
# The one of the 36 products that every cell of a tile takes as it is.
_SHARED_PRODUCT = 7

Size = int | str | Sequence[int]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """`F.conv2d`, up to rounding."""
    sizes = (stride, padding, dilation, groups)
    dense = weight.shape[2:] == (3, 3) and all(size in (1, (1, 1), [1, 1]) for size in sizes)
    outputs, channels = weight.shape[:2]
    large = outputs * channels >= _LEAST_WEIGHTS and input.numel() >= _LEAST_CELLS * channels**2
    if dense and large and input.dim() == 4 and is_plain_float32(input, weight, bias):
        return _winograd(input, weight, bias)
    return F.conv2d(input, weight, bias, stride, padding, dilation, groups)  # type: ignore[arg-type]


def is_plain_float32(*operands: Tensor | None) -> bool:
    """Whether an operation on these runs on a CPU, with neither autocast nor a gradient."""
    tensors = [one for one in operands if one is not None]
    recorded = torch.is_grad_enabled() and any(one.requires_grad for one in tensors)
    plain = all(one.is_cpu and one.dtype == torch.float32 for one in tensors)
    return plain and not recorded and not torch.is_autocast_enabled("cpu")


@cache
def _transforms() -> list[Tensor]:
    """For both axes at once."""
    matrices = (_OF_TILE, _OF_KERNEL, _OF_PRODUCT)
    by_axis = [torch.tensor(one, dtype=torch.float32, device="cpu") for one in matrices]
    return [torch.kron(one, one) for one in by_axis]


def _winograd(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    (count, channels, height, width), outputs = x.shape, len(weight)
    of_tile, of_kernel, of_product = _transforms()
    kernels = _times_each(of_kernel, weight.flatten(2).mT).permute(1, 2, 0)
    down, across = -(-height // 4), -(-width // 4)
    result = x.new_empty(count, 4 * down, 4 * across, outputs)
    rows = max(1, _CHUNK // (across * max(channels, outputs)))
    images = max(1, rows // down)
    for part, target in zip(x.permute(0, 2, 3, 1).split(images), result.split(images), strict=True):
        for top in range(0, 4 * down, 4 * rows):
            bottom = min(top + 4 * rows, 4 * down)
            margins = (0, 0, 1, 4 * across - width + 1, int(not top), max(0, bottom + 1 - height))
            strip = F.pad(part[:, max(0, top - 1) : bottom + 1], margins)
            tiles = _times_each(of_tile, _tiles(strip, 6).reshape(-1, 36, channels))
            products = torch.bmm(tiles.transpose(0, 1), kernels)
            if bias is not None:
                products[_SHARED_PRODUCT] += bias
            cells = _tiles(target[:, top:bottom], 4)
            cells.copy_(_times_each(of_product, products.transpose(0, 1)).view(cells.shape))
    return result[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def _tiles(maps: Tensor, side: int) -> Tensor:
    """A view of (N, height, width, C) as (N, down, across, side, side, C)."""
    return maps.unfold(1, side, 4).unfold(2, side, 4).movedim(3, -1)


def _times_each(matrix: Tensor, batch: Tensor) -> Tensor:
    """`matrix @ batch` would copy the batch, to make one long product of it."""
    return torch.bmm(matrix.expand(len(batch), -1, -1), batch)

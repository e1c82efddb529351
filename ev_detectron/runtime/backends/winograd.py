"""Large 3x3 convolutions on a CPU, by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

It needs a quarter of the multiplications. PyTorch's own, from NNPACK, has a pool of threads that
fights with that of the other operators, and is slower in a network than none at all.
"""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Minimum sizes at which Winograd is faster: input times output channels, and pixels per channel.
_MIN_WEIGHTS, _MIN_PIXELS = 64 * 128, 3
# The number of tiles times channels in a chunk, which must fit in the processor's cache.
_CHUNK = 40_000
_INPUT_TRANSFORM = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_KERNEL_TRANSFORM = [
    [1 / 4, 0, 0],
    [-1 / 6, -1 / 6, -1 / 6],
    [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6],
    [1 / 24, -1 / 12, 1 / 6],
    [0, 0, 1],
]
_OUTPUT_TRANSFORM = [
    [1, 1, 1, 1, 1, 0],
    [0, 1, -1, 2, -2, 0],
    [0, 1, 1, 4, 4, 0],
    [0, 1, -1, 8, -8, 1],
]
# Of the 36 products, this one is added unscaled to every output of a tile, so it takes the bias.
_SHARED_PRODUCT = 7


def is_faster(x: Tensor, weight: Tensor) -> bool:
    """Whether Winograd beats a direct convolution for an (N, C, H, W) map and these weights."""
    outputs, channels = weight.shape[:2]
    return _is_large(channels, outputs, x.numel() / channels)


def share_of(module: nn.Module, positions: int) -> float:
    """The fraction of the module's weights that Winograd suits, for an input of so many pixels."""
    convs = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    pixels = positions / max((conv.stride[0] for conv in convs), default=1) ** 2
    suited = sum(
        conv.weight.numel()
        for conv in convs
        if (conv.kernel_size, conv.stride, conv.dilation, conv.groups)
        == ((3, 3), (1, 1), (1, 1), 1)
        and _is_large(conv.in_channels, conv.out_channels, pixels)
    )
    return suited / sum(weight.numel() for weight in module.parameters())


def _is_large(channels: int, outputs: int, pixels: float) -> bool:
    return outputs * channels >= _MIN_WEIGHTS and pixels >= _MIN_PIXELS * channels


@cache
def _transforms() -> list[Tensor]:
    """The input, kernel and output transforms, for both axes at once."""
    matrices = (_INPUT_TRANSFORM, _KERNEL_TRANSFORM, _OUTPUT_TRANSFORM)
    by_axis = [torch.tensor(matrix, dtype=torch.float32, device="cpu") for matrix in matrices]
    return [torch.kron(matrix, matrix) for matrix in by_axis]


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A 3x3 convolution with a stride and a padding of 1. The result is channels_last."""
    (count, _, height, width), outputs = x.shape, len(weight)
    _, kernel_transform, output_transform = _transforms()
    kernels = _times_each(kernel_transform, weight.flatten(2).mT).permute(1, 2, 0)
    result = x.new_empty(count, height + -height % 4, width + -width % 4, outputs)
    for tiles, pixels in _chunks(x, result):
        products = torch.bmm(tiles, kernels)
        if bias is not None:
            products[_SHARED_PRODUCT] += bias
        pixels.copy_(_times_each(output_transform, products.transpose(0, 1)).view(pixels.shape))
    return result[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """The gradient of `convolve`'s weights, from the gradient of its result."""
    (_, channels, height, width), outputs = x.shape, gradient.shape[1]
    _, kernel_transform, output_transform = _transforms()
    padded = F.pad(gradient.permute(0, 2, 3, 1), (0, 0, 0, -width % 4, 0, -height % 4))
    kernels = x.new_empty(36, outputs, channels)
    for index, (tiles, pixels) in enumerate(_chunks(x, padded)):
        products = _times_each(output_transform.T, pixels.reshape(-1, 16, outputs))
        kernels.baddbmm_(products.permute(1, 2, 0), tiles, beta=min(index, 1))
    by_tap = torch.bmm(kernels.permute(1, 2, 0), kernel_transform.expand(outputs, -1, -1))
    return by_tap.view(outputs, channels, 3, 3)


def _chunks(x: Tensor, result: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The (36, tiles, channels) transforms of a part of `x`, and a view of those tiles' results."""
    (_, channels, height, width), (_, rows, columns, outputs) = x.shape, result.shape
    step = 4 * max(1, 4 * _CHUNK // (columns * max(channels, outputs)))
    images = max(1, step // rows)
    for part, target in zip(x.permute(0, 2, 3, 1).split(images), result.split(images), strict=True):
        for top in range(0, rows, step):
            bottom = min(top + step, rows)
            margins = (0, 0, 1, columns - width + 1, int(not top), max(0, bottom + 1 - height))
            strip = F.pad(part[:, max(0, top - 1) : bottom + 1], margins)
            tiles = _times_each(_transforms()[0], _tiles(strip, 6).reshape(-1, 36, channels))
            yield tiles.transpose(0, 1), _tiles(target[:, top:bottom], 4)


def _tiles(maps: Tensor, side: int) -> Tensor:
    """A view of (N, height, width, C) as (N, down, across, side, side, C)."""
    return maps.unfold(1, side, 4).unfold(2, side, 4).movedim(3, -1)


def _times_each(matrix: Tensor, batch: Tensor) -> Tensor:
    """`matrix @ batch`, without the copy of the batch that `@` would make."""
    return torch.bmm(matrix.expand(len(batch), -1, -1), batch)

"""ROIAlign on a CPU, as weighted sums of pixels. Torchvision's is not parallel or vectorised."""

import torch
from torch import Tensor
from torch.nn import functional as F


def roi_align(
    feature: Tensor,
    rois: Tensor,
    scale: float,
    height: int,
    width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """`torch.ops.torchvision.roi_align`, up to rounding. It is fastest on channels_last maps."""
    _, channels, rows, columns = feature.shape
    corners = rois[:, 1:] * scale - (0.5 if aligned else 0)
    starts, sides = corners[:, :2], corners[:, 2:] - corners[:, :2]
    sides = sides if aligned else sides.clamp(min=1)
    across = _bin_weights(starts[:, 0], sides[:, 0], width, columns, sampling_ratio)
    down = _bin_weights(starts[:, 1], sides[:, 1], height, rows, sampling_ratio)
    (ys, y_weights), (xs, x_weights) = _nonzero_weights(down), _nonzero_weights(across)
    ys = ys + rows * rois[:, 0, None, None].long()
    # Each of these is (boxes, height, width, pixels down, pixels across).
    pixels = (columns * ys)[:, :, None, :, None] + xs[:, None, :, None, :]
    weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
    used = weights > 0
    offsets = F.pad(used.sum(dim=(3, 4)).flatten().cumsum(0), (1, -1))
    table = feature.permute(0, 2, 3, 1).reshape(-1, channels)
    sums = F.embedding_bag(
        pixels[used], table, offsets, mode="sum", per_sample_weights=weights[used]
    )
    return sums.view(len(rois), height, width, channels).permute(0, 3, 1, 2)


def _bin_weights(
    starts: Tensor, sides: Tensor, bins: int, pixels: int, sampling_ratio: int
) -> Tensor:
    """(boxes, bins, pixels): along one axis, the weight of each pixel in each bin's mean."""
    sizes = (sides / bins)[:, None, None]
    counts = torch.full_like(sizes, sampling_ratio) if sampling_ratio > 0 else sizes.ceil()
    samples = torch.arange(max(1, int(counts.max())))
    counts, sampled = counts.clamp(min=1), samples < counts
    coordinates = starts[:, None, None] + sizes * (
        torch.arange(bins)[:, None] + (samples + 0.5) / counts
    )
    sample_weights = (sampled & (coordinates >= -1) & (coordinates <= pixels)) / counts
    coordinates = coordinates.clamp(0, pixels - 1)
    low, fraction = coordinates.long(), coordinates.frac()
    weights = starts.new_zeros(len(starts), bins, pixels + 1)
    weights.scatter_add_(2, low, sample_weights * (1 - fraction))
    return weights.scatter_add_(2, low + 1, sample_weights * fraction)[..., :-1]


def _nonzero_weights(weights: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and weights of the few pixels that each bin reads, padded with zeros."""
    values, pixels = weights.topk(max(1, int((weights > 0).sum(dim=2).max())))
    return pixels, values

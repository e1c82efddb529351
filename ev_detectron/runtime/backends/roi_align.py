"""ROIAlign on a CPU, as weighted sums of cells. Torchvision's uses one thread and no vectors."""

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
    """`torch.ops.torchvision.roi_align`, up to rounding. It is quickest on channels_last maps."""
    _, channels, rows, columns = feature.shape
    corners = rois[:, 1:] * scale - 0.5 * aligned
    starts, sides = corners[:, :2], corners[:, 2:] - corners[:, :2]
    sides = sides if aligned else sides.clamp(min=1)
    across = _shares(starts[:, 0], sides[:, 0], width, columns, sampling_ratio)
    down = _shares(starts[:, 1], sides[:, 1], height, rows, sampling_ratio)
    (ys, y_shares), (xs, x_shares) = _nonzero_runs(down), _nonzero_runs(across)
    ys = ys + rows * rois[:, 0, None, None].long()
    # Each of these is (boxes, height, width, cells down, cells across).
    cells = (columns * ys)[:, :, None, :, None] + xs[:, None, :, None, :]
    shares = y_shares[:, :, None, :, None] * x_shares[:, None, :, None, :]
    used = shares > 0
    offsets = F.pad(used.sum(dim=(3, 4)).flatten().cumsum(0), (1, -1))
    table = feature.permute(0, 2, 3, 1).reshape(-1, channels)
    sums = F.embedding_bag(cells[used], table, offsets, mode="sum", per_sample_weights=shares[used])
    return sums.view(len(rois), height, width, channels).permute(0, 3, 1, 2)


def _shares(starts: Tensor, sides: Tensor, bins: int, cells: int, sampling_ratio: int) -> Tensor:
    """(boxes, bins, cells): along one axis, the weight of each cell in each bin's mean."""
    sizes = (sides / bins)[:, None, None]
    counts = torch.full_like(sizes, sampling_ratio) if sampling_ratio > 0 else sizes.ceil()
    samples = torch.arange(max(1, int(counts.max())))
    counts, sampled = counts.clamp(min=1), samples < counts
    places = starts[:, None, None] + sizes * (
        torch.arange(bins)[:, None] + (samples + 0.5) / counts
    )
    weights = (sampled & (places >= -1) & (places <= cells)) / counts
    places = places.clamp(0, cells - 1)
    low, fraction = places.long(), places.frac()
    shares = starts.new_zeros(len(starts), bins, cells + 1)
    shares.scatter_add_(2, low, weights * (1 - fraction))
    return shares.scatter_add_(2, low + 1, weights * fraction)[..., :-1]


def _nonzero_runs(shares: Tensor) -> tuple[Tensor, Tensor]:
    """Of each bin, the few cells that have a share, and those shares. Zeros fill up the rest."""
    values, cells = shares.topk(max(1, int((shares > 0).sum(dim=2).max())))
    return cells, values

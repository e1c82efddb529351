"""A small network that gives a blurred, noisy photo back the edges that a detector needs."""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..trained_parts import read_part

DENOISER_VERSION = 1
_WEIGHTS = "ev://weights/denoiser.safetensors"
_WIDTH, _DILATIONS = 32, (1, 2, 3, 1)


class Denoiser(nn.Module):
    """Works at half the resolution. tools/train_denoiser.py trains it."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(24, _WIDTH, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=d, dilation=d) for d in _DILATIONS
        )
        self.last = nn.Conv2d(_WIDTH, 12, 3, padding=1, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, noisy: Tensor, blurred: Tensor) -> Tensor:
        """All are (N, 3, H, W) in RGB, from 0 to 1."""
        height, width = noisy.shape[2:]
        inputs = torch.cat([6 * (noisy - blurred), 4 * (blurred - 0.45)], dim=1)
        inputs = F.pixel_unshuffle(F.pad(inputs, (0, width % 2, 0, height % 2), "replicate"), 2)
        features = self.first(inputs.contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            features = features + block(F.relu(features))
        return blurred + 0.1 * F.pixel_shuffle(self.last(F.relu(features)), 2)[..., :height, :width]


@cache
def shipped_denoiser() -> Denoiser:
    """On the CPU, as it also runs in a data loader's workers."""
    # Building it draws random numbers, which would shift the caller's.
    with torch.random.fork_rng(devices=[]):
        denoiser = Denoiser()
    denoiser.load_state_dict(read_part(_WEIGHTS, DENOISER_VERSION))
    return denoiser.requires_grad_(False)

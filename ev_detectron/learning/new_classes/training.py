"""Training a head on stored views."""

import random
from collections.abc import Sequence

import torch
from torch import nn

from ...modeling.patches.head import PatchHead, mirrored
from ...modeling.patches.losses import Targets, head_losses, initialize
from ...modeling.patches.reader import PatchView
from ..work import Progress

_RATE, _WEIGHT_DECAY = 2e-3, 0.05
# The layers that read all of DINOv2's channels would soon learn the images by heart.
_WIDE_RATE_FACTOR = 0.3

Lesson = tuple[PatchView, Targets]


def train_head(
    head: PatchHead, lessons: Sequence[Lesson], steps: int, progress: Progress, stage: str
) -> None:
    """Train it in place, on one view a step. The lessons may be on the CPU and in float16."""
    device = head.mean.device
    initialize(head, lessons)
    wide = [head.project.weight, head.close_up.embed.weight]
    rest = [weight for weight in head.parameters() if all(weight is not other for other in wide)]
    groups: list[dict] = [{"params": wide}, {"params": rest}]
    optimizer = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)
    rates = [_WIDE_RATE_FACTOR * _RATE, _RATE]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rates, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    classes = torch.cat([targets.classes for _, targets in lessons])
    counts = classes.bincount(minlength=len(head.prototypes)).clamp(min=1)
    # A rare class counts for more, and all together for as much as before.
    balance = (counts.rsqrt() * counts.sum() / counts.sqrt().sum()).to(device)
    rng = random.Random(int(torch.randint(2**31, ())))
    head.train()
    for step in range(steps):
        progress(stage, step, steps)
        view, targets = rng.choice(lessons)
        view = PatchView(*(part.to(device).float() for part in view))
        targets = Targets(*(part.to(device) for part in targets))
        targets = targets._replace(weights=targets.weights * balance[targets.classes])
        optimizer.zero_grad()
        torch.stack(list(head_losses(head, *_varied(view, targets, rng)).values())).sum().backward()
        nn.utils.clip_grad_norm_(head.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    head.eval().zero_grad()
    progress(stage, steps, steps)


def _varied(view: PatchView, targets: Targets, rng: random.Random) -> Lesson:
    """DINOv2's patches of a flipped photo are much like the flipped patches, which cost nothing."""
    (pixels, patches), (boxes, classes, weights, known) = view, targets
    pixels = pixels * rng.uniform(0.75, 1.25) + 0.1 * torch.randn_like(pixels[:, :1, :1])
    if rng.random() < 0.5:
        pixels, patches, known, boxes = (
            pixels.flip(2),
            patches.flip(2),
            known.flip(2),
            mirrored(boxes),
        )
    return PatchView(pixels, patches), Targets(boxes, classes, weights, known)

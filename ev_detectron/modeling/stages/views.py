"""Multi-scale and flip inference: the further views of an image."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from ...errors import InputError


class View(NamedTuple):
    """A scale and flip of the input image. `View()` is the input itself.

    Attributes:
        min_size, max_size: the shorter side and the limit on the longer. 0 keeps the input's size.
    """

    min_size: int = 0
    max_size: int = 0
    flip: bool = False

    @property
    def is_augmented(self) -> bool:
        """Whether it differs from the input."""
        return bool(self.min_size or self.flip)

    def value_name(self, name: str) -> str:
        """What this view's copy of a value is called. It only keeps the copies apart."""
        scaled = f"{name}@{self.min_size}" if self.min_size else name
        return f"{scaled}@flip" if self.flip else scaled

    def of(self, image: Tensor) -> Tensor:
        """This view of a (C, H, W) image."""
        if self.min_size:
            sides = image.shape[-2:]
            scale = min(self.min_size / min(sides), self.max_size / max(sides))
            size = [max(1, round(scale * side)) for side in sides]
            image = F.interpolate(image[None].float(), size, mode="bilinear", antialias=True)[0]
        return image.flip(-1) if self.flip else image


def build_views(cfg: CfgNode) -> list[View]:
    """The views that `TEST.AUG` asks for."""
    options = cfg.TEST.AUG
    if not options.ENABLED:
        return [View()]
    if not options.MIN_SIZES or min(*options.MIN_SIZES, options.MAX_SIZE) < 1:
        raise InputError("TEST.AUG.MIN_SIZES and MAX_SIZE must be sizes in pixels.")
    return [
        View(flip=flip) if size == cfg.INPUT.MIN_SIZE_TEST else View(size, options.MAX_SIZE, flip)
        for size in dict.fromkeys(options.MIN_SIZES)
        for flip in ([False, True] if options.FLIP else [False])
    ]


def mean_over_views(views: Sequence[View], maps: Iterable[Tensor]) -> Tensor:
    """The mean of the views' (classes, height, width) maps of one size, with flips undone."""
    aligned = (
        scores.flip(-1) if view.flip else scores for view, scores in zip(views, maps, strict=True)
    )
    total = sum(aligned, next(aligned))
    return total / len(views) if len(views) > 1 else total

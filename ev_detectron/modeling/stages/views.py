"""Multi-scale and flip inference: further views of an image, as further stages of its graph."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from detectron2.config import CfgNode
from detectron2.structures import ImageList
from torch import Tensor
from torch.nn import functional as F

from ...errors import InputError
from ...runtime import Stage
from .grid import unpadded


class View(NamedTuple):
    """
    Attributes:
        min_size, max_size: the shorter side and the limit on the longer. 0 keeps the input's size.
    """

    min_size: int = 0
    max_size: int = 0
    flip: bool = False

    @property
    def suffix(self) -> str:
        """What sets this view's values apart. The input's own view has none."""
        return f"@{self.min_size}" * bool(self.min_size) + "@flip" * self.flip

    def of(self, image: Tensor) -> Tensor:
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


def with_suffix(stages: Sequence[Stage], suffix: str, shared: Collection[str]) -> list[Stage]:
    """Copies of `stages` on values of their own. They leave out, and read, the `shared` ones."""
    copies = []
    for stage in stages:
        if set(stage.output_names) <= set(shared):
            continue
        inputs = [name if name in shared else name + suffix for name in stage.inputs]
        if isinstance(stage.outputs, str):
            copies.append(replace(stage, inputs=inputs, outputs=stage.outputs + suffix))
        else:
            outputs = [name + suffix for name in stage.outputs]
            run = partial(_run_with_suffix, stage, suffix)
            copies.append(replace(stage, inputs=inputs, outputs=outputs, run=run))
    return copies


def _run_with_suffix(stage: Stage, suffix: str, *inputs: Any) -> dict[str, Any]:
    return {name + suffix: value for name, value in stage.run(*inputs).items()}


def moved_alike(
    view: View, images: ImageList, unmoved: Tensor, moved: Tensor, view_images: ImageList, z: Tensor
) -> Tensor:
    """A view's z, plus the change that a method made to the z of the input's own view."""
    if moved is unmoved:
        return z
    z = z.clone()
    changes = unpadded(images, moved - unmoved)
    for change, image_z in zip(changes, unpadded(view_images, z), strict=True):
        change = F.interpolate(change[None], image_z.shape[-2:], mode="bilinear")[0]
        image_z += change.flip(-1) if view.flip else change
    return z


def mean_over_views(views: Sequence[View], maps: Iterable[Tensor], size: Sequence[int]) -> Tensor:
    """(classes, *size): the mean of each view's unpadded (classes, height, width) map."""
    resized = (F.interpolate(scores[None], tuple(size), mode="bilinear")[0] for scores in maps)
    aligned = (
        scores.flip(-1) if view.flip else scores
        for view, scores in zip(views, resized, strict=True)
    )
    return sum(aligned, next(aligned)) / len(views)

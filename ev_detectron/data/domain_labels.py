"""Bringing an image's labels through its augmentation, and onto the model's grid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from detectron2.structures import BitMasks, Instances, PolygonMasks
from torch import Tensor
from torch.nn import functional as F

from ..domains import Maps, get_domain, stored_origins
from ..domains.maps import grid_size
from ..errors import InputError
from .files.coco import Record
from .files.domain_files import camera_of, origins, read_domain


class TrackedInput(T.AugInput):
    """An `AugInput` that records its original (height, width) and the transforms applied."""

    def __init__(self, image: np.ndarray) -> None:
        super().__init__(image)
        self.original_size: tuple[int, int] = image.shape[:2]
        self.applied: list[T.Transform] = []

    def transform(self, tfm: T.Transform) -> None:
        super().transform(tfm)
        self.applied.append(tfm)


class DomainLabels:
    """Makes an augmented image's labels by domain, on the model's grid.

    Label files are resampled once, from their original size. Twice would leave steps in depth.
    """

    def __init__(self, cfg: CfgNode, domains: Sequence[str], num_classes: int) -> None:
        self._domains, self._num_classes = domains, num_classes
        self._stride, self._field_of_view = cfg.MODEL.DENSE.STRIDE, cfg.MODEL.DENSE.FIELD_OF_VIEW
        self._channels = slice(None, None, -1 if cfg.INPUT.FORMAT == "BGR" else 1)
        self._void = cfg.MODEL.SEM_SEG_HEAD.IGNORE_VALUE

    def __call__(
        self, record: Record, image: TrackedInput, inputs: dict[str, Any]
    ) -> dict[str, Maps]:
        """Return the image's labels by domain, as `Maps` with N = 1.

        Args:
            inputs: has the augmented "sem_seg" or "instances", if the record has them.
        """
        size = grid_size(image.image.shape[:2], self._stride)
        window, flips = _window_and_flips(image)
        camera = camera_of(record, *image.original_size, self._field_of_view)

        def augmented(name: str, maps: Maps) -> Maps:
            maps = maps.crop(*window).resize(size)
            for axis in flips:
                maps = get_domain(name).flip(maps, axis)
            return maps

        wanted, files = origins(record, self._domains), record.get("domain_files", {})
        labels = {
            name: augmented(name, read_domain(record, name, image.original_size, camera))
            for name in sorted(wanted & set(files))
        }
        if not wanted - set(files):
            return labels
        view = next(iter(labels.values()), None) or augmented(
            "rgb", Maps.of(torch.zeros(1, 0, *image.original_size), camera=camera)
        )
        return labels | self._on_grid(wanted, image.image, inputs, view.camera)

    def of_mapped(self, inputs: dict[str, Any]) -> dict[str, Maps]:
        """The labels that follow from a stock mapper's "image", "sem_seg" and "instances"."""
        pixels = inputs["image"].permute(1, 2, 0).cpu().numpy()
        camera = camera_of({}, *grid_size(pixels.shape[:2], self._stride), self._field_of_view)
        stored = ("rgb", "sem_seg", "masks")
        wanted = {origin for name in self._domains for origin in stored_origins(name, stored)}
        return self._on_grid(wanted, pixels, inputs, camera)

    def _on_grid(
        self, wanted: set[str], pixels: np.ndarray, inputs: dict[str, Any], camera: Tensor
    ) -> dict[str, Maps]:
        """Resize the wanted labels from the augmented image's frame to the grid."""
        size, labels = grid_size(pixels.shape[:2], self._stride), {}

        def on_grid(values: Tensor, valid: Tensor | None = None) -> Maps:
            return replace(Maps.of(values, valid).resize(size), camera=camera)

        if "rgb" in wanted:
            rgb = torch.from_numpy(pixels[..., self._channels].astype(np.float32))
            labels["rgb"] = on_grid(rgb.permute(2, 0, 1)[None] / 255)
        if "sem_seg" in wanted and "sem_seg" in inputs:
            indices = inputs["sem_seg"][None, None].cpu()
            labels["sem_seg"] = on_grid(indices, indices != self._void)
        if "masks" in wanted and "instances" in inputs:
            objects = inputs["instances"].to("cpu")
            classes = F.one_hot(objects.gt_classes, self._num_classes)[None].float()
            labels["masks"] = replace(on_grid(_whole_masks(objects)[None]), classes=classes)
        return labels


def _window_and_flips(image: TrackedInput) -> tuple[list[int], list[int]]:
    """The crop's top, left, height and width in the original's pixels, and the flipped axes."""
    basis = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
    origin, x_step, y_step = T.TransformList(image.applied).apply_coords(basis)
    if abs(x_step[1] - origin[1]) > 1e-6:
        raise InputError("Labels by domain follow resizes, crops and flips, but not rotations.")
    scales = np.array([x_step[0], y_step[1]]) - origin
    corners = (np.array([(0, 0), image.image.shape[1::-1]]) - origin) / scales
    (left, top), (right, bottom) = np.sort(corners, axis=0).round().astype(int).tolist()
    flips = [axis for axis in (0, 1) if scales[axis] < 0]
    return [top, left, max(1, bottom - top), max(1, right - left)], flips


def _whole_masks(objects: Instances) -> Tensor:
    if not len(objects):
        return torch.zeros(0, *objects.image_size)
    if not objects.has("gt_masks"):
        raise InputError(
            "Labels that are derived from objects need masks. Set MODEL.MASK_ON True, and train "
            "on no data set that has only boxes."
        )
    masks = objects.gt_masks
    if isinstance(masks, PolygonMasks):
        masks = BitMasks.from_polygon_masks(masks, *objects.image_size)
    return masks.tensor.float()

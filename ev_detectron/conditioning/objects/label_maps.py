"""A label map, with the objects that a person has added and rejected."""

from collections.abc import Collection, Mapping, Sequence

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from ...evidence.objects import ObjectClaim, Point
from ...modeling.refiners.masks import Mask
from .likeness import Looks
from .pixels import box_mask, part_at, pixel_at
from .placing import Placement, Placer, parted
from .proposals import anchor

# By how much a pixel's given class leads, and a rejected one trails, in logits.
_LEAD = 8.0


class LabelMap:
    """Corrects a copy of one image's (logits, H, W) logits.

    Args:
        columns: by class index, its channel. Those of new classes are added.
        background: the classes that are no object.
    """

    def __init__(
        self,
        logits: Tensor,
        columns: Mapping[int, int],
        background: Collection[int],
        placer: Placer,
    ) -> None:
        new = (logits.amin(dim=0) - _LEAD).expand(max(columns.values()) + 1 - len(logits), -1, -1)
        self._logits, self._size = torch.cat([logits, new]), (logits.shape[1], logits.shape[2])
        self._columns, self._background, self._placer = columns, background, placer

    def corrected(
        self,
        placed: Sequence[Placement],
        absent: Sequence[ObjectClaim],
        looks: Looks,
        options: CfgNode,
    ) -> Tensor:
        """The logits with these objects and without those. `options` is `EVIDENCE.OBJECTS`."""
        labels, columns = self._labels(), [self._columns[p.class_index] for p in placed]
        rejected = [found for claim in absent for found in self._rejected(claim, labels)]
        for column in set(columns):
            examples = [p.mask for p, of in zip(placed, columns, strict=True) if of == column]
            self._shift(column, options.PIXEL_RISE * looks.likeness_map(examples) ** 2)
        for column in {column for column, _ in rejected} - set(columns):
            examples = [Mask.from_pixels(region) for of, region in rejected if of == column]
            self._shift(column, -options.PIXEL_FALL * looks.likeness_map(examples) ** 2)
        for column, region in rejected:
            self._rule_out(column, region)
        # What has taken a rejected region's place may be rejected in turn.
        for claim in (c for c in absent if c.class_index is not None or self._background):
            for column, region in self._rejected(claim, self._labels()):
                self._rule_out(column, region)
        if placed:
            self._place([placement.claim for placement in placed], columns, parted(placed))
        return self._logits

    def _place(self, claims: list[ObjectClaim], columns: list[int], masks: list[Mask]) -> None:
        objects = list(zip(claims, columns, map(self._on_map, masks), strict=True))
        labels = self._labels()
        for claim, column, region in objects:
            for point in claim.outside:
                spilt = part_at((labels == column) & ~region, pixel_at(point, self._size))
                self._rule_out(column, spilt)
        # The smaller of two that overlap lies on top.
        for _, column, region in sorted(objects, key=lambda found: -found[2].sum()):
            self._paint(column, region)
        # On a coarser map, a point's pixel is a blend of its neighbours.
        labels, reach = self._labels(), int(self._size != masks[0].image_size)
        for claim, column, region in objects:
            for point in claim.points if claim.points or region.any() else [anchor(claim)]:
                around = tuple(
                    slice(max(at - reach, 0), at + reach + 1) for at in pixel_at(point, self._size)
                )
                if (labels[around] != column).any():
                    (spot := np.zeros(self._size, bool))[around] = True
                    self._paint(column, spot)

    def _rejected(self, claim: ObjectClaim, labels: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """The regions that lose their class, each with that class's channel."""
        wanted = {
            column
            for index, column in self._columns.items()
            if index == claim.class_index
            or (claim.class_index is None and index not in self._background)
        }
        if claim.box and not claim.points:
            inside = box_mask(claim.box, self._size).whole()
            return [(c, inside & (labels == c)) for c in wanted & set(np.unique(labels[inside]))]
        found = []
        for point in claim.points:
            if (column := int(labels[pixel := pixel_at(point, self._size)])) in wanted:
                region = part_at(labels == column, pixel)
                found.append((column, region if claim.box else self._thing_in(region, point)))
        return found

    def _thing_in(self, region: np.ndarray, point: Point) -> np.ndarray:
        """All of a region, unless the point is only on something that it has spilt onto."""
        thing = self._on_map(self._placer.thing_at(point))
        thing[tuple(slice(max(at - 2, 0), at + 3) for at in pixel_at(point, self._size))] = True
        part = part_at(region & thing, pixel_at(point, self._size))
        return region if 2 * part.sum() > region.sum() else part

    def _labels(self) -> np.ndarray:
        return self._logits.max(dim=0).indices.cpu().numpy()

    def _on_map(self, mask: Mask) -> np.ndarray:
        pixels = mask.whole().astype(np.float32)
        return cv2.resize(pixels, self._size[::-1], interpolation=cv2.INTER_AREA) >= 0.5

    def _shift(self, column: int, coarse: np.ndarray) -> None:
        shift = torch.from_numpy(coarse).to(self._logits)[None, None]
        self._logits[column] += F.interpolate(shift, self._size, mode="bilinear")[0, 0]

    def _rule_out(self, column: int, region: np.ndarray) -> None:
        where = torch.from_numpy(region).to(self._logits.device)
        self._logits[column, where] = self._logits[:, where].amin(dim=0) - _LEAD

    def _paint(self, column: int, region: np.ndarray) -> None:
        where = torch.from_numpy(region).to(self._logits.device)
        self._logits[column, where] = self._logits[:, where].amax(dim=0) + _LEAD

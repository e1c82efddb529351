"""What the model believes to be at a click or in a box."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pycocotools.mask as mask_util
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, box_iou

from ...evidence.objects import ObjectClaim
from ...modeling.refiners.masks import Mask
from .pixels import part_at, pixel_at

_MOST_NEAR, _MOST_ELSEWHERE = 40, 20
_NEAR_IOU = 0.3
# A label map is read at about this size, for so many classes at the click. Each class gives the
# regions in which its probability stays over these fractions of that at the click.
_MAP_SIDE, _MOST_MAP_CLASSES, _LEVELS = 128, 3, (0.6, 0.15)
# Where a class is less likely than this, such a region would be most of the image.
_LEAST_CHANCE = 0.02


class Proposals(NamedTuple):
    """Some of a model's regions, as seen for one entry of `objects`.

    Attributes:
        boxes: (R, 4) corners from 0 to 1.
        probabilities: (R, classes), by class index.
        near: (R,), whether a region lies at the entry's click or box.
    """

    boxes: np.ndarray
    probabilities: np.ndarray
    near: np.ndarray

    @classmethod
    def of_regions(
        cls, claim: ObjectClaim, probabilities: Tensor, boxes: Tensor, columns: Mapping[int, int]
    ) -> "Proposals":
        """From a belief set's (regions, logits) probabilities and (regions, 4 * any) boxes."""
        column = columns.get(-1 if claim.class_index is None else claim.class_index)
        of_classes = torch.tensor(sorted(columns.values()), device=boxes.device)
        best, places = probabilities[:, of_classes].max(dim=1)
        best_columns = of_classes[places]
        wanted = best if column is None else probabilities[:, column]
        by_class = boxes.unflatten(1, (-1, 4))
        chosen = best_columns if column is None else torch.full_like(best_columns, column)
        rows = torch.arange(len(boxes), device=boxes.device)
        corners = by_class[rows, chosen.clamp(max=by_class.shape[1] - 1)].float().clamp(0, 1)
        if claim.box:
            near = box_iou(corners, corners.new_tensor([claim.box]))[:, 0] > _NEAR_IOU
        else:
            point = corners.new_tensor(claim.points[0])
            near = ((corners[:, :2] < point) & (point < corners[:, 2:])).all(dim=1)
        ranked = (wanted * near, _MOST_NEAR), (best * near, _MOST_NEAR), (wanted, _MOST_ELSEWHERE)
        kept = torch.cat(
            [scores.topk(min(n, len(scores))).indices for scores, n in ranked]
        ).unique()
        table = np.zeros((len(kept), max(columns) + 1), np.float32)
        table[:, list(columns)] = probabilities[kept][:, list(columns.values())].float().cpu()
        return cls(corners[kept].cpu().numpy(), table, near[kept].cpu().numpy())

    @classmethod
    def of_label_map(
        cls, claim: ObjectClaim, logits: Tensor, columns: Mapping[int, int]
    ) -> "Proposals":
        """The connected regions of the likeliest of `columns` in (logits, H, W) logits."""
        scale = min(_MAP_SIDE / max(logits.shape[1:]), 1)
        size = [max(round(side * scale), 1) for side in logits.shape[1:]]
        maps = F.interpolate(logits[None].float(), size)[0].softmax(dim=0).cpu().numpy()
        row, column = pixel_at(anchor(claim), size)
        ranked = sorted(
            columns, key=lambda i: (i != claim.class_index, -maps[columns[i], row, column])
        )
        regions = []
        for chances in (maps[columns[index]] for index in ranked[:_MOST_MAP_CLASSES]):
            for level in _LEVELS if chances[row, column] > _LEAST_CHANCE else ():
                regions.append(part_at(chances >= level * chances[row, column], (row, column)))
        table = np.zeros((len(regions), max(columns, default=0) + 1), np.float32)
        for probabilities, region in zip(table, regions, strict=True):
            probabilities[list(columns)] = maps[:, region].mean(axis=1)[list(columns.values())]
        boxes = np.array([corners_of(Mask.from_pixels(region)) for region in regions])
        return cls(boxes.reshape(-1, 4), table, np.ones(len(regions), bool))

    @classmethod
    def joined(cls, parts: Sequence["Proposals"]) -> "Proposals":
        """Those of several belief sets together."""
        boxes, tables, near = zip(*parts, strict=True)
        classes = max(table.shape[1] for table in tables)
        padded = [np.pad(table, [(0, 0), (0, classes - table.shape[1])]) for table in tables]
        return cls(*map(np.concatenate, (boxes, padded, near)))

    def of_class(self, class_index: int | None) -> np.ndarray:
        """(R,) probabilities. For no class, or one that it lacks, those of each region's best."""
        if class_index is None or class_index >= self.probabilities.shape[1]:
            return self.probabilities.max(axis=1, initial=0)
        return self.probabilities[:, class_index]

    def best_class(self, mask: Mask, allowed: list[int]) -> int:
        """The one of `allowed` that the regions like `mask` speak for."""
        weights = box_ious([corners_of(mask)], self.boxes)[0] ** 4 + 1e-9
        return allowed[int((weights @ self.probabilities)[allowed].argmax())]


def anchor(claim: ObjectClaim) -> tuple[float, float]:
    """Its first point, or else the centre of its box."""
    if claim.points or not (box := claim.box):
        return claim.points[0]
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def corners_of(mask: Mask) -> np.ndarray:
    """A mask's tight box, from 0 to 1."""
    return np.divide(mask.box, mask.image_size[::-1] * 2)


def box_ious(first: object, second: object, *, of_row: bool = False) -> np.ndarray:
    """As `overlaps`, for two lists of corners."""
    rows, columns = (
        box_convert(torch.from_numpy(np.array(boxes, float).reshape(-1, 4)), "xyxy", "xywh").numpy()
        for boxes in (first, second)
    )
    found = mask_util.iou(rows, columns, [of_row] * len(columns)) if len(rows) else []
    return np.reshape(found, (len(rows), len(columns)))

"""From each entry of `objects` to one mask and one class."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ...errors import InputError
from ...evidence.objects import ObjectClaim, Point
from ...modeling.refiners.image import RefinerImage
from ...modeling.refiners.masks import NESTED, Mask, overlaps
from ...modeling.stages.instances import resized_mask
from .candidates import Candidate, prompted, proposed, zoomed
from .chooser import candidate_features, load_chooser
from .pixels import box_mask, centrality, decoded
from .proposals import Proposals, corners_of
from .repair import repaired, violations

# Two masks are of one object over the first IoU, and beyond doubt over the second.
SAME_MASK_IOU, TWIN_IOU = 0.5, 0.8
# In logits: the cost of each point on the wrong side, of being another entry's object, and of
# replacing a label of another class.
_VIOLATION_COST, _TAKEN_COST, _RELABEL_COST = 2.0, 6.0, 2.0
_LOGITS_PER_IOU = 4.0
# The refiner looks closer if the best candidate's box has a longer side under this, from 0 to 1.
_ZOOM_BELOW = 0.09
# In pixels. A smaller photo has no detail that the refiner has not seen.
_LEAST_ZOOMED_SIDE = 1000
_MOST_KEPT = 300


class Placement(NamedTuple):
    """The object that an entry stands for. `claim` has coordinates from 0 to 1."""

    claim: ObjectClaim
    class_index: int
    mask: Mask


class Placer:
    """Places the objects of one image, and keeps the refiner's answers for further evidence."""

    def __init__(self, image: RefinerImage, chooser: str) -> None:
        """`chooser` is the path of its weights."""
        self.image, self._chooser = image, chooser
        self._kept: dict[Any, Any] = {}

    def __call__(
        self,
        claims: Sequence[ObjectClaim],
        proposals_for: Callable[[ObjectClaim], Proposals],
        allowed: list[int],
        labels: Sequence[tuple[int, Mask]] = (),
    ) -> list[Placement]:
        """A placement for each claim that is present. No later one changes an earlier one's choice.

        Args:
            allowed: the classes that an entry without one may get.
            labels: the class and the mask of each of the model's confident detections.
        """
        placed: list[Placement] = []
        for claim in (claim for claim in claims if claim.present):
            outside = (*claim.outside, *_points_of_others(claim, claims))
            if rle := claim.segmentation:
                mask = self._once(rle["counts"], _given_mask, rle, self.image.size)
            else:
                rivals = [mask for index, mask in labels if not claim.covers_class(index)]
                mask = self._choose(claim, proposals_for(claim), outside, placed, rivals)
            prompts = claim.points, outside, None if rle else claim.box
            key = mask.rle["counts"], prompts
            mask = self._once(key, repaired, self.image, mask, *prompts)
            if not mask.pixels.any():
                mask = box_mask(claim.box or claim.points[0] * 2, self.image.size)
            if (class_index := claim.class_index) is None:
                if not allowed:
                    raise InputError(f"{claim.place} has no class, and every class is absent.")
                class_index = proposals_for(claim).best_class(mask, allowed)
            placed.append(Placement(claim, class_index, mask))
        return placed

    def candidates(
        self, claim: ObjectClaim, proposals: Proposals, *, zoom: bool
    ) -> list[Candidate]:
        """The masks that an entry's box and first point may mean."""
        spot = claim.points[:1], claim.box
        found = self._once(spot, prompted, self.image, claim)
        closer = self._once((spot, "zoomed"), zoomed, self.image, claim) if zoom else []
        return [*found, *proposed(self.image, claim, proposals), *closer]

    def thing_at(self, point: Point) -> Mask:
        """What the refiner alone takes a click for."""
        claim = ObjectClaim("", True, None, (point,), (), None, None)
        answers = self._once((claim.points, None), prompted, self.image, claim)
        return max(answers, key=lambda answer: answer.predicted_iou).mask

    def _choose(
        self,
        claim: ObjectClaim,
        proposals: Proposals,
        outside: Sequence[Point],
        placed: list[Placement],
        rivals: list[Mask],
    ) -> Mask:
        for zoom in (False, True):
            candidates = self.candidates(claim, proposals, zoom=zoom)
            masks = [candidate.mask for candidate in candidates]
            if claim.box or len(proposals.boxes):
                features = candidate_features(candidates, claim, proposals)
                logits = load_chooser(self._chooser)(features).numpy()
            else:
                # Where the model has nothing to say, as of a new class, the refiner chooses best.
                logits = _LOGITS_PER_IOU * np.array([found.predicted_iou for found in candidates])
            logits -= _VIOLATION_COST * np.array(
                [violations(mask, claim.points[1:], outside) for mask in masks]
            )
            logits -= _TAKEN_COST * (overlaps(masks, [p.mask for p in placed]) > TWIN_IOU).any(
                axis=1
            )
            if claim.points and not claim.box:
                # A click near the edge of another class's label is rather for something on it.
                relabels = (overlaps(masks, rivals) > SAME_MASK_IOU).any(axis=1)
                for row in np.flatnonzero(relabels):
                    logits[row] -= _RELABEL_COST * (1 - centrality(masks[row], claim.points[0]))
            best = masks[logits.argmax()]
            if not is_small(best) or max(self.image.photo.shape) < _LEAST_ZOOMED_SIDE:
                break
        return best

    def _once(self, key: Any, compute: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self._kept:
            if len(self._kept) > _MOST_KEPT:
                self._kept.clear()
            self._kept[key] = compute(*arguments)
        return self._kept[key]


def is_small(mask: Mask) -> bool:
    """Whether a crop would show it much better."""
    left, top, right, bottom = corners_of(mask)
    return bool(max(right - left, bottom - top) < _ZOOM_BELOW)


def _points_of_others(claim: ObjectClaim, claims: Sequence[ObjectClaim]) -> list[Point]:
    """Where another object of its class is, and where none is."""
    return [
        point
        for other in claims
        if other is not claim and not other.names_a_label
        if (
            claim.class_index is not None and other.class_index == claim.class_index
            if other.present
            else other.covers_class(claim.class_index)
        )
        for point in other.points
    ]


def _given_mask(rle: dict[str, Any], size: tuple[int, int]) -> Mask:
    pixels = decoded(rle)
    if pixels.shape == size:
        return Mask.from_pixels(pixels)
    top, left, resized = resized_mask(torch.from_numpy(pixels), *size)
    return Mask(size, top, left, resized.numpy(), resized.half().numpy())


def without(mask: Mask, other: Mask) -> Mask:
    """The pixels of `mask` that `other` lacks."""
    return Mask.from_pixels(mask.whole() & ~other.whole())


def parted(placed: Sequence[Placement]) -> list[Mask]:
    """Their masks, where a shared pixel goes to the object that lies on top, or else to the later.

    Two stay overlapping where either would otherwise lose one of its points, or half of itself.
    """
    masks = [placement.mask for placement in placed]
    covered = overlaps(masks, of_row=True)
    for first, second in np.argwhere(np.triu(covered, 1)).tolist():
        first_on_top = covered[first, second] > max(NESTED, covered[second, first])
        for lower, upper in ((second, first), (first, second))[:: 1 if first_on_top else -1]:
            rest = without(masks[lower], masks[upper])
            if can_do_with(placed[lower], rest):
                masks[lower] = rest
                break
    return masks


def can_do_with(placement: Placement, rest: Mask) -> bool:
    """Whether a part of its mask has all its points, and half of its pixels."""
    enough = 2 * np.count_nonzero(rest.pixels) >= np.count_nonzero(placement.mask.pixels)
    return bool(enough) and not violations(rest, placement.claim.points, ())

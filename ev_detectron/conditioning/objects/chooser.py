"""Choosing among an object's candidate masks, by the model, the class and the refiner together."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InputError, first_line
from ...evidence.objects import ObjectClaim
from ...modeling.refiners.masks import Mask, overlaps
from ...trained_parts import read_part, save_part
from .candidates import SOURCES, Candidate
from .proposals import Proposals, anchor, box_ious, corners_of

CHOOSER_VERSION = 1
NUM_FEATURES, _WIDTH = len(SOURCES) + 27, 48
_LEAST_PROBABILITY = 1e-4


class MaskChooser(nn.Module):
    """From (N, features) `candidate_features`, the logit of each candidate's being right."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(NUM_FEATURES))
        self.register_buffer("std", torch.ones(NUM_FEATURES))
        self.layers = nn.Sequential(
            nn.Linear(NUM_FEATURES, _WIDTH),
            nn.GELU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.GELU(),
            nn.Linear(_WIDTH, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(((features - self.mean) / self.std).clamp(-4, 4))[..., 0]

    def save(self, path: Path, command: str) -> None:
        """Write it for `EVIDENCE.OBJECTS.CHOOSER`, with the command that trained it."""
        weights = {name: value.half() for name, value in self.state_dict().items()}
        save_part(weights, path, CHOOSER_VERSION, command)


@cache
def load_chooser(path: str) -> MaskChooser:
    """What `MaskChooser.save` wrote, on the CPU."""
    # Building it draws random numbers, which would shift the caller's.
    with torch.random.fork_rng(devices=[]):
        chooser = MaskChooser()
    try:
        chooser.load_state_dict(read_part(path, CHOOSER_VERSION))
    except Exception as error:  # safetensors has an error class of its own.
        reason = first_line(error)
        raise InputError(f"Cannot load EVIDENCE.OBJECTS.CHOOSER {path}: {reason}") from None
    return chooser.requires_grad_(False).eval()


def candidate_features(
    candidates: Sequence[Candidate], claim: ObjectClaim, proposals: Proposals
) -> Tensor:
    """(N, features). None names a class, so they serve any model's."""
    masks = [candidate.mask for candidate in candidates]
    boxes = np.array([corners_of(mask) for mask in masks])
    predicted = np.array([candidate.predicted_iou for candidate in candidates])
    agreement = overlaps(masks) - np.eye(len(masks))
    within = overlaps(masks, of_row=True) - np.eye(len(masks))
    given = box_ious(boxes, [claim.box])[:, 0] if claim.box else np.zeros(len(masks))
    columns = [
        *np.array([[c.source == source for c in candidates] for source in SOURCES]),
        *np.array([_shape_features(mask, anchor(claim)) for mask in masks]).T,
        *_model_features(boxes, claim.class_index, proposals),
        predicted,
        predicted - predicted.max(),
        agreement.max(axis=1),
        agreement @ predicted / predicted.sum().clip(min=0.1),
        (within > 0.8).mean(axis=1),
        (within > 0.8).mean(axis=0),
        given,
        np.full(len(masks), bool(claim.box)),
    ]
    return torch.from_numpy(np.stack(columns, axis=1).astype(np.float32))


def _shape_features(mask: Mask, point: Sequence[float]) -> list[float]:
    """Its size and sharpness, and how near its middle the click is."""
    (height, width), (left, top, right, bottom) = mask.image_size, mask.box
    area, sides = (
        max(int(np.count_nonzero(mask.pixels)), 1),
        np.array([right - left, bottom - top]) + 1,
    )
    depths: np.ndarray = cv2.distanceTransform(
        np.pad(mask.pixels, 1).view(np.uint8), cv2.DIST_L2, 3
    )
    x, y = int(point[0] * width), int(point[1] * height)
    depth = depths[y - mask.top + 1, x - mask.left + 1] if mask.contains(point) else 0
    logits = mask.logits.astype(np.float32)
    offset = np.array([x - (left + right) / 2, y - (top + bottom) / 2]) / sides
    return [
        math.log(area / (height * width)),
        area / sides.prod(),
        abs(math.log(sides[0] / sides[1])),
        depths.max() / math.sqrt(area),
        int((logits > 1).sum()) / max(int((logits > -1).sum()), 1),
        depth > 0,
        depth / max(depths.max(), 1),
        min(float(np.linalg.norm(offset)), 1),
    ]


def _model_features(
    boxes: np.ndarray, class_index: int | None, proposals: Proposals
) -> list[np.ndarray]:
    """How far the model's regions speak for each of (N, 4) boxes: as that class, and as any."""
    # A region that has no area and next to no probability keeps every maximum and mean defined.
    regions = np.concatenate([proposals.boxes, np.zeros((1, 4))])
    near, ious = np.append(proposals.near, True), box_ious(boxes, regions)
    wanted, anything = (
        np.append(proposals.of_class(index), 0) + _LEAST_PROBABILITY
        for index in (class_index, None)
    )
    weights = near * np.sqrt(wanted)
    log_sides, region_sides = (
        np.log((corners[:, 2:] - corners[:, :2]).prod(axis=1).clip(min=1e-4)) / 2
        for corners in (boxes, regions)
    )
    larger = log_sides - np.average(region_sides, weights=wanted)
    return [
        *(np.log((p * (ious > 0.5)).max(axis=1) + _LEAST_PROBABILITY) for p in (wanted, anything)),
        *((np.sqrt(p) * ious**2).max(axis=1) for p in (wanted, anything)),
        ious @ weights / weights.sum(),
        (ious**2 * wanted / anything).max(axis=1),
        ious[:, (near * wanted).argmax()],
        larger,
        abs(larger),
        np.full(len(boxes), np.log((near * wanted).max())),
        np.full(len(boxes), np.log(wanted.max())),
    ]

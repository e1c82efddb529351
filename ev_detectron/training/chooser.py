"""Training what chooses among a click's candidate masks."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pycocotools.mask as mask_util
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ..conditioning import ObjectsMethod
from ..conditioning.objects.chooser import MaskChooser, candidate_features
from ..conditioning.objects.pixels import depths
from ..conditioning.objects.placing import is_small
from ..evaluation.true_objects import TrueObject, errors, true_objects
from ..evidence.objects import ObjectClaim
from ..modeling.refiners.masks import Mask
from ..outputs.coco_results import encode_mask
from ..outputs.instances import sampled_mask
from ..runtime import Activations

# Crowded images would otherwise give most of the examples.
_MOST_OBJECTS = 12
# A person mostly points at what was missed. This fraction of the other objects is pointed at too.
_FOUND = 0.3
# How often a person gives a box as well, no class, and a class that the detector does not expect.
_BOXES, _WITHOUT_CLASS, _OTHER_CLASS = 0.35, 0.12, 0.06
# Each object is clicked at its innermost pixel, and this often also at one that has only so much of
# that one's depth.
_SLOPPY, _LEAST_DEPTHS = 0.7, (0.75, 0.35)
# A box's sides are off by about this fraction of its size.
_BOX_JITTER = 0.03
# How often a large object, and a small one, also gets candidates from a crop.
_ZOOMED = (0.08, 0.3)
_BATCH_SIZE = 64


class Choice(NamedTuple):
    """The (N, features) candidates for one click or box, and their (N,) IoUs with its object."""

    features: Tensor
    ious: Tensor


def choices(
    method: ObjectsMethod, plain: Activations, record: dict[str, Any], rng: np.random.Generator
) -> Iterator[Choice]:
    """Point at the objects of an encoded image, as a person who is not very careful would."""
    placer, (inputs,) = method.placer(plain), plain["inputs"]
    size = inputs["height"], inputs["width"]
    truth, found = true_objects(record, *size), method.detections(plain).labels
    missed = errors([(index, _at_size(mask, size)) for index, mask in found], truth)[1]
    objects = [
        true
        for row, true in enumerate(truth)
        if row in missed or (not true.is_crowd and rng.random() < _FOUND)
    ]
    for true in (objects[row] for row in rng.permutation(len(objects))[:_MOST_OBJECTS]):
        mask = Mask.from_pixels(sampled_mask(true.rle, *placer.image.size))
        for entry in _entries(true, rng):
            class_index = rng.choice(
                np.array([None, rng.integers(method.model.num_classes), true.class_index]),
                p=[_WITHOUT_CLASS, _OTHER_CLASS, 1 - _WITHOUT_CLASS - _OTHER_CLASS],
            )
            claim = ObjectClaim.of("objects", 0, entry, class_index).normalized(*size)
            proposals = method.proposals(plain, claim)
            # The refiner also looks closer where a large object's small part seems best.
            zooms = rng.random() < _ZOOMED[is_small(mask)]
            for zoom in (False, True) if zooms else (False,):
                candidates = placer.candidates(claim, proposals, zoom=zoom)
                ious = mask_util.iou([c.mask.rle for c in candidates], [mask.rle], [False])[:, 0]
                features = candidate_features(candidates, claim, proposals)
                yield Choice(features, torch.from_numpy(ious).float())


def _at_size(mask: Mask, size: tuple[int, int]) -> dict[str, Any]:
    return encode_mask(sampled_mask(mask.rle, *size))


def _entries(true: TrueObject, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    depth = depths(true.pixels)
    for least in (1, rng.choice(_LEAST_DEPTHS))[: 1 + (rng.random() < _SLOPPY)]:
        deep = np.argwhere(depth >= least * depth.max())
        yield {"points": [deep[rng.integers(len(deep)), ::-1].tolist()]}
    if rng.random() < _BOXES:
        corner, sides = np.reshape(true.box, (2, 2))
        start, end = rng.normal([corner, corner + sides], _BOX_JITTER * sides)
        yield {"bbox": [*start, *(end - start).clip(min=1)]}


def train_chooser(examples: Sequence[Choice], *, epochs: int, seed: int = 0) -> MaskChooser:
    """Fit each candidate's quality, and the choice of the best among an example's."""
    torch.manual_seed(seed)
    chooser, rows = MaskChooser(), torch.cat([example.features for example in examples])
    chooser.mean, chooser.std = rows.mean(dim=0), rows.std(dim=0).clamp(min=0.05)
    features = pad_sequence([example.features for example in examples], batch_first=True)
    ious = pad_sequence([example.ious for example in examples], batch_first=True, padding_value=-1)
    # Passing an IoU of 0.5 counts most, and a closer fit counts too.
    real, quality = ious >= 0, (ious.clamp(min=0) + ((ious - 0.5) / 0.05).sigmoid()) / 2
    batches = [b for _ in range(epochs) for b in torch.randperm(len(ious)).split(_BATCH_SIZE)]
    optimizer = torch.optim.AdamW(chooser.parameters(), weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=len(batches))
    for batch in batches:
        logits = chooser(features[batch] + 0.15 * chooser.std * torch.randn_like(features[batch]))
        fit = F.binary_cross_entropy_with_logits(logits[real[batch]], quality[batch][real[batch]])
        chances = (3 * logits).masked_fill(~real[batch], -torch.inf).softmax(dim=1)
        optimizer.zero_grad()
        (fit - (chances * quality[batch]).sum(dim=1).mean()).backward()
        optimizer.step()
        schedule.step()
    return chooser.requires_grad_(False).eval()

"""Training a refiner's mask decoder, on frozen features, for a detector's loose boxes."""

import hashlib
import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from detectron2.data.detection_utils import annotations_to_instances
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from ..data.files.images import open_image
from ..data.mapper import refiner_photo
from ..errors import InputError
from ..modeling.refiners.masks import reach
from ..modeling.refiners.sam import Prompt, SegmentAnything, Window, batches_of_one_shape

# A box's sides move by a log-normal fraction of its size plus `_JITTER_FLOOR` of the image, as a
# detector places small objects less well.
_JITTER_MEDIAN, _JITTER_SPREAD, _JITTER_FLOOR = 0.035, 0.7, 0.05
# The loss reads a square grid of points, with this many to a side, over all that a box reaches.
_POINTS = 56
_BATCH_SIZE, _BATCHES_PER_STEP, _WARMUP_FRACTION = 6, 3, 0.05


class TrueObject(NamedTuple):
    """A labelled object.

    Attributes:
        box: the corners of `mask`, from 0 to 1.
        mask: (h, w) booleans.
        features: those of its image.
    """

    box: list[float]
    mask: Tensor
    features: list[Tensor]


def true_objects(
    refiner: SegmentAnything, records: Sequence[dict[str, Any]], cache: Path
) -> list[TrueObject]:
    """The records' objects that have masks. Each image is encoded once, into the folder `cache`."""
    objects = []
    cache.mkdir(parents=True, exist_ok=True)
    for record in tqdm(records, desc="encoding", unit="image"):
        labelled = record.get("annotations", [])
        if not (masked := [a for a in labelled if a.get("segmentation") and not a.get("iscrowd")]):
            continue
        image = open_image(record["file_name"])
        features = _cached_features(refiner, refiner_photo(image), cache)
        masks = annotations_to_instances(masked, image.size[::-1], "bitmask").gt_masks
        for mask, box in zip(masks.tensor, masks.get_bounding_boxes().tensor, strict=True):
            left, top, right, bottom = box.int().tolist()
            if right > left:
                corners = (box / box.new_tensor(image.size * 2)).tolist()
                objects.append(TrueObject(corners, mask[top:bottom, left:right].clone(), features))
    if not objects:
        raise InputError("The data set has no object with a mask.")
    return objects


def cache_file(refiner: SegmentAnything, photo: Tensor, cache: Path) -> Path:
    """Where a photo's features are kept. The name changes with the photo and with the encoder."""
    key = hashlib.sha256(f"{refiner.encoder_name} {list(photo.shape)}".encode())
    key.update(photo.numpy().tobytes())
    return cache / f"{key.hexdigest()}.safetensors"


def _cached_features(refiner: SegmentAnything, photo: Tensor, cache: Path) -> list[Tensor]:
    if not (path := cache_file(refiner, photo, cache)).exists():
        with torch.no_grad():
            levels = refiner.encode(photo)
        draft = path.with_suffix(".draft")
        save_file({str(i): level.half().contiguous() for i, level in enumerate(levels)}, draft)
        draft.replace(path)
    return [level for _, level in sorted(load_file(path).items())]


def train_decoder(
    refiner: SegmentAnything,
    objects: Sequence[TrueObject],
    *,
    epochs: int,
    learning_rate: float,
    seed: int = 0,
) -> dict[str, Tensor]:
    """Train the decoder in place. Returns the weights that moved, for `REFINER.DECODER`."""
    decoder, rng = refiner.sam.mask_decoder, random.Random(seed)
    # Train mode also keeps SAM 2 from swapping an unstable mask for another.
    decoder.requires_grad_().train()
    optimizer = torch.optim.AdamW(decoder.parameters(), learning_rate, weight_decay=0, fused=True)
    batches = [batch for _ in range(epochs) for batch in _epoch(objects, rng)]
    progress, mean_loss = tqdm(range(0, len(batches), _BATCHES_PER_STEP), desc="training"), 0.0
    for start in progress:
        done = (start + 1) / len(batches)
        factor = min(done / _WARMUP_FRACTION, 1) * (1 + math.cos(math.pi * done)) / 2
        optimizer.param_groups[0]["lr"] = learning_rate * factor
        optimizer.zero_grad()
        for batch in batches[start : start + _BATCHES_PER_STEP]:
            losses = decoder_losses(refiner, *zip(*batch, strict=True))
            (losses.sum() / (_BATCH_SIZE * _BATCHES_PER_STEP)).backward()
            mean_loss += 0.01 * (losses.mean().item() - mean_loss)
        torch.nn.utils.clip_grad_norm_(decoder.parameters(), 1.0)
        optimizer.step()
        progress.set_postfix(loss=f"{mean_loss:.3f}", refresh=False)
    decoder.requires_grad_(False).eval()
    moved = (pair for pair in decoder.named_parameters() if pair[1] in optimizer.state)
    return {name: weight.detach().half().cpu() for name, weight in moved}


def _epoch(
    objects: Sequence[TrueObject], rng: random.Random
) -> Iterator[list[tuple[Prompt, TrueObject]]]:
    objects = rng.sample(objects, len(objects))
    boxes = [_jittered(true.box, rng) for true in objects]
    prompts = [
        Prompt(box, Window.around(box, true.features), true.features)
        for box, true in zip(boxes, objects, strict=True)
    ]
    batches = list(batches_of_one_shape(prompts, _BATCH_SIZE))
    for rows in rng.sample(batches, len(batches)):
        yield [(prompts[row], objects[row]) for row in rows]


def _jittered(box: list[float], rng: random.Random) -> list[float]:
    scale = _JITTER_MEDIAN * rng.lognormvariate(0, _JITTER_SPREAD)
    sides = [box[2] - box[0], box[3] - box[1]] * 2
    moved = (
        rng.gauss(at, scale * (side + _JITTER_FLOOR)) for at, side in zip(box, sides, strict=True)
    )
    left, top, right, bottom = (min(max(corner, 0.0), 1.0) for corner in moved)
    return [left, top, right, bottom] if right > left and bottom > top else box


def decoder_losses(
    refiner: SegmentAnything, prompts: Sequence[Prompt], objects: Sequence[TrueObject]
) -> Tensor:
    """(N,): the sum of each mask's cross-entropy and Dice loss, and its predicted IoU's error."""
    logits, predicted_ious = refiner.decode(prompts)
    regions = logits.new_tensor([reach(prompt.box) for prompt in prompts])
    extents = logits.new_tensor([prompt.window.extent(prompt.features) for prompt in prompts])
    logits = _sampled(logits, extents, regions, "border")
    boxes = logits.new_tensor([true.box for true in objects])
    placed = zip(objects, boxes[:, None], regions[:, None], strict=True)
    targets = torch.cat([_sampled(t.mask[None].to(logits), b, r, "zeros") for t, b, r in placed])

    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(dim=1)
    masks = logits.sigmoid()
    dice = 1 - (2 * (masks * targets).sum(dim=1) + 1) / ((masks + targets).sum(dim=1) + 1)
    # Part of an object may lie out of the box's reach, so its area is that of its whole mask.
    filled = logits.new_tensor([true.mask.float().mean() for true in objects])
    true_areas = filled * _areas(boxes) / _areas(regions) * _POINTS**2
    shared = ((logits > 0) * targets).sum(dim=1)
    ious = (shared / ((logits > 0).sum(dim=1) + true_areas - shared)).clamp(0, 1)
    return 2 * entropy + dice + F.binary_cross_entropy(predicted_ious, ious)


def _sampled(maps: Tensor, extents: Tensor, regions: Tensor, padding: str) -> Tensor:
    """(N, points) values over (N, 4) `regions`, of (N, h, w) maps that cover (N, 4) `extents`."""
    steps = (torch.arange(_POINTS, device=maps.device) + 0.5) / _POINTS
    grid = torch.cartesian_prod(steps, steps)
    points = regions[:, None, :2] + grid * (regions[:, 2:] - regions[:, :2])[:, None]
    within = (points - extents[:, None, :2]) / (extents[:, 2:] - extents[:, :2])[:, None]
    return F.grid_sample(
        maps[:, None], 2 * within[:, None] - 1, padding_mode=padding, align_corners=False
    ).flatten(1)


def _areas(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).prod(dim=1)

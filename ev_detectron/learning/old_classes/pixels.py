"""From a label map, and what is known of its image, to the scores that its patches should have."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ...modeling.meta_arch.learned import LearnedModel
from ...modeling.patches.reader import TOP_CHANNELS, box_coverage, unit_patches
from ...outputs.instances import sampled_mask
from ..examples import Example
from ..new_classes.discovery import OBJECT_LEVEL, ClassMap
from ..student import Student
from ..work import Work
from .rows import Rows, Teacher

_ROWS_PER_CLASS, _MOST_CHANGED_ROWS = 8, 16
# The weight of a patch whose target only repeats the model's own belief.
_UNCHANGED_WEIGHT = 0.3


def pixel_rows(
    student: Student, examples: Sequence[Example], class_maps: Mapping[int, ClassMap], work: Work
) -> Rows:
    """Run the old model on the examples, and label a sample of their patches.

    Args:
        class_maps: for each new class, what finds it in an image that has only evidence.
    """
    conditioned, mapper = student.conditioned(), student.mapper
    model, teacher = conditioned.model, Teacher(student, conditioned)
    assert isinstance(model, LearnedModel)
    places = model.places

    def observe(example: Example) -> list[Tensor]:
        inputs = mapper.from_pillow(example.open())

        def run() -> list[Tensor]:
            with conditioned.inference():
                values = conditioned.encode(inputs)
                patches = values["patches"][0, -TOP_CHANNELS:]
                logits = F.adaptive_avg_pool2d(values["all_logits"], patches.shape[1:])
            return [logits.cpu(), patches.half().cpu()]

        return work.kept(["pixels", student.key(inputs), model.new_names], run)

    parts = []
    observed = zip(examples, work.each("Looking at the images", examples, observe), strict=True)
    for number, (example, (logits, patches)) in enumerate(observed):
        size, conditioned_logits = patches.shape[1:], logits.clone()
        kept = list(places.values())
        conditioned_logits[kept] = teacher(example, logits[kept][None])[0]
        targets, ignored = (
            conditioned_logits.softmax(dim=0),
            torch.zeros_like(logits, dtype=torch.bool),
        )
        for index in example.complete:
            targets[places[index]] = 0
        for index, class_map in class_maps.items():
            targets[places[index]] = 0
            if index in example.shown - example.complete:
                _paint(targets, places[index], (class_map(patches) > OBJECT_LEVEL).float())
            ignored[places[index]] = index not in example.shown | example.absent
        for label in (label for label in example.labels if not label.is_crowd):
            covered = box_coverage(torch.tensor([label.box]), size)[0]
            if label.rle:
                mask = torch.from_numpy(sampled_mask(label.rle, 4 * size[0], 4 * size[1]))
                covered = F.avg_pool2d(mask[None].float(), 4)[0]
            _paint(targets, places[label.class_index], covered)
        # An accepted map leaves out its background.
        for index in sorted(student.classes.background & example.complete)[:1]:
            targets[places[index]] += (1 - targets.sum(dim=0)).clamp(min=0)
        parts.append(_sampled(patches, logits, targets, ignored, number))
    return Rows.cat(parts)


def _paint(targets: Tensor, channel: int, covered: Tensor) -> None:
    rest = 1 - targets.sum(dim=0)
    # Labels share a patch at their outlines, and take what is free before what is another's.
    targets *= 1 - ((covered - rest).clamp(min=0) / (1 - rest).clamp(min=1e-6)).clamp(max=1)
    targets[channel] += covered


def _sampled(
    patches: Tensor, logits: Tensor, targets: Tensor, ignored: Tensor, number: int
) -> Rows:
    """From (C, h, w) maps: some patches of each class, and those whose targets differ most."""
    logits, targets, ignored = (values.flatten(1).T for values in (logits, targets, ignored))
    features, total = unit_patches(patches).half(), targets.sum(dim=1)
    targets, usable = targets / total.clamp(min=1e-6)[:, None], total > 1e-3
    changes = (targets - logits.softmax(dim=1)).abs().sum(dim=1) / 2 * usable
    best = targets.argmax(dim=1)
    chosen, is_landmark = [changes.topk(min(_MOST_CHANGED_ROWS, len(changes))).indices], changes < 0
    for channel in best[usable].unique():
        rows = ((best == channel) & usable).nonzero()[:, 0]
        chosen.append(rows[torch.randperm(len(rows))[:_ROWS_PER_CLASS]])
        is_landmark[chosen[-1]] = True
    weights = usable * (_UNCHANGED_WEIGHT + (1 - _UNCHANGED_WEIGHT) * changes)
    images = torch.full_like(best, number)
    rows = Rows(features, logits, targets, weights, ignored, is_landmark, images)
    return rows.take(torch.cat(chosen).unique())

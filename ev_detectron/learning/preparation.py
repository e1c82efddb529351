"""Choosing `EVIDENCE.PHOTOS`, by how the old model then agrees with what is known of the images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..conditioning.doubt import class_beliefs
from ..data import TestMapper
from ..loading.config_files import overridden
from .examples import Example
from .student import Student
from .work import Work

_SAMPLE = 32
# A setting is not tried if it changes a smaller fraction of the photos.
_LEAST_CHANGED = 0.25
_TRIALS = {"EVIDENCE.PHOTOS.MAX_ENLARGEMENT": 1.5, "EVIDENCE.PHOTOS.RESTORE": True}
# Both mostly help, by less than so few images can show. So one stands unless it does worse by this
# many standard errors. The held-out images have the last word.
_CLEARLY_WORSE = 2.0


def choose_preparation(student: Student, examples: Sequence[Example], work: Work) -> dict[str, Any]:
    """The settings to use."""
    known = [example for example in examples if example.shown & student.old_indices]
    # Unlike `examples`, this order does not start with the labelled ones.
    sample = sorted(known or examples, key=lambda example: example.photo)[:_SAMPLE]
    chosen: dict[str, Any] = {}
    for key, value in _TRIALS.items() if len(sample) > 1 else ():
        trials = chosen, {**chosen, key: value}
        mappers = [TestMapper(overridden(student.cfg, settings)) for settings in trials]
        if np.mean([_differ(example, mappers) for example in sample]) < _LEAST_CHANGED:
            continue
        before, after = (_supports(student, sample, mapper, work) for mapper in mappers)
        losses = before - after
        if losses.mean() <= _CLEARLY_WORSE * losses.std(ddof=1) / len(sample) ** 0.5:
            chosen[key] = value
    return chosen


def _differ(example: Example, mappers: Sequence[TestMapper]) -> bool:
    photo = example.open()
    first, second = (mapper.from_pillow(photo)["image"].float() for mapper in mappers)
    return first.shape != second.shape or float((first - second).abs().mean()) > 3


def _supports(
    student: Student, sample: Sequence[Example], mapper: TestMapper, work: Work
) -> np.ndarray:
    """For each image, the mean belief in the classes that it shows, or else in the likeliest."""
    conditioned, indices = student.conditioned(), sorted(student.old_indices)

    def support(example: Example) -> float:
        inputs = mapper.from_pillow(example.open())

        def believe() -> torch.Tensor:
            with conditioned.inference():
                beliefs = class_beliefs(student.cfg, conditioned.model, conditioned.encode(inputs))
            return torch.tensor([beliefs[0].get(index, 0.0) for index in indices])

        beliefs = work.kept(["beliefs", student.key(inputs), student.classes.names], believe)
        shown = [indices.index(index) for index in example.shown & student.old_indices]
        return float(beliefs[shown].mean() if shown else beliefs.max())

    return np.array(list(work.each("Trying settings for the photos", sample, support)))

"""Edits that take back what steps add beyond the evidence, as they raise all that looks alike."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from ...evidence import Claim
from ...modeling import BeliefSet
from ...modeling.protocol import RULED_OUT
from ...runtime import Activations, ReadingEdit
from ..limits import Detections, likely_detections, limit_counts, limit_duplicates


def count_limits(
    before: Activations, claims_by_set: Sequence[tuple[BeliefSet, Mapping[int, Claim]]]
) -> Iterator[tuple[str, ReadingEdit]]:
    """No more objects rise than a count, or a caption's number above 1, states."""
    for beliefs, claims in claims_by_set:
        allowed = {
            beliefs.columns[index]: claim.least
            for index, claim in claims.items()
            if claim.exact or claim.least > 1
        }
        if allowed and not beliefs.dense:
            limit = partial(limit_counts, beliefs, allowed, _detections(before, beliefs))
            yield beliefs.name, ReadingEdit([beliefs.boxes] if beliefs.boxes else [], limit)


def object_limits(
    before: Activations, belief_sets: Sequence[BeliefSet], claims: Mapping[int, Claim]
) -> Iterator[tuple[str, ReadingEdit]]:
    """No more objects rise than the evidence names, in any class, and none gets a second label.

    The regions of `before` must be the first of those after the steps.
    """
    for beliefs in (beliefs for beliefs in belief_sets if not beliefs.dense):
        allowed = {
            column: claims[index].least if index in claims and claims[index].present else 0
            for index, column in beliefs.columns.items()
        }
        limit = partial(
            _limited, beliefs, allowed, before[beliefs.name], _detections(before, beliefs)
        )
        yield beliefs.name, ReadingEdit([beliefs.boxes] if beliefs.boxes else [], limit)


def _limited(
    beliefs: BeliefSet,
    allowed: Mapping[int, int],
    plain: Tensor,
    found: Detections,
    logits: Tensor,
    boxes: Tensor | None = None,
) -> Tensor:
    new_regions = torch.zeros_like(logits[len(plain) :])
    new_regions[:, list(beliefs.columns.values())] = RULED_OUT
    logits = limit_duplicates(beliefs, torch.cat([plain, new_regions]), logits, boxes)
    return limit_counts(beliefs, allowed, found, logits, boxes)


def _detections(values: Activations, beliefs: BeliefSet) -> Detections:
    boxes = values[beliefs.boxes] if beliefs.boxes else None
    return likely_detections(beliefs, values[beliefs.name], boxes)

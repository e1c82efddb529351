"""How little a model believes an image's evidence, and the order of the review queue."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from ..evidence import Claim
from ..modeling import BeliefSet, EvidenceModel
from ..runtime import Activations
from .posterior.pixels import class_leads

# The chance that the model misses a class that is there, and that it sees one that is not. These
# and the two weights were chosen on coco_mini_tune.
_MISS_RATE, _FALSE_POSITIVE_RATE = 0.01, 0.1
_AGREEMENT_WEIGHT, _PROMINENCE_WEIGHT = 3.5, 2.5
# Added to the total, so that no class is prominent in a nearly empty image.
_LEAST_PROMINENCE = 0.1


class Dispute(NamedTuple):
    """A class that the evidence gives as `present` or not, and the model's belief that it is."""

    name: str
    present: bool
    belief: float


class Doubt(NamedTuple):
    """How far a model's plain beliefs contradict an image's evidence.

    Attributes:
        score: grows with the odds that the evidence is another image's. 0 is neutral.
        disputed: the claims that the model takes for false.
    """

    score: float
    disputed: list[Dispute]


def doubt(
    cfg: CfgNode, model: EvidenceModel, plain: Activations, claims: Mapping[int, Claim]
) -> Doubt | None:
    """The model's doubt about claims by class index, or None if it scores none of the classes.

    It judges by the plain beliefs, as the conditioned ones have taken the evidence in.
    """
    believed, prominence = class_beliefs(cfg, model, plain)
    present = [index for index, claim in claims.items() if claim.present and index in believed]
    absent = [index for index, claim in claims.items() if not claim.present and index in believed]
    if not present and not absent:
        return None

    score = -sum(math.log(_MISS_RATE + (1 - _MISS_RATE) * believed[index]) for index in present)
    score -= sum(
        math.log(_FALSE_POSITIVE_RATE + (1 - _FALSE_POSITIVE_RATE) * (1 - believed[index]))
        for index in absent
    )
    if present:
        # Each confirmed claim makes a miss less telling, and people name prominent objects.
        score -= _AGREEMENT_WEIGHT * math.log1p(sum(believed[index] for index in present))
        named = sum(prominence[i] for i in present) / (sum(prominence.values()) + _LEAST_PROMINENCE)
        score += _PROMINENCE_WEIGHT * (1 - 2 * named)
    names = model.classes.names
    disputed = [i for i in present if believed[i] < 0.5] + [i for i in absent if believed[i] > 0.5]
    return Doubt(score, [Dispute(names[i], i in present, believed[i]) for i in disputed])


def class_beliefs(
    cfg: CfgNode, model: EvidenceModel, plain: Activations
) -> tuple[dict[int, float], dict[int, float]]:
    """By class index, the belief that it is in the image, and that times the root of its size."""
    believed: dict[int, float] = {}
    prominence: dict[int, float] = {}
    for beliefs in model.belief_sets:
        if not beliefs.augmented and plain[beliefs.name] is not None:
            presence, sizes = _by_column(cfg, beliefs, plain).tolist()
            for index, column in beliefs.columns.items():
                if index not in model.classes.background:
                    believed[index], prominence[index] = presence[column], sizes[column]
    return believed, prominence


def priority(expected_errors: float | None, alarm: float = 0.0) -> float:
    """How much an image needs a look. The review queue starts with the highest.

    Args:
        expected_errors: the expected number of wrong and missed objects, if the task has objects.
        alarm: its doubt or energy, which is about 0 where nothing is amiss. Above 0, it counts as
            the log of a factor on the errors.
    """
    return alarm if expected_errors is None else math.log1p(expected_errors) + max(alarm, 0)


def _by_column(cfg: CfgNode, beliefs: BeliefSet, plain: Activations) -> Tensor:
    """(2, columns): the belief that a class is there, and that times the root of its size."""
    logits = plain[beliefs.name]
    if beliefs.dense:
        options = cfg.EVIDENCE.POSTERIOR
        presence = (options.SLOPE * (class_leads(logits) - options.MIDPOINT)).sigmoid()
        return torch.stack([presence, presence * logits[0].softmax(dim=0).mean(dim=(1, 2)).sqrt()])
    scores = beliefs.probabilities(logits)[:, : max(beliefs.columns.values()) + 1]
    sizes = torch.ones_like(scores)
    if beliefs.boxes and (boxes := plain[beliefs.boxes]) is not None:
        corners = boxes.unflatten(1, (-1, 4)).clamp(0, 1)
        sizes = (corners[..., 2:] - corners[..., :2]).clamp(min=0).prod(dim=2).sqrt()
    # An image may have no region at all.
    return F.pad(torch.stack([scores, scores * sizes]), (0, 0, 0, 1)).amax(dim=1)

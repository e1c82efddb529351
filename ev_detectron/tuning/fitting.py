"""Settings of `posterior` that are estimated from labels, and not searched for."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from detectron2.structures import BoxMode
from torch import Tensor
from torch.nn import functional as F

from ..evaluation import task_of
from ..evidence import ClassNames, Evidence, read_claims
from ..modeling import EvidenceModel

# A class's own rate is smoothed towards the overall rate, which counts as this many mentions.
_PRIOR_MENTIONS = 10
_NOTABLE_DIFFERENCE = 0.05
_MIN_MENTIONS = 100
_MIN_DETECTIONS = 30


def fit_caption_reliabilities(
    records: Iterable[dict[str, Any]], model: EvidenceModel
) -> dict[str, Any]:
    """How often the labels bear out a caption's mentions, denials and numbers."""
    by_class, outcomes = defaultdict(list), defaultdict(list)
    for record in records:
        if (present := task_of(model).labels.present(record)) is None:
            continue
        for caption in record["evidence"].captions:
            for index, claim in read_claims(Evidence(captions=[caption]), model.classes).items():
                right = (index in present) == claim.present
                outcomes["MENTION" if claim.present else "DENIAL"].append(right)
                if claim.present:
                    by_class[model.classes.names[index]].append(right)
                objects = [a for a in record.get("annotations", []) if a["category_id"] == index]
                if claim.least > 1 and objects:
                    crowd = any(annotation.get("iscrowd") for annotation in objects)
                    outcomes["NUMBER"].append(crowd or len(objects) >= claim.least)
    if "MENTION" not in outcomes:
        return {}
    overall = _rate(outcomes.pop("MENTION"), 0.5, weight=2)
    fitted: dict[str, Any] = {"MENTION": overall}
    fitted |= {name: _rate(cases, overall, _PRIOR_MENTIONS) for name, cases in outcomes.items()}
    rates = {name: _rate(cases, overall, _PRIOR_MENTIONS) for name, cases in by_class.items()}
    if unusual := {
        name: rate
        for name, rate in sorted(rates.items())
        if abs(rate - overall) > _NOTABLE_DIFFERENCE
    }:
        fitted["MENTION_BY_CLASS"] = unusual
    return fitted


def _rate(outcomes: Sequence[bool], prior: float, weight: float) -> float:
    rate = (sum(outcomes) + prior * weight) / (len(outcomes) + weight)
    return round(min(max(rate, 0.5), 0.99), 2)


def fit_mention_boost(records: Iterable[dict[str, Any]], classes: ClassNames) -> dict[str, float]:
    """How the log of a class's chance of a mention grows with the size of its largest object."""
    sizes, mentioned = [], []
    for record in (r for r in records if "width" in r and "height" in r):
        largest: dict[int, float] = defaultdict(float)
        for annotation in record.get("annotations", []):
            box = BoxMode.convert(
                list(map(float, annotation["bbox"])), annotation["bbox_mode"], BoxMode.XYWH_ABS
            )
            area = box[2] * box[3] / (record["width"] * record["height"])
            largest[annotation["category_id"]] = max(largest[annotation["category_id"]], area)
        for caption in record["evidence"].captions:
            claims = read_claims(Evidence(captions=[caption]), classes)
            sizes += [math.sqrt(area) for area in largest.values()]
            mentioned += [index in claims and claims[index].present for index in largest]
    if sum(mentioned) < _MIN_MENTIONS:
        return {}
    slope, _ = _fit_line(torch.tensor(sizes), torch.tensor(mentioned), F.poisson_nll_loss)
    return {"MENTION_BOOST": round(min(max(slope, 0.0), 10.0), 1)}


def fit_presence(leads: Tensor, present: Tensor) -> dict[str, float]:
    """Platt scaling of the classes' leads in label maps. Empty if they tell nothing."""
    positives, negatives = present.sum(), (~present).sum()
    if not positives or not negatives:
        return {}
    # Platt's soft targets keep the slope finite where the leads part the two kinds cleanly.
    targets = torch.where(present, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    slope, offset = _fit_line(leads, targets, F.binary_cross_entropy_with_logits)
    if slope <= 0:
        return {}
    return {"SLOPE": float(f"{slope:.2g}"), "MIDPOINT": round(-offset / slope, 1)}


def fit_overconfidence(scores: Tensor, right: Tensor) -> dict[str, float]:
    """The offset from detections' log-odds to those of their being right, if enough of them are.

    Args:
        scores, right: for each detection, its score and whether it matches a true object.
    """
    if min(right.sum(), (~right).sum()) < _MIN_DETECTIONS:
        return {}
    offsets = torch.linspace(-10, 10, 201, dtype=torch.float64)
    expected = (scores.double().logit(eps=1e-7) - offsets[:, None]).sigmoid().sum(dim=1)
    return {"OVERCONFIDENCE": round(offsets[(expected - right.sum()).abs().argmin()].item(), 1)}


def _fit_line(x: Tensor, y: Tensor, loss: Callable[[Tensor, Tensor], Tensor]) -> list[float]:
    """The slope and offset that give the lowest `loss`."""
    line = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([line], max_iter=100, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        value = loss(line[0] * x.double() + line[1], y.double())
        value.backward()
        return value

    optimizer.step(evaluate)
    return line.tolist()

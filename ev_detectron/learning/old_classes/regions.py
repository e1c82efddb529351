"""From a detector's regions, and what is known of their image, to the scores that they should have.

A region keeps its conditioned scores unless a label lies on it. So a class that the evidence leaves
unknown is never taught as background.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.layers import batched_nms
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area, box_iou

from ...evidence.objects import ObjectClaim
from ...modeling.meta_arch.learned import LearnedModel
from ...modeling.patches.corrector import likely_objects
from ...modeling.patches.reader import box_features
from ..examples import Example
from ..student import Student
from ..work import Work
from .rows import Rows, Teacher

_MOST_REGIONS, _OTHER_ROWS = 100, 12
# From these conditioned scores, a detection is a label of a class that the evidence gives, and of
# one that it leaves unknown.
_CLAIMED_SCORE, _UNCLAIMED_SCORE = 0.7, 0.9
# The weight of a label that only repeats the model's own belief, and that of any other region.
_UNCLAIMED_WEIGHT, _OTHER_WEIGHT = 0.3, 0.2
_SAME_OBJECT_IOU, _SAME_BOX_IOU = 0.5, 0.7
# How sharply nearer labels outvote further ones, and the support at which a guess is half trusted.
_VOTE_SHARPNESS, _HALF_TRUST = 15.0, 0.15
# Before any vote, the chance that an object of another class is a missing one.
_FIRST_VOTE = 0.1


class _Regions(NamedTuple):
    """One image's likeliest regions. `chances` are conditioned, with the background last."""

    odds: Tensor
    boxes: Tensor
    features: Tensor
    chances: Tensor


class _Pick(NamedTuple):
    """A region that stands for an object. `trust` is the chance that it has the class."""

    row: int
    column: int
    weight: float = 1.0
    trust: float = 1.0


def region_rows(student: Student, examples: Sequence[Example], work: Work) -> Rows:
    """Run the old model on the examples, and label its regions."""
    conditioned, mapper = student.conditioned(), student.mapper
    model, teacher = conditioned.model, Teacher(student, conditioned)
    assert isinstance(model, LearnedModel)
    beliefs = model.old_beliefs
    columns = {i: beliefs.columns[model.places[teacher.indices[i]]] for i in student.old_indices}

    def observe(example: Example) -> list[Tensor]:
        inputs = mapper.from_pillow(example.open())

        def run() -> list[Tensor]:
            with conditioned.inference():
                values = conditioned.encode(inputs)
                logits, boxes = values[beliefs.name], values[str(beliefs.boxes)]
                rows, _, boxes = likely_objects(beliefs, logits, boxes, _MOST_REGIONS)
                features = box_features(values["patches"][0], boxes).half()
            return [part.cpu() for part in (logits[rows].float(), boxes, features)]

        return work.kept(["regions", student.key(inputs)], run)

    images = []
    observed = work.each("Looking at the images", examples, observe)
    for example, (logits, boxes, features) in zip(examples, observed, strict=True):
        odds, after = (
            beliefs.against_background(x) for x in (logits, teacher(example, logits, boxes))
        )
        images.append(_Regions(odds, boxes, features, F.pad(after, (0, 1)).softmax(dim=1)))
    sure = [_sure_picks(regions, x, columns) for regions, x in zip(images, examples, strict=True)]
    picks = _with_guesses(images, examples, columns, sure)
    parts = enumerate(zip(images, examples, picks, strict=True))
    return Rows.cat(_rows(*of_image, columns, number) for number, of_image in parts)


def _sure_picks(regions: _Regions, example: Example, columns: dict[int, int]) -> list[_Pick]:
    """The regions of the labels, and the confident detections of the classes that have none."""
    picks: dict[int, _Pick] = {}
    if not len(regions.boxes):
        return []
    for label in example.labels:
        if label.class_index in columns and not label.is_crowd:
            column = columns[label.class_index]
            ious = box_iou(regions.boxes, torch.tensor([label.box]))[:, 0].nan_to_num()
            fit = (ious + 0.2 * regions.chances[:, column]) * (ious >= _SAME_OBJECT_IOU)
            fit[list(picks)] = 0
            if fit.max() > 0:
                picks[int(fit.argmax())] = _Pick(int(fit.argmax()), column)
    indices = {column: index for index, column in columns.items()}
    scores, best = regions.chances[:, :-1].max(dim=1)
    free = ~_on_labels(regions.boxes, example) & (scores > _CLAIMED_SCORE)
    for row in batched_nms(regions.boxes, scores, best, _SAME_OBJECT_IOU).tolist():
        index = indices.get(column := int(best[row]))
        if free[row] and index is not None and index not in example.complete:
            if index in example.shown:
                picks[row] = _Pick(row, column)
            elif scores[row] > _UNCLAIMED_SCORE:
                picks[row] = _Pick(row, column, _UNCLAIMED_WEIGHT)
    return list(picks.values())


def _on_labels(boxes: Tensor, example: Example) -> Tensor:
    labelled = torch.tensor([label.box for label in example.labels]).view(-1, 4)
    return (box_iou(boxes, labelled) > _SAME_BOX_IOU).any(dim=1)


def _with_guesses(
    images: Sequence[_Regions],
    examples: Sequence[Example],
    columns: dict[int, int],
    sure: list[list[_Pick]],
) -> list[list[_Pick]]:
    """`sure`, and a region for each class that the evidence gives and that has none.

    A first round takes the best large region. In the second, the other images' labels vote on each
    region. A tag that is wrong, or whose object no region covers, gets few votes and little trust.
    """
    picks = sure
    for is_first in (True, False):
        voters = [(n, pick) for n, of_image in enumerate(picks) for pick in of_image]
        features = [images[n].features[pick.row] for n, pick in voters]
        looks = torch.stack(features).float() if features else torch.zeros(0, 0)
        owners, votes = torch.tensor([[n, pick.column] for n, pick in voters]).view(-1, 2).T
        picks = []
        for number, (regions, example) in enumerate(zip(images, examples, strict=True)):
            found, plain = list(sure[number]), F.pad(regions.odds, (0, 1)).softmax(dim=1)
            claimed = (example.shown & columns.keys()) - {x.class_index for x in example.labels}
            for index in sorted(claimed) if len(plain) else ():
                if any(pick.column == columns[index] for pick in found):
                    continue
                support = torch.full([len(plain)], _FIRST_VOTE)
                if not is_first and (others := owners != number).any():
                    near = (_VOTE_SHARPNESS * regions.features.float() @ looks[others].T).softmax(1)
                    support = near @ (votes[others] == columns[index]).float()
                guess = _guess(regions, plain, columns[index], support, found)
                if guess:
                    trust = 1.0 if is_first else guess.trust * example.claims[index].certainty
                    # It replaces what the model took the object for.
                    ious = box_iou(regions.boxes, regions.boxes[guess.row, None])[:, 0]
                    found = [p for p in found if trust < 0.5 or ious[p.row] < _SAME_BOX_IOU]
                    if all(pick.row != guess.row for pick in found):
                        found.append(guess._replace(trust=trust))
            picks.append(found)
    return picks


def _guess(
    regions: _Regions, plain: Tensor, column: int, votes: Tensor, found: Sequence[_Pick]
) -> _Pick | None:
    """Captions and tags tend to name large objects."""
    support = plain[:, column] + votes * (1 - plain[:, -1])
    merit = support * box_area(regions.boxes).clamp(min=0).sqrt()
    taken = regions.boxes[[pick.row for pick in found if pick.weight == 1]]
    merit[(box_iou(regions.boxes, taken) > _SAME_BOX_IOU).any(dim=1)] = 0
    if not merit.max() > 0:
        return None
    best = float(plain[row := int(merit.argmax()), column] + votes[row])
    return _Pick(row, column, trust=best**2 / (best**2 + _HALF_TRUST**2))


def _rows(
    regions: _Regions,
    example: Example,
    picks: Sequence[_Pick],
    columns: dict[int, int],
    number: int,
) -> Rows:
    targets, boxes = regions.chances.clone(), regions.boxes
    for index in example.complete & columns.keys():
        crowds = [x.box for x in example.labels if x.is_crowd and x.class_index == index]
        in_crowd = (box_iou(boxes, torch.tensor(crowds).view(-1, 4)) > 0).any(dim=1)
        _to_background(targets, ~in_crowd, columns[index])
    # An object of a new class is none of an old one.
    new = [x.box for x in example.labels if x.class_index not in columns and not x.is_crowd]
    is_new = (box_iou(boxes, torch.tensor(new).view(-1, 4)) > _SAME_BOX_IOU).any(dim=1)
    targets[is_new] = F.one_hot(torch.tensor(targets.shape[1] - 1)).float()
    for claim in example.rejected:
        for index in (index for index in columns if claim.covers_class(index)):
            _to_background(
                targets, _rejected(boxes, regions.chances[:, columns[index]], claim), columns[index]
            )

    weights, is_pick = (
        torch.full([len(boxes)], _OTHER_WEIGHT),
        torch.zeros(len(boxes), dtype=torch.bool),
    )
    is_pick[[pick.row for pick in picks]] = True
    best = regions.odds.argmax(dim=1)
    for row, column, weight, trust in picks:
        ious, wanted = box_iou(boxes, boxes[row, None])[:, 0], torch.zeros_like(targets)
        # Whether a further region of the object is a detection is left to the old model.
        wanted[:, column], wanted[:, -1] = 1 - regions.chances[:, -1], regions.chances[:, -1]
        wanted[row, column], wanted[row, -1] = 1, 0
        # A looser box is of the object too, if the old model takes it for the same class.
        same = (ious > _SAME_BOX_IOU) | ((ious > _SAME_OBJECT_IOU) & (best == best[row]))
        same &= ~is_pick
        same[row], weights[row] = True, max(weight * trust, _OTHER_WEIGHT)
        targets[same] = targets[same].lerp(wanted[same], trust)
    plain = F.pad(regions.odds, (0, 1)).softmax(dim=1)
    changes = (targets - plain).abs().sum(dim=1) / 2
    kept = (2 * is_pick + changes + 1 - plain[:, -1]).topk(
        min(len(picks) + _OTHER_ROWS, len(boxes))
    )
    is_refuted = (targets[:, -1] - plain[:, -1]) > 0.5
    weights[is_refuted] = 1
    ignored, images = torch.zeros_like(targets, dtype=torch.bool), torch.full([len(boxes)], number)
    rows = Rows(
        regions.features, regions.odds, targets, weights, ignored, is_pick | is_refuted, images
    )
    return rows.take(kept.indices)


def _rejected(boxes: Tensor, scores: Tensor, claim: ObjectClaim) -> Tensor:
    """The regions of the detection that a person has rejected."""
    box = torch.tensor([claim.box]) if claim.box else None
    if box is None:
        point = torch.tensor(claim.points[0])
        holding = scores * ((boxes[:, :2] < point) & (point < boxes[:, 2:])).all(dim=1)
        box = boxes[holding > 0.5][:1]
    return (box_iou(boxes, box) > _SAME_BOX_IOU).any(dim=1)


def _to_background(targets: Tensor, rows: Tensor, column: int) -> None:
    targets[rows, -1] += targets[rows, column]
    targets[rows, column] = 0

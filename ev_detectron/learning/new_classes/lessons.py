"""The labels of the new classes: a person's, those found from evidence, and the head's own."""

from collections import Counter
from collections.abc import Sequence

import torch
from detectron2.layers import batched_nms
from torch import Tensor

from ...evidence.objects import ObjectClaim
from ...modeling.patches.head import NMS_IOU, PatchHead
from ...modeling.patches.losses import Targets
from ...modeling.patches.reader import PatchView, box_coverage
from ..examples import Example, Label, most_useful
from ..student import Student
from ..work import Work
from .discovery import BACKGROUND_LEVEL, ClassMap, boxes_on, fit_class_map
from .outlines import mask_boxes
from .training import Lesson
from .views import Crop, crops_of, read_views

# The whole images' patches take at most about 700 MB.
_MOST_PATCHES = 300_000
# Images that show no new class: at least so many, and else a fifth.
_FEWEST_OTHERS = 30
# From so many labelled objects on, the head finds a class's further ones better than its map does.
_ENOUGH_LABELS = 5
_OWN_SCORE, _OWN_WEIGHT = 0.5, 0.5


def useful_for(indices: Sequence[int], examples: Sequence[Example], patches: int) -> list[Example]:
    """As many as fit in memory: mostly those that show the classes, then those that lack them."""
    most = _MOST_PATCHES // patches
    showing = most_useful(
        [x for x in examples if x.shown.intersection(indices)], indices, most * 4 // 5
    )
    others = [example for example in examples if not example.shown.intersection(indices)]
    others.sort(key=lambda example: not example.absent.intersection(indices))
    return [*showing, *others[: max(len(showing) // 4, _FEWEST_OTHERS)]]


def class_maps(
    student: Student, examples: Sequence[Example], indices: Sequence[int], work: Work
) -> tuple[dict[int, ClassMap], list[PatchView]]:
    """The map of each class, and the whole view of each example."""
    views = read_views(student, [(x, Crop()) for x in examples], work, "Reading the images")
    patches = [view.patches for view in views]
    return {index: fit_class_map(index, examples, patches) for index in indices}, views


class Lessons:
    """What some examples teach a head for the classes `indices`.

    Attributes:
        found: by photo, the labels that no person has given.
    """

    def __init__(
        self, student: Student, examples: Sequence[Example], indices: Sequence[int], work: Work
    ) -> None:
        self._indices = list(indices)
        self._examples = examples = useful_for(indices, examples, student.reader.count)
        self._maps, self._views = class_maps(student, examples, indices, work)
        self._crops = crops_of(student, examples, indices, work)
        self._crop_views = read_views(
            student, self._crops, work, "Reading crops of the labelled ones"
        )
        counts = Counter(label.class_index for example in examples for label in example.labels)
        self._for_head = {index for index in indices if counts[index] >= _ENOUGH_LABELS}
        self._own: set[str] = set()

        def discover(pair: tuple[Example, PatchView]) -> list[Label]:
            example, labels = pair[0], []
            for index in sorted(self._unlabelled(example) - self._for_head):
                boxes = boxes_on(self._maps[index](pair[1].patches))
                # Objects that touch are one part of the map, whose box would be wrong.
                if len(boxes) >= example.claims[index].least:
                    labels += [Label(index, box) for box in boxes]
            boxes = mask_boxes(student, example, _boxes(labels), work).tolist()
            return [label._replace(box=box) for label, box in zip(labels, boxes, strict=True)]

        pairs = [pair for pair in self._pairs if self._unlabelled(pair[0]) - self._for_head]
        results = zip(pairs, work.each("Finding the new classes", pairs, discover), strict=True)
        self.found = {example.photo: labels for (example, _), labels in results}

    @property
    def _pairs(self) -> list[tuple[Example, PatchView]]:
        return list(zip(self._examples, self._views, strict=True))

    def _unlabelled(self, example: Example) -> set[int]:
        return example.shown.intersection(self._indices) - {x.class_index for x in example.labels}

    def add_labels_of(self, head: PatchHead) -> bool:
        """Take a trained head's sure objects where the evidence gives their class. Any at all?"""
        for example, view in self._pairs:
            if wanted := self._unlabelled(example) & self._for_head:
                with torch.no_grad():
                    logits, boxes = head(PatchView(*(part.to(head.mean).float() for part in view)))
                scores, columns = logits.sigmoid().max(dim=1)
                for row in batched_nms(boxes, scores, columns, NMS_IOU).tolist():
                    if (
                        scores[row] > _OWN_SCORE
                        and (index := self._indices[columns[row]]) in wanted
                    ):
                        self.found.setdefault(example.photo, []).append(
                            Label(index, boxes[row].tolist())
                        )
                        self._own.add(example.photo)
        return bool(self._own)

    def all(self) -> list[Lesson]:
        """Each view that teaches anything, with its targets."""
        wholes = [(example, Crop()) for example in self._examples]
        pairs = zip([*wholes, *self._crops], [*self._views, *self._crop_views], strict=True)
        lessons = [(view, self._targets(*source, view.patches)) for source, view in pairs]
        return [
            (view, targets)
            for view, targets in lessons
            if targets.known.any() or len(targets.boxes)
        ]

    def _targets(self, example: Example, crop: Crop, patches: Tensor) -> Targets:
        def covered(boxes: Tensor) -> Tensor:
            return box_coverage(crop.move(boxes)[0], patches.shape[1:]).sum(dim=0) > 0.25

        given = [label for label in example.labels if label.class_index in self._indices]
        given += [paste.label for paste in crop.pastes]
        found = self.found.get(example.photo, [])
        labels = [label for label in (*given, *found) if not label.is_crowd]
        known = torch.zeros(len(self._indices), *patches.shape[1:], dtype=torch.bool)
        for of_class, index in zip(known, self._indices, strict=True):
            if index in example.complete | example.absent:
                of_class[:] = True
            else:
                unlike = self._maps[index](patches) < BACKGROUND_LEVEL
                on_class = covered(_boxes([x for x in labels if x.class_index == index]))
                # Where a class is unknown, only the objects of other classes speak against it.
                of_class[:] = on_class | (
                    unlike if on_class.any() else unlike & covered(_boxes(labels))
                )
            rejected = [_extent(claim) for claim in example.rejected if claim.covers_class(index)]
            of_class |= covered(torch.tensor(rejected).view(-1, 4))
            of_class &= ~covered(
                _boxes([x for x in given if x.is_crowd and x.class_index == index])
            )
        boxes, visible = crop.move(_boxes(labels))
        classes = torch.tensor([self._indices.index(label.class_index) for label in labels]).long()
        weights = torch.ones(len(labels))
        weights[len(labels) - len(found) :] = _OWN_WEIGHT if example.photo in self._own else 1
        return Targets(boxes[visible], classes[visible], weights[visible], known)


def _boxes(labels: Sequence[Label]) -> Tensor:
    return torch.tensor([label.box for label in labels], dtype=torch.float32).view(-1, 4)


def _extent(claim: ObjectClaim) -> Sequence[float]:
    """The corners of a rejected box, or of a small one around a rejected point."""
    return claim.box or [side + step for step in (-0.03, 0.03) for side in claim.points[0]]

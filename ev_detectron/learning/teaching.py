"""The recipe: what a student is taught from some examples, and in which order."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ..modeling.patches.head import PatchHead
from .examples import Example
from .new_classes.lessons import Lessons, class_maps, useful_for
from .new_classes.outlines import box_weights
from .new_classes.training import train_head
from .new_classes.views import patch_count
from .old_classes.fitting import fit_corrector
from .old_classes.pixels import pixel_rows
from .old_classes.regions import region_rows
from .old_classes.rows import Rows
from .preparation import choose_preparation
from .student import Student
from .work import Work

# A head trains for so many steps, and so many more for each image that shows its classes.
_STEPS, _STEPS_PER_IMAGE, _MOST_STEPS = 1000, 5, 3000
# A further round, with more labels, takes this fraction of them.
_FURTHER_ROUND = 0.4
# A head learns to rate a box's IoU. These of its logits stand for these log-odds of being right.
_HEAD_LOGITS, _LOG_ODDS = (-0.5, 0.7), (-1.5, 2.5)
# The boxes of a class that is learned from evidence alone come from masks.
_FOUND_BOX_WEIGHT = 0.7


class Course:
    """Teaches a student. Each call of `teach` replaces what the last one gave it.

    Attributes:
        new: the classes that the old model lacks, and that the examples show.
        teaches_old: whether the old model's photos are prepared, and its scores may be corrected.
        corrects: whether they are.
        earlier_correctors: those that the student came with.
    """

    def __init__(self, student: Student, examples: Sequence[Example], work: Work) -> None:
        self._student, self._work = student, work
        shown = {index for example in examples for index in example.shown}
        self.new, self.teaches_old = sorted(shown - student.old_indices), bool(student.old)
        self.corrects, self.earlier_correctors = True, [*student.correctors]
        self._earlier_cfg, self._earlier_heads = student.cfg, [*student.heads]
        self._preparation: dict | None = None
        self._head: PatchHead | None = None
        self._box_weights: dict[int, float] | None = None
        names = {student.classes.names[index] for index in self.new}
        # A head that stays as it is needs the number of patches that it was trained with.
        if self.new and student.task == "instances" and names.issuperset(student.head_names):
            least = student.reader.count if student.heads else 0
            student.reader.count = max(patch_count(examples, self.new), least)

    @property
    def prepares_photos(self) -> bool:
        """Whether it has changed `EVIDENCE.PHOTOS`."""
        return self._student.cfg.EVIDENCE.PHOTOS != self._earlier_cfg.EVIDENCE.PHOTOS

    @property
    def has_changed(self) -> bool:
        """Whether the student labels otherwise than it did."""
        is_corrected = len(self._student.correctors) > len(self.earlier_correctors)
        return bool(self.new) or self.prepares_photos or is_corrected

    def teach(self, examples: Sequence[Example]) -> None:
        """From these examples. A head goes on from where the last call left it."""
        student = self._student
        student.cfg, student.heads = self._earlier_cfg, [*self._earlier_heads]
        student.correctors = [*self.earlier_correctors]
        if self.teaches_old:
            if self._preparation is None:
                is_chosen = any(student.cfg.EVIDENCE.PHOTOS.values())
                self._preparation = (
                    {} if is_chosen else choose_preparation(student, examples, self._work)
                )
            student.configure(self._preparation)
        if student.task == "sem_seg":
            self._teach_label_maps(examples)
            return
        lessons = Lessons(student, examples, self.new, self._work) if self.new else None
        if lessons:
            self._train_head(lessons, examples)
            found = lessons.found
            examples = [replace(x, labels=[*x.labels, *found.get(x.photo, ())]) for x in examples]
        if self.teaches_old and self.corrects:
            self._correct(region_rows(student, examples, self._work))
        if lessons:
            self._add_head()

    def _teach_label_maps(self, examples: Sequence[Example]) -> None:
        student, maps = self._student, {}
        if not (self.teaches_old and self.corrects):
            examples = [example for example in examples if example.shown.intersection(self.new)]
        if self.new:
            sample = useful_for(self.new, examples, student.reader.count)
            maps = class_maps(student, sample, self.new, self._work)[0]
            names = [student.classes.names[index] for index in self.new]
            if added := [name for name in names if name not in student.head_names]:
                student.heads.append((added, None))
        if examples:
            self._correct(pixel_rows(student, examples, maps, self._work))

    def _correct(self, rows: Rows) -> None:
        student, is_needed = self._student, self._student.task == "sem_seg" and bool(self.new)

        def fit() -> torch.nn.Module | None:
            on_device = Rows(*(values.to(student.device) for values in rows))
            corrector = fit_corrector(on_device, self._work.progress, is_needed=is_needed)
            return corrector.cpu() if corrector else None

        if corrector := self._work.once(fit):
            student.correctors.append(corrector.to(student.device))

    def _train_head(self, lessons: Lessons, examples: Sequence[Example]) -> None:
        student, work = self._student, self._work
        showing = sum(bool(example.shown.intersection(self.new)) for example in examples)
        steps = min(_STEPS + _STEPS_PER_IMAGE * showing, _MOST_STEPS)
        further = round(_FURTHER_ROUND * steps)

        def train() -> tuple[PatchHead, dict]:
            head = (self._head or self._first_head()).to(student.device)
            head.score_map = head.score_map.new_tensor([1.0, 0.0])
            if not self._head:
                train_head(head, lessons.all(), steps, work.progress, "Training")
            if lessons.add_labels_of(head) or self._head:
                train_head(head, lessons.all(), further, work.progress, "Training on more labels")
            return head.cpu(), lessons.found

        self._head, lessons.found = work.once(train)
        if self._box_weights is None:
            found = dict.fromkeys(self.new, _FOUND_BOX_WEIGHT)
            self._box_weights = found | box_weights(student, examples, self.new, work)

    def _first_head(self) -> PatchHead:
        """A new one, or a copy of the earlier head that knows the most of the classes."""
        names = [self._student.classes.names[index] for index in self.new]
        earlier, head = max(
            self._student.heads, key=lambda pair: len({*pair[0]} & {*names}), default=([], None)
        )
        columns = [earlier.index(name) if name in earlier else -1 for name in names]
        return head.with_classes(columns) if head and max(columns) >= 0 else PatchHead(len(names))

    def _add_head(self) -> None:
        assert self._head is not None and self._box_weights is not None
        student, all_names = self._student, self._student.classes.names
        low, high = student.raw_logits(_LOG_ODDS)
        scale = (high - low) / (_HEAD_LOGITS[1] - _HEAD_LOGITS[0])
        self._head.score_map = torch.tensor([scale, low - scale * _HEAD_LOGITS[0]]).float()
        names = [all_names[index] for index in self.new]
        student.keep_head_classes([name for name in student.head_names if name not in names])
        student.heads.append((names, self._head.to(student.device)))
        weights = dict(student.cfg.EVIDENCE.REFINER.BOX_WEIGHTS)
        weights |= {all_names[index]: self._box_weights[index] for index in self.new}
        student.configure({"EVIDENCE.REFINER.BOX_WEIGHTS": [*map(list, weights.items())]})

    def give_up(self, indices: Sequence[int], *, old: bool) -> None:
        """From now on, leave these classes of an earlier head, and perhaps the old ones, alone."""
        kept = [column for column, index in enumerate(self.new) if index not in indices]
        self._head = self._head.with_classes(kept) if self._head and kept else None
        self.new, self.teaches_old = [self.new[c] for c in kept], self.teaches_old and not old

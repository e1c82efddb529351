"""Teaching a student, and dropping what makes it worse on the held-out images."""

from detectron2.config import CfgNode

from ..loading.refiners import attach_refiner
from ..modeling import EvidenceModel
from .check import Scores, check
from .examples import Example
from .report import LearningReport, changes, gain, verdict, what_it_lacks
from .student import Student
from .teaching import Course
from .work import Work

# With fewer images to learn from, the held-out ones are too many to do without.
_FEW_IMAGES = 100
_DROPPED = "What was learned of some old classes made them worse, and was dropped."


def teach_and_check(
    student: Student, training: list[Example], held_out: list[Example], work: Work
) -> tuple[LearningReport, list[Example]]:
    """The report, and the examples that the student has learned from in the end."""
    classes, start = student.classes, student.start
    known = {index for index, name in enumerate(classes.names) if name in start.class_names}
    course, notes = Course(student, training, work), []
    before = check(start.model, start.cfg, classes, held_out, work, "Checking the old model")

    def check_student() -> Scores:
        return check(*_with_refiner(student), classes, held_out, work, "Checking the new model")

    course.teach(training)
    after = check_student()
    old_indices, relearned = student.old_indices, known.intersection(course.new)

    def is_worse(indices: set[int], than: Scores) -> bool:
        return gain(changes("", indices, than, after)) < 0

    worse_old, worse_relearned = is_worse(old_indices, before), is_worse(relearned, before)
    if worse_old and course.prepares_photos and not (course.new and student.task == "sem_seg"):
        # The corrector answers for any loss, and the photos' settings only for a clear one.
        correctors, student.correctors = student.correctors, [*course.earlier_correctors]
        if is_worse(old_indices, uncorrected := check_student()):
            notes.append(_DROPPED)
            after, course.corrects = uncorrected, False
        else:
            student.correctors = correctors
        worse_old = any(row.high < 0 for row in changes("", old_indices, before, after))
    if worse_old or worse_relearned:
        notes = [_DROPPED]
        course.give_up(sorted(relearned) if worse_relearned else [], old=worse_old)
        course.teach(training)
        after = check_student()
    old = changes("old classes", known, before, after)
    new = changes("new classes", set(course.new) - known, before, after)
    has_changed = course.has_changed
    learned = training
    if has_changed and held_out and len(training) < _FEW_IMAGES:
        course.teach(learned := [*training, *held_out])
        notes.append("As the images are few, it then learned from the held-out ones too.")
    report = LearningReport(
        verdict(old, new) if has_changed else "unchanged",
        len(learned),
        len(held_out),
        [row for i, name in enumerate(classes.names) for row in changes(name, [i], before, after)],
        [*old, *new],
        what_it_lacks([*training, *held_out], classes, course.new, after),
        notes,
    )
    return report, learned


def _with_refiner(student: Student) -> tuple[EvidenceModel, CfgNode]:
    model = student.model()
    attach_refiner(model, cfg := student.config(model))
    if model.refinement and (loaded := student.start.model.refinement):
        model.refinement.share_refiner(loaded)
    return model, cfg

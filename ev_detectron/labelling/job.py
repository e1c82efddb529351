"""One image of a run, with its evidence and any correction."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from ..conditioning import ConditionedModel
from ..errors import InputError
from ..evidence import Evidence, ResolvedEvidence
from .corrections.correction import Correction
from .corrections.file import CORRECTIONS
from .image_files import ImageFile
from .store import digest

SET_EVIDENCE = "set_evidence()"


@dataclass
class Job:
    """One image and its evidence.

    Attributes:
        skipped: the words that were left out of the evidence, as they name no single class.
        unfiltered: if any were, the evidence with them. `learn` may make classes of them.
        options: those that the evidence came by, so that a later run notices a forgotten one.
        reading: a digest of what the model takes the evidence to say. See `read_by`.
        correction: what a person has said of the image, which outranks `evidence`.
        new_classes: the names that the folder's objects may have besides the model's.
        corrected: the evidence with the correction, and the words that it skipped. See `read_by`.
        category_ids: by name, those of the new classes that the correction has.
    """

    image: ImageFile
    evidence: Evidence = field(default_factory=Evidence)
    skipped: Sequence[str] = ()
    options: Sequence[str] = ()
    unfiltered: Evidence | None = None
    reading: str = ""
    correction: Correction = field(default_factory=Correction)
    new_classes: Sequence[str] = ()
    corrected: tuple[Evidence, Sequence[str]] | None = None
    category_ids: Mapping[str, int] = field(default_factory=dict)

    def read_by(self, model: ConditionedModel) -> "Job":
        """This job with its `reading`. Raises `InputError` if the model refuses the evidence."""
        job, classes = replace(self, corrected=None, category_ids={}), model.model.classes
        with naming(self.image, f" in {CORRECTIONS}" if self.correction else ""):
            if self.correction:
                self._check_task(model.model.task)
                job.corrected = self.correction.applied_to(self.evidence, classes, self.new_classes)
                ids = classes.followed_by(self.new_classes).category_ids[len(classes) :]
                named = zip(self.new_classes, ids, strict=True)
                job.category_ids = {n: i for n, i in named if n in self.correction.class_names}
            # No caption is refused, and reading them all would hold up a large collection.
            uncaptioned = replace(job.in_force, captions=[])
            model.check(resolved := model.resolve(uncaptioned, self._usable_classes))
        reading = [resolved.claims, resolved.readings, classes.aliases_for(job.in_force.captions)]
        return replace(job, reading=digest(reading))

    def _check_task(self, task: str) -> None:
        if task == "caption" or self.correction.task not in ("", task):
            raise InputError(
                f"It is for {self.correction.task or 'objects'}, and this model predicts {task}. "
                "Choose another `output`."
            )

    @property
    def in_force(self) -> Evidence:
        """The evidence that the model gets."""
        return self.corrected[0] if self.corrected else self.evidence

    def resolved_by(self, model: ConditionedModel) -> ResolvedEvidence:
        """`in_force`, in terms of the model's classes and the new ones."""
        return model.resolve(self.in_force, self._usable_classes)

    @property
    def _usable_classes(self) -> Sequence[str]:
        return self.new_classes if self.correction else ()

    def fields(self, photo_hash: str) -> dict[str, Any]:
        """What the first line of the image's record says of it."""
        corrected = {
            "correction": correction_digest(self.correction),
            "new_classes": self.category_ids,
        }
        return {
            "path": str(self.image.path),
            "photo": photo_hash,
            "evidence": self.evidence.to_dict(),
            "evidence_options": self.options,
            "skipped": self.skipped,
            **({"unfiltered": self.unfiltered.to_dict()} if self.unfiltered else {}),
            "reading": self.reading,
            **(corrected if self.correction else {}),
        }

    @property
    def lines(self) -> list[str]:
        """The evidence in words: each caption, and then all the rest."""
        evidence = self.in_force
        rest = [*evidence.tags, *(f"no {name}" for name in evidence.absent_tags)]
        rest += [f"{count} {name}" for name, count in evidence.counts.items()]
        if evidence.tags_exhaustive:
            rest.append("nothing else")
        rest += [f"{key}: {value}" for key, value in evidence.extra.items()]
        rest += [f"{len(evidence.objects)} pointed at"] if evidence.objects else []
        rest += [f"{len(evidence.absent_objects)} rejected"] if evidence.absent_objects else []
        captions = [f'"{caption}"' for caption in evidence.captions]
        return [*captions, ", ".join(rest)] if rest else captions

    @property
    def description(self) -> dict[str, Sequence[str]]:
        """What the image's card in the report says of its evidence."""
        retagged = self.corrected and "tags" in self.correction.given
        skipped = self.corrected[1] if self.corrected and retagged else self.skipped
        return {"evidence": self.lines, "skipped": skipped}


def correction_digest(correction: Correction) -> str | None:
    """What a record has under "correction" while it is up to date."""
    return digest(correction.to_dict()) if correction else None


@contextmanager
def naming(image: ImageFile, source: str = "") -> Iterator[None]:
    """Start the message of any `InputError` with the image's name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{image.name}{source}: {error}") from None

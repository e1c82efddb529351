"""A command's images with their evidence, checked against the model's classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import InputError
from ..evidence import ClassNames, Evidence, WordFilter, gather_evidence
from ..evidence.text.mentions import find_mentions
from .image_files import ImageFile

_EXAMPLES = 3
_TAG_FIELDS = {"tags", "counts", "evidence"}


@dataclass
class Job:
    """One image, what the model is to be told of it, and the words that were left out of that."""

    image: ImageFile
    evidence: Evidence
    skipped: list[str]

    @property
    def lines(self) -> list[str]:
        """The evidence in words: each caption, and then all the rest."""
        evidence = self.evidence
        rest = [*evidence.tags, *(f"no {name}" for name in evidence.absent_tags)]
        rest += [f"{count} {name}" for name, count in evidence.counts.items()]
        rest += ["nothing else"] * evidence.tags_exhaustive
        rest += [f"{key}: {value}" for key, value in evidence.extra.items()]
        return [*(f'"{caption}"' for caption in evidence.captions), *[", ".join(rest)] * bool(rest)]


class Collection:
    def __init__(
        self,
        images: Sequence[ImageFile],
        sources: Sequence[str],
        columns: Mapping[str, str],
        for_all: Evidence,
        *,
        exhaustive: bool,
    ) -> None:
        """
        Args:
            sources, columns: see `gather_evidence`.
            for_all: adds to each image's own. An unknown word in it is an error.
            exhaustive: an image with tags has no other class, unless its row says otherwise or was
                not read in full.
        """
        self.images, self._sources, self._for_all = images, sources, for_all
        self._exhaustive = exhaustive
        paths, names = zip(*images, strict=True)
        self.gathered = found = gather_evidence(sources, paths, names, columns)
        self._says_nothing = not any(found.evidence.values())
        # A column that is there, but blank, is no sign of a wrong file.
        wrong_columns = found.ignored_columns or not found.fields & {"captions", *_TAG_FIELDS}
        if sources and self._says_nothing and wrong_columns:
            others = found.ignored_columns
            ignored = f" Its other columns are {others}." if others else ""
            raise InputError(
                f"{', '.join(sources)} has no caption or tag for any of the images.{ignored} "
                "--caption-column and --tags-column name yours."
            )
        tagged = any(given.has_present_tags for given in (for_all, *found.evidence.values()))
        if exhaustive and not tagged and not found.fields & _TAG_FIELDS:
            raise InputError("--exhaustive needs tags. Without any, it would rule out every class.")

    @property
    def without_row(self) -> list[str]:
        found = self.gathered.evidence
        return [one.name for i, one in enumerate(self.images) if self._sources and i not in found]

    def jobs(self, classes: ClassNames, *, reads_any_caption: bool) -> tuple[list[Job], WordFilter]:
        """
        Args:
            reads_any_caption: whether the model has a use for one that names no class.
        """
        classes.resolve(self._for_all)
        words, jobs, useful = WordFilter(classes), [], self._says_nothing
        for index, image in enumerate(self.images):
            given = self.gathered.evidence.get(index, Evidence())
            own, skipped = words(given, self.gathered.places.get(index, []))
            useful = (
                useful
                or bool(replace(own, captions=[]))
                or any(reads_any_caption or find_mentions(one, classes) for one in own.captions)
            )
            evidence = self._named(image, own.merge, self._for_all)
            complete = not skipped and index not in self.gathered.partial
            if self._exhaustive and complete and evidence.has_present_tags:
                evidence = replace(evidence, tags_exhaustive=True)
            jobs.append(Job(image, evidence, skipped))
        if not useful:
            summary = f" {words.summary()}" if words.skipped else ""
            raise InputError(
                f"Nothing in {', '.join(self._sources)} names one of the model's {len(classes)} "
                f"classes ({', '.join(classes.names[:5])}...).{summary}"
            )
        return jobs, words

    def check(self, jobs: Sequence[Job], check: Callable[[Evidence], object]) -> None:
        for job in jobs:
            self._named(job.image, check, job.evidence)

    def notes(self, words: WordFilter) -> list[str]:
        """What the user should know of how the files were read."""
        rows = [f"{row.file_name} ({row.place})" for row in self.gathered.unmatched]
        listed = (("row(s) name no image", rows), ("image(s) have no row", self.without_row))
        notes = [
            f"{len(names)} {text}, such as {', '.join(names[:_EXAMPLES])}."
            for text, names in listed
            if names
        ]
        if self._sources and self._says_nothing:
            notes.append(f"{', '.join(self._sources)} has no caption or tag for any of the images.")
        return notes + self.gathered.notes() + ([words.summary()] if words.skipped else [])

    @staticmethod
    def _named(image: ImageFile, call: Callable[[Evidence], Any], evidence: Evidence) -> Any:
        try:
            return call(evidence)
        except InputError as error:
            raise InputError(f"{image.name}: {error}") from None

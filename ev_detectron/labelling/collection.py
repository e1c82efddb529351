"""A run's images with their evidence, checked against the model's classes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..conditioning import ConditionedModel
from ..errors import InputError
from ..evidence import ClassNames, Evidence, WordFilter, gather_evidence
from ..evidence.readers.beside_images import text_files
from ..evidence.readers.sources import hub_files
from ..evidence.text.mentions import find_mentions
from .image_files import ImageFile
from .store import digest

SET_EVIDENCE = "set_evidence()"
_EXAMPLES = 3
_TAG_FIELDS = {"tags", "counts", "evidence"}


@dataclass
class Job:
    """One image and its evidence.

    Attributes:
        skipped: the words that were left out of the evidence, as they name no single class.
        options: those that the evidence came by, so that a later run notices a forgotten one.
        reading: a digest of what the model takes the evidence to say. See `read_by`.
    """

    image: ImageFile
    evidence: Evidence = field(default_factory=Evidence)
    skipped: Sequence[str] = ()
    options: Sequence[str] = ()
    reading: str = ""

    def read_by(self, model: ConditionedModel) -> "Job":
        """This job with its `reading`. Raises `InputError` if the model refuses the evidence."""
        with _naming(self.image):
            model.check(resolved := model.resolve(self.evidence))
        return replace(self, reading=digest([resolved.claims, resolved.readings]))

    def fields(self, photo_hash: str) -> dict[str, Any]:
        """What the first line of the image's record says of it."""
        return {
            "path": str(self.image.path),
            "photo": photo_hash,
            "evidence": self.evidence.to_dict(),
            "evidence_options": self.options,
            "skipped": self.skipped,
            "reading": self.reading,
        }

    @property
    def lines(self) -> list[str]:
        """The evidence in words: each caption, and then all the rest."""
        evidence = self.evidence
        rest = [*evidence.tags, *(f"no {name}" for name in evidence.absent_tags)]
        rest += [f"{count} {name}" for name, count in evidence.counts.items()]
        if evidence.tags_exhaustive:
            rest.append("nothing else")
        rest += [f"{key}: {value}" for key, value in evidence.extra.items()]
        captions = [f'"{caption}"' for caption in evidence.captions]
        return [*captions, ", ".join(rest)] if rest else captions

    @property
    def description(self) -> dict[str, Sequence[str]]:
        """What the image's card in the report says of its evidence."""
        return {"evidence": self.lines, "skipped": self.skipped}


class Collection:
    """Images, and the evidence that files give for them. See `LabellingProject` for the arguments.

    Args:
        namesakes: other photos with the file name of one of `images`. Their rows are left out.

    Attributes:
        gathered: what the files hold.
        options: those that give or shape the evidence, as error messages name them.
        words: which words the last call of `jobs` skipped.
    """

    words: WordFilter

    def __init__(
        self,
        images: Sequence[ImageFile],
        sources: Sequence[str],
        columns: Mapping[str, str],
        for_all: Evidence,
        *,
        exhaustive: bool,
        namesakes: Sequence[ImageFile] = (),
    ) -> None:
        self.images, self._sources, self._for_all = images, ", ".join(sources), for_all
        self._exhaustive = exhaustive
        self.options = ["evidence" for _ in sources]
        self.options += [f"for_all.{name}" for name in for_all.to_dict()]
        self.options += [f"columns['{name}']" for name in sorted(columns) if name != "file_name"]
        if exhaustive:
            self.options.append("exhaustive")
        paths, names = zip(*images, *namesakes, strict=True)
        self.gathered = gathered = gather_evidence(sources, paths, names, columns)
        gathered.evidence = {i: given for i, given in gathered.evidence.items() if i < len(images)}
        self._says_nothing = not any(gathered.evidence.values())
        # A column that is there, but blank, is no sign of a wrong file.
        others = gathered.ignored_columns
        wrong_columns = others or not gathered.fields & {"captions", *_TAG_FIELDS}
        if sources and self._says_nothing and wrong_columns:
            ignored = f" Its other columns are {others}." if others else ""
            raise InputError(
                f"{self._sources} has no caption or tag for any of the images.{ignored} "
                "`columns['captions']` and `columns['tags']` name yours."
            )
        tagged = any(given.has_present_tags for given in (for_all, *gathered.evidence.values()))
        if exhaustive and not tagged and not gathered.fields & _TAG_FIELDS:
            raise InputError("`exhaustive` needs tags. Without any, it would rule out every class.")

    @property
    def without_row(self) -> list[str]:
        """The names of the images that no evidence file has a row for."""
        rows = self.gathered.evidence
        return [name for i, (_, name) in enumerate(self.images) if self._sources and i not in rows]

    @property
    def unmatched_rows(self) -> list[str]:
        """The rows that name no image, each with its place in its file."""
        return [f"{row.file_name} ({row.place})" for row in self.gathered.unmatched]

    def jobs(self, classes: ClassNames, *, reads_any_caption: bool) -> list[Job]:
        """Each image's evidence, without the files' words that name no class.

        Args:
            reads_any_caption: whether the model has a use for a caption that names no class.
        """
        classes.resolve(self._for_all)
        self.words, jobs, useful = WordFilter(classes), [], self._says_nothing
        for index, image in enumerate(self.images):
            given = self.gathered.evidence.get(index, Evidence())
            known, skipped = self.words(given, self.gathered.places.get(index, []))
            useful = (
                useful
                or bool(replace(known, captions=[]))
                or any(reads_any_caption or find_mentions(text, classes) for text in known.captions)
            )
            with _naming(image):
                evidence = known.merge(self._for_all)
            complete = not skipped and index not in self.gathered.partial
            if self._exhaustive and complete and evidence.has_present_tags:
                evidence = replace(evidence, tags_exhaustive=True)
            jobs.append(Job(image, evidence, skipped, self.options))
        if not useful:
            summary = f" {self.words.summary()}" if self.words.skipped else ""
            raise InputError(
                f"Nothing in {self._sources} names one of the model's {len(classes)} classes "
                f"({', '.join(classes.names[:5])}...).{summary}"
            )
        return jobs

    def notes(self, inputs: Sequence[Path]) -> list[str]:
        """What the user should know of how the files were read, or of unused ones in `inputs`."""
        if not self._sources and not self._for_all:
            unused = [str(folder) for folder in inputs if folder.is_dir() and hub_files(folder)]
            if any(text_files(self.images[0].path)):
                unused.append("txt")
            return [f"There seems to be evidence. To use it: `evidence` {name}" for name in unused]
        listed = {
            "row(s) name no image": self.unmatched_rows,
            "image(s) have no row": self.without_row,
        }
        notes = [
            f"{len(names)} {text}, such as {', '.join(names[:_EXAMPLES])}."
            for text, names in listed.items()
            if names
        ]
        if self._sources and self._says_nothing:
            notes.append(f"{self._sources} has no caption or tag for any of the images.")
        return (
            notes + self.gathered.notes() + ([self.words.summary()] if self.words.skipped else [])
        )


@contextmanager
def _naming(image: ImageFile) -> Iterator[None]:
    """Start the message of any `InputError` with the image's name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{image.name}: {error}") from None

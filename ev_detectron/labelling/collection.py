"""A run's images with their evidence, checked against the model's classes."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..evidence import ClassNames, Evidence, WordFilter, gather_evidence
from ..evidence.evidence import OBJECT_FIELDS
from ..evidence.readers.sources import hub_files, sources_beside
from ..evidence.text.mentions import AMBIGUOUS
from .image_files import ImageFile
from .job import Job, naming

MOST_LISTED, _EXAMPLES = 500, 3
# A skipped word on so many images may be worth a class.
_FREQUENT = 5
_TAG_FIELDS = {"tags", "counts", "evidence"}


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
    _classes: ClassNames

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
        wrong_columns = others or not gathered.fields & {"captions", *OBJECT_FIELDS, *_TAG_FIELDS}
        if sources and self._says_nothing and wrong_columns:
            raise InputError(
                f"{self._sources} has no caption or tag for any of the images.{self._advice()}"
            )
        tagged = any(given.has_present_tags for given in (for_all, *gathered.evidence.values()))
        if exhaustive and not tagged and not gathered.fields & _TAG_FIELDS:
            raise InputError(
                "`exhaustive` needs tags. Without any, it would rule out every class."
                + self._advice()
            )

    @property
    def without_row(self) -> list[str]:
        """The names of the images that no evidence file has a row for."""
        rows = self.gathered.evidence
        return [name for i, (_, name) in enumerate(self.images) if self._sources and i not in rows]

    @property
    def unmatched_rows(self) -> list[str]:
        """The rows that name no image, each with its place in its file."""
        return [f"{row.file_name} ({row.place})" for row in self.gathered.unmatched]

    @property
    def unused(self) -> dict[str, tuple[int, list[str]]]:
        """By title, how much of the files was not used, and the first of it. Call `jobs` first."""
        skipped = [
            f"{word}: {images} image(s)" + (f", perhaps {nearest}" if nearest else "")
            for word, images, nearest in self.words.most_skipped(MOST_LISTED)
        ]
        rows = {
            "Rows that name no image": self.unmatched_rows,
            "Images without a row": self.without_row,
        }
        return {
            "Words that name no single class": (len(self.words.skipped), skipped),
            **{title: (len(lines), lines[:MOST_LISTED]) for title, lines in rows.items()},
        }

    def jobs(self, classes: ClassNames, *, reads_any_caption: bool) -> list[Job]:
        """Each image's evidence, without the files' words that name no class.

        Args:
            reads_any_caption: whether the model has a use for a caption that names no class.
        """
        classes.resolve(self._for_all)
        self.words, jobs, useful = WordFilter(classes), [], self._says_nothing
        self._classes, from_files = classes, self.gathered.for_classes(classes)
        for index, image in enumerate(self.images):
            given = from_files.get(index) or Evidence()
            known, skipped = self.words(given, self.gathered.places.get(index, []))
            useful = (
                useful
                or bool(replace(known, captions=[]))
                or (bool(known.captions) and reads_any_caption)
                or any(classes.mentions(known.captions))
            )
            complete = not skipped and index not in self.gathered.partial
            with naming(image):
                evidence = known.merge(self._for_all)
                # The keyword "no people" is no list of what there is.
                if self._exhaustive and complete and classes.resolve(evidence).present:
                    evidence = replace(evidence, tags_exhaustive=True)
                unfiltered = given.merge(self._for_all) if skipped else None
            jobs.append(Job(image, evidence, skipped, self.options, unfiltered))
        if not useful:
            summary = "".join(f" {note}" for note in self._word_notes())
            raise InputError(
                f"Nothing in {self._sources} names one of the model's {len(classes)} classes "
                f"({', '.join(classes.names[:5])}...).{summary}{self._advice(classes)}"
            )
        return jobs

    def notes(self, inputs: Sequence[Path]) -> list[str]:
        """What the user should know of how the files were read, or of unused ones in `inputs`."""
        if not self._sources and not self._for_all:
            unused = [str(folder) for folder in inputs if folder.is_dir() and hub_files(folder)]
            beside = sources_beside([image.path for image in self.images])
            unused += [word for word, indices in beside.items() if self._is_useful(word, indices)]
            return [
                f"There seems to be evidence. To use it: `evidence` {shlex.quote(name)}"
                for name in unused
            ]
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
        notes += self.gathered.notes(self._classes)
        return notes + self._word_notes()

    def _word_notes(self) -> list[str]:
        """Which words were skipped, and how to make classes of the frequent ones."""
        notes = [self.words.summary()] if self.words.skipped else []
        frequent = [
            word
            for word, images, nearest in self.words.most_skipped(_EXAMPLES)
            if images >= _FREQUENT and not nearest and word not in AMBIGUOUS
        ]
        if frequent:
            notes.append(
                f"To have the model learn '{frequent[0]}' from these images, run `ev-detectron "
                f"learn` with the same `evidence` and `add_classes` {shlex.quote(frequent[0])}. "
                "`classes` takes a whole list in place of the model's."
            )
        return notes

    def _advice(self, classes: ClassNames | None = None) -> str:
        """How to read the columns that were not read, if there are any."""
        if not (columns := self.gathered.unread_columns(classes)):
            return ""
        return (
            f" Its other columns are {columns}. "
            "`columns['captions']` and `columns['tags']` name yours."
        )

    def _is_useful(self, source: str, indices: Sequence[int]) -> bool:
        """Whether a source names a class in some of these images."""
        images = [self.images[index] for index in indices]
        try:
            trial = Collection(images, [source], {}, Evidence(), exhaustive=False)
            return bool(trial.jobs(self._classes, reads_any_caption=False))
        except InputError:
            return False

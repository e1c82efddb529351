"""What the evidence files say of a list of images."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from ...errors import InputError
from ..class_names import ClassNames
from ..evidence import Evidence
from .overrides import override
from .rows import Columns, Row

_EXAMPLES, _MOST_COLUMNS = 3, 20


class Statement(NamedTuple):
    """What the rows of one source together say of one image. See `Row` for the attributes."""

    evidence: Evidence
    places: list[str]
    no_tags: bool
    partial: bool
    replaces: frozenset[str]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Statement":
        """The sum of `rows`. Raises `InputError` if they give two counts for one word."""
        evidence = rows[0].evidence
        for row in rows[1:]:
            try:
                evidence = evidence.merge(row.evidence)
            except InputError as error:
                raise InputError(f"{row.place}: {error}") from None
        no_tags, partial = any(row.no_tags for row in rows), any(row.partial for row in rows)
        # An empty cell means unknown, and not that the image is empty.
        if evidence.tags_exhaustive and (partial or not (evidence.has_present_tags or no_tags)):
            evidence = replace(evidence, tags_exhaustive=False)
        places = list(dict.fromkeys(row.place for row in rows if row.evidence))
        replaces = frozenset[str]().union(*(row.replaces for row in rows))
        return cls(evidence, places, no_tags, partial, replaces)


class Gathered:
    """The evidence of a list of images, and what could not be used.

    Attributes:
        evidence: by image index, what the sources say together, as far as the words alone tell.
        places: by image index, where its rows stand.
        unmatched: the rows that name no image.
        partial: the images whose tags must not be taken as exhaustive. See `Row`.
        fields, ignored_columns, dropped_cells: see `met`, `ignored` and `dropped` of `Columns`.
    """

    def __init__(
        self, statements: Mapping[int, Sequence[Statement]], unmatched: list[Row], columns: Columns
    ) -> None:
        """
        Args:
            statements: by image index, those of its sources in order.
        """
        self._statements, self.unmatched = statements, unmatched
        self._class_columns = columns.class_columns
        self.fields, self.dropped_cells = columns.met, columns.dropped
        self.ignored_columns = list(columns.ignored)
        self.places = {
            index: list(dict.fromkeys(place for statement in given for place in statement.places))
            for index, given in statements.items()
        }
        self.partial = {index for index, given in statements.items() if _is_partial(given)}
        self.evidence = {index: _combined(given, None) for index, given in statements.items()}

    def for_classes(self, classes: ClassNames) -> dict[int, Evidence]:
        """`evidence`, where a later "couch" also overrides an earlier "sofa"."""
        statements = (item for given in self._statements.values() for item in given)
        classes.read_keywords(tag for item in statements for tag in item.evidence.tags)
        flags, spaced = set(self._flag_columns(classes)), self._spaced_lists(classes)
        return {
            index: _combined([_reworded(item, flags, spaced) for item in given], classes)
            for index, given in self._statements.items()
        }

    def unread_columns(self, classes: ClassNames | None = None) -> list[str]:
        """The first of the columns that say nothing of `classes`."""
        names = [*self.ignored_columns, *(self._flag_columns(classes) if classes else [])]
        return names if len(names) <= _MOST_COLUMNS else [*names[:_MOST_COLUMNS], "..."]

    def notes(self, classes: ClassNames | None = None) -> list[str]:
        """What was not read, and where captions of several sources add up."""
        notes = []
        if columns := self.unread_columns(classes):
            notes.append(f"Not read: the column(s) {', '.join(columns)}.")
        if cells := self.dropped_cells:
            notes.append(
                f"Not read: {len(cells)} cell(s), such as {', '.join(cells[:_EXAMPLES])}. The tags "
                "of those images are not exhaustive."
            )
        pairs = ((self._statements[i][-1], whole) for i, whole in self.evidence.items())
        added = [
            last.places[0]
            for last, whole in pairs
            if 0 < len(last.evidence.captions) < len(whole.captions)
        ]
        if added:
            notes.append(
                f"The captions of {len(added)} image(s) add to those of an earlier source, as in "
                f"{added[0]}. A table's row replaces them if it has yes in a column 'replace'."
            )
        return notes

    def _flag_columns(self, classes: ClassNames) -> list[str]:
        """Columns of yes and no, in tables where none of them is a class: "checked", "blurry"."""
        tables = (names for names in self._class_columns if not any(map(classes.meaning, names)))
        return [name for names in tables for name in names]

    def _spaced_lists(self, classes: ClassNames) -> set[str]:
        """The cells that list classes with only spaces between them, such as "cat dog".

        As "dog bed" is one thing, two words are a list only if the files list each elsewhere.
        """
        cells = [item.evidence.tags for given in self._statements.values() for item in given]
        spaced = {tags[0] for tags in cells if len(tags) == 1 and " " in tags[0]}
        lists = {
            text: text.split()
            for text in spaced
            if not classes.is_term(text)
            and all(map(classes.is_term, text.split()))
            # "Hot dog pizza" must not give a dog.
            and not any(classes.is_term(" ".join(pair)) for pair in pairwise(text.split()))
        }
        listed = {tag for tags in cells if lists for tag in tags}
        listed.update(word for words in lists.values() if len(words) > 2 for word in words)
        return {text for text, words in lists.items() if listed.issuperset(words)}


def _reworded(statement: Statement, flags: Collection[str], spaced: Collection[str]) -> Statement:
    """Without the tags from `flags`, and with a cell that is one of `spaced` split into words."""
    evidence = statement.evidence
    if len(evidence.tags) == 1 and evidence.tags[0] in spaced:
        evidence = replace(evidence, tags=evidence.tags[0].split())
    if flags:
        evidence = replace(
            evidence,
            tags=[name for name in evidence.tags if name not in flags],
            absent_tags=[name for name in evidence.absent_tags if name not in flags],
            counts={name: n for name, n in evidence.counts.items() if name not in flags},
        )
    return statement._replace(evidence=evidence)


def _is_partial(statements: Sequence[Statement]) -> bool:
    """Whether a source says so, and no later one gives the whole list of tags."""
    for statement in reversed(statements):
        if statement.partial or statement.evidence.tags_exhaustive or "tags" in statement.replaces:
            return statement.partial
    return False


def _combined(statements: Sequence[Statement], classes: ClassNames | None) -> Evidence:
    evidence, no_tags = statements[0].evidence, statements[0].no_tags
    for later in statements[1:]:
        kept = {
            key: value for key, value in evidence.to_dict().items() if key not in later.replaces
        }
        try:
            evidence = override(Evidence(**kept), later.evidence, classes)
        except InputError as error:
            raise InputError(f"{later.places[0]}: {error}") from None
        no_tags |= later.no_tags
    # Taking back an image's last tag does not say that the image is empty.
    if evidence.tags_exhaustive and (
        _is_partial(statements) or not (evidence.has_present_tags or no_tags)
    ):
        return replace(evidence, tags_exhaustive=False)
    return evidence

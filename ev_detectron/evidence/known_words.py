"""Dropping the tags from evidence files that match no class."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..errors import InputError
from .class_names import ClassNames
from .evidence import Evidence
from .objects import Entry
from .resolved import ResolvedEvidence
from .text.words import fold

_MIN_SIMILARITY = 0.75


class WordFilter:
    """Keeps the tags, counts and objects that say something of one class.

    Attributes:
        skipped: for each other word, how many images had it.
    """

    def __init__(self, classes: ClassNames) -> None:
        self._classes = classes
        self.skipped: Counter[str] = Counter()

    def __call__(self, evidence: Evidence, places: Sequence[str]) -> tuple[Evidence, list[str]]:
        """What is left of one image's evidence, and the words that were skipped.

        Args:
            places: the rows that it came from. A contradiction names them.
        """
        counts = evidence.counts.items()
        known = replace(
            evidence,
            tags=[word for word in evidence.tags if self._names_one_class(word, present=True)],
            absent_tags=[
                word for word in evidence.absent_tags if self._names_one_class(word, present=False)
            ],
            counts={
                word: count
                for word, count in counts
                if self._names_one_class(word, present=count > 0)
            },
            objects=list(filter(self._has_known_class, evidence.objects)),
            absent_objects=list(filter(self._has_known_class, evidence.absent_objects)),
        )
        fields = ("tags", "absent_tags", "counts")
        words = [
            w for name in fields for w in getattr(evidence, name) if w not in getattr(known, name)
        ]
        entries = (*evidence.objects, *evidence.absent_objects)
        words += [entry["class"] for entry in entries if not self._has_known_class(entry)]
        self.skipped.update({word.casefold() for word in words})
        try:
            ResolvedEvidence.of(replace(known, captions=[]), self._classes).validate()
        except InputError as error:
            raise InputError(f"{' and '.join(places)}: {error}") from None
        # The skipped word may be a misspelt class, which an exhaustive list would then erase.
        return replace(known, tags_exhaustive=known.tags_exhaustive and not words), words

    def _has_known_class(self, entry: Entry) -> bool:
        return "class" not in entry or self._names_one_class(entry["class"], present=True)

    def _names_one_class(self, word: str, *, present: bool) -> bool:
        meaning = self._classes.meaning(word)
        return (
            meaning is not None and len(meaning.indices) == 1 and (present or not meaning.narrower)
        )

    def most_skipped(self, count: int) -> list[tuple[str, int, str]]:
        """Words, on how many images, and the class that they may mean or nothing."""
        ranked = sorted(self.skipped.items(), key=lambda pair: (-pair[1], pair[0]))[:count]
        return [(word, images, self._nearest(word)) for word, images in ranked]

    def summary(self, count: int = 10) -> str:
        """A note on the `count` words that were skipped most."""
        listed = [
            f"'{word}' ({images}; {nearest}?)" if nearest else f"'{word}' ({images})"
            for word, images, nearest in self.most_skipped(count)
        ]
        if len(self.skipped) > count:
            listed.append("...")
        return (
            f"Skipped {len(self.skipped)} word(s) that name no single class: {', '.join(listed)}. "
            "EVIDENCE.ALIASES can add names."
        )

    def _nearest(self, word: str) -> str:
        names = self._classes.names
        if meaning := self._classes.meaning(word):
            return " or ".join(names[index] for index in meaning.indices)
        by_folded = {fold(name): name for name in names}
        # Two swapped letters leave little in common in a short word.
        swapped = [name for name in by_folded if sorted(name) == sorted(fold(word))]
        near = swapped or difflib.get_close_matches(fold(word), by_folded, 1, _MIN_SIMILARITY)
        return by_folded[near[0]] if near else ""

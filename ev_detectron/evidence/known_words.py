"""Dropping the tags from evidence files that match no class."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from ..errors import InputError, nearest
from .class_names import ClassNames
from .evidence import Evidence
from .objects import Entry
from .resolved import ResolvedEvidence
from .text.mentions import AMBIGUOUS


class WordFilter:
    """Keeps the tags, counts and objects that say something of a class.

    Attributes:
        skipped: for each other word, how many images had it.
    """

    def __init__(self, classes: ClassNames) -> None:
        self._classes = classes
        self.skipped: Counter[str] = Counter()
        self._unread_classes = cache(self._find_unread_classes)

    def __call__(self, evidence: Evidence, places: Sequence[str]) -> tuple[Evidence, list[str]]:
        """What is left of one image's evidence, and the words that were skipped.

        Args:
            places: the rows that it came from. A contradiction names them.
        """
        counts = evidence.counts.items()
        known = replace(
            evidence,
            tags=self._known_tags(evidence.tags),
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
        words += [word for tag in known.tags for word in self._unread_classes(tag)]
        self.skipped.update({word.casefold() for word in words})
        try:
            ResolvedEvidence.of(replace(known, captions=[]), self._classes).validate()
        except InputError as error:
            raise InputError(f"{' and '.join(places)}: {error}") from None
        # The skipped word may be a misspelt class, which an exhaustive list would then erase.
        exhaustive = known.tags_exhaustive and not words
        # Nor is the keyword "no people" a list of what there is.
        if exhaustive and known.tags:
            exhaustive = bool(self._classes.resolve(known).present)
        return replace(known, tags_exhaustive=exhaustive), words

    def _known_tags(self, tags: Sequence[str]) -> list[str]:
        known = [tag for tag in tags if self._classes.keyword(tag)]
        doubtful = {tag for tag in known if tag.casefold() in AMBIGUOUS}
        # A list of nothing but classes was written for the model.
        if not doubtful or len(known) == len(tags):
            return known
        (in_context,) = self._classes.mentions([", ".join(tags)])
        meant = {mention.words.casefold() for mention in in_context}
        return [tag for tag in known if tag not in doubtful or tag.casefold() in meant]

    def _find_unread_classes(self, tag: str) -> list[str]:
        """The words of a tag such as "dog frisbie" that were not read, but may be a class."""
        read = " ".join(mention.words for mention in self._classes.keyword(tag))
        unread = (word for word in re.findall(r"\w{3,}", tag) if word not in read)
        return [f"{word} (in {tag})" for word in unread if nearest(word, self._classes.names)]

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
            f"'{word}' ({images}; {near}?)" if near else f"'{word}' ({images})"
            for word, images, near in self.most_skipped(count)
        ]
        if len(self.skipped) > count:
            listed.append("and more")
        return (
            f"Skipped {len(self.skipped)} word(s) that name no single class: {', '.join(listed)}. "
            "To make one a name of a class: --opts EVIDENCE.ALIASES.<class> <word>"
        )

    def _nearest(self, word: str) -> str:
        names = self._classes.names
        if word in AMBIGUOUS:
            return ""
        if meaning := self._classes.meaning(word):
            return " or ".join(names[index] for index in meaning.indices)
        return nearest(word, names) or ""

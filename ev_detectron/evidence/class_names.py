"""From the names that people write to a model's class indices."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from ..errors import InputError, nearest, suggestion
from .evidence import MAX_CAPTION_CHARACTERS, Evidence
from .text.lexicon import Aliases, Lexicon, Meaning
from .text.mentions import Mention, Text
from .text.words import fold

logger = logging.getLogger(__name__)


class Tags(NamedTuple):
    """Class indices known to be in an image, and known not to be. The rest are unknown."""

    present: frozenset[int]
    absent: frozenset[int]


class Count(NamedTuple):
    """A number of objects: exactly so many, or at least."""

    number: int
    exact: bool


@dataclass(eq=False)
class ClassNames:
    """A model's classes in order. Look-up ignores case, spaces, hyphens, underscores and plurals.

    A word that is no name, alias or synonym of a class is read like a caption.

    Attributes:
        category_ids: each class's id in COCO-format files. By default they count from 1.
        background_names: classes of these names, if any, need no tag to be in an image.
        aliases: further names, by class name.
        num_things: if set, the classes after so many are a panoptic model's stuff.
    """

    names: Sequence[str]
    category_ids: Sequence[int] = ()
    background_names: Sequence[str] = ()
    aliases: Aliases = field(default_factory=dict)
    num_things: int | None = None

    def __post_init__(self) -> None:
        self.names = list(self.names)
        self.category_ids = list(self.category_ids) or list(range(1, len(self.names) + 1))
        self._lexicon = Lexicon(self.names, self.aliases if self.names else {})
        self.background = frozenset(
            index for name in self.background_names for index in self._lexicon.spelled(name)
        )
        self._keywords: dict[str, list[Mention]] = {}
        self._has_noted_language = False

    def __len__(self) -> int:
        return len(self.names)

    def matches(self, names: Iterable[str]) -> bool:
        """Whether `names` are these classes in this order, with or without the stuff."""
        folded = [fold(name) for name in self.names]
        return [fold(name) for name in names] in (folded, folded[: self.num_things])

    def followed_by(self, names: Sequence[str]) -> "ClassNames":
        """These classes, and then a panoptic model's stuff or those that a person has added."""
        if not names:
            return self
        first = max(self.category_ids) + 1
        ids = [*self.category_ids, *range(first, first + len(names))]
        return replace(self, names=[*self.names, *names], category_ids=ids)

    def named(self, words: str) -> Meaning | None:
        """The class of which `words` are the name, an alias or a synonym."""
        return None if self._is_dashed(words) else self._lexicon.named(words)

    def other_names(self, index: int) -> list[str]:
        """The aliases and synonyms of a class."""
        return self._lexicon.other_names(index)

    def aliases_for(self, captions: Sequence[str]) -> list[tuple[str, int]]:
        """The aliases that may bear on how the captions are read, found without reading them."""
        return self._lexicon.aliases_for(" ".join(captions)) if captions else []

    def mentions(self, captions: Iterable[str]) -> list[list[Mention]]:
        """For each caption, the places where it names or denies a class."""
        texts = Text.many(captions)
        foreign = next((text for text in texts if text.is_foreign), None)
        if foreign and not self._has_noted_language:
            self._has_noted_language = True
            _note_language(repr(foreign))
        return list(map(self._mentions_in, texts))

    def _mentions_in(self, text: Text) -> list[Mention]:
        return [m for m in text.mentions(self._lexicon) if m.class_index not in self.background]

    def read_keywords(self, keywords: Iterable[str]) -> None:
        """Prepare `keyword` for many at once, which is faster."""
        phrases = []
        for words in dict.fromkeys(keywords).keys() - self._keywords.keys():
            if named := self.named(words):
                index, *others = named.indices
                self._keywords[words] = [] if others else [Mention(words, index)]
            elif self._is_dashed(words) or len(words) > MAX_CAPTION_CHARACTERS:
                self._keywords[words] = []
            else:
                phrases.append(words)
        phrases.sort()
        for words, text in zip(phrases, Text.many(phrases), strict=True):
            found = self._mentions_in(text)
            # A misspelt class must be reported, and not taken for whatever the tagger guesses.
            if any(mention.certainty < 1 for mention in found) and nearest(words, self.names):
                found = []
            self._keywords[words] = found or text.as_listed_kind(self._lexicon)

    def keyword(self, words: str) -> list[Mention]:
        """What a tag says. "No people" denies a class, and "dog and cat" names two."""
        if words not in self._keywords:
            self.read_keywords([words])
        return self._keywords[words]

    def meaning(self, words: str) -> Meaning | None:
        """The class that a tag stands for. None unless it says of just one that it is there."""
        if named := self.named(words):
            return named
        if len(mentions := self.keyword(words)) != 1 or not (first := mentions[0]).present:
            return None
        described = fold(first.words) != fold(words).removeprefix("#")
        return Meaning([first.class_index], first.narrower or described)

    def is_term(self, words: str) -> bool:
        """Whether `words` as a whole stand for a class, as "polar bear" does and "cat dog" not."""
        return any(fold(mention.words) == fold(words) for mention in self.keyword(words))

    def index(self, name: str) -> int:
        """The index of the one class that a tag names. Raises `InputError` otherwise."""
        return self._tag(name).indices[0]

    def find(self, name: str) -> int | None:
        """As `index`, but None for a name of no class or of several."""
        found = self.meaning(name) if name else None
        return found.indices[0] if found and len(found.indices) == 1 else None

    def resolve(self, evidence: Evidence) -> Tags:
        """What the tags and counts say of each class. Raises on unknown or contradictory tags.

        The class of one of the `objects` is never absent. Nor is it given as present here, as a
        method would then look for another object of it.
        """
        counted = [name for name, count in evidence.counts.items() if count]
        denied = [*evidence.absent_tags, *(evidence.counts.keys() - counted)]
        keywords = [mention for tag in evidence.tags for mention in self.checked_keyword(tag)]
        present = {self.index(name) for name in counted}
        present |= {mention.class_index for mention in keywords if mention.present}
        absent = {self.index(name) for name in denied}
        for name in denied:
            if self._tag(name).narrower:
                broader = self.names[self.index(name)]
                raise InputError(
                    f"'{name}' is only one kind of '{broader}', so its absence rules out no class. "
                    f"Give '{broader}' as absent, or leave it out."
                )
        named = (self.find(entry.get("class", "")) for entry in evidence.objects)
        shown = {index for index in named if index is not None}
        if both := absent & (present | shown):
            raise InputError(f"'{self.names[min(both)]}' is given as both present and absent.")
        absent |= {mention.class_index for mention in keywords} - present - shown
        if evidence.tags_exhaustive:
            # A list of things says nothing of the sky.
            things = range(len(self))[: self.num_things]
            covered = things if present <= set(things) else range(len(self))
            absent |= set(covered) - present - shown - self.background
        return Tags(frozenset(present), frozenset(absent))

    def counts(self, evidence: Evidence) -> dict[int, Count]:
        """The counts above 0. Those of kinds, such as men and women, add up to a lower bound."""
        exact: dict[int, int] = {}
        least: dict[int, int] = {}
        for name, number in evidence.counts.items():
            (index,), narrower = self._tag(name)
            if narrower:
                least[index] = least.get(index, 0) + number
            elif exact.setdefault(index, number) != number:
                raise InputError(
                    f"'{self.names[index]}' is counted as {exact[index]} and {number}."
                )
        return {
            **{index: Count(number, exact=False) for index, number in least.items() if number},
            **{index: Count(number, exact=True) for index, number in exact.items() if number},
        }

    def checked_keyword(self, words: str) -> list[Mention]:
        """As `keyword`, but one that says nothing raises `InputError`."""
        return self.keyword(words) or [Mention(words, self.index(words))]

    def _is_dashed(self, words: str) -> bool:
        """Look-up ignores hyphens, but "-dog" is a common way to write "no dog"."""
        return bool(re.match(r"-\w", words)) and words not in self.names

    def _tag(self, name: str) -> Meaning:
        found = self.meaning(name)
        if not found:
            raise InputError(f"Unknown tag '{name}'.{suggestion(name, self.names)}")
        if len(found.indices) > 1:
            choices = " or ".join(f"'{self.names[index]}'" for index in found.indices)
            raise InputError(f"The tag '{name}' is ambiguous: it can mean {choices}.")
        return found


@lru_cache(maxsize=1)
def _note_language(caption: str) -> None:
    """Once for a caption that a command reads before and after its model loads."""
    logger.warning(f"Captions that are not in English make no claim, such as {caption}.")

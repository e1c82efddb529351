"""From the names that people write to a model's class indices."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ..errors import InputError, suggestion
from .evidence import Evidence
from .text.lexicon import ENTRIES
from .text.words import fold, singular

Aliases = Mapping[str, Sequence[str] | str]


class Tags(NamedTuple):
    """Class indices known to be in an image, and known not to be. The rest are unknown."""

    present: frozenset[int]
    absent: frozenset[int]


class Meaning(NamedTuple):
    """What some words can stand for.

    Attributes:
        indices: the classes that some words can mean. More than one makes them ambiguous.
        narrower: whether they name only a kind of it, as "man" does of "person".
    """

    indices: Sequence[int]
    narrower: bool = False


class Count(NamedTuple):
    """A number of objects: exactly so many, or at least."""

    number: int
    exact: bool


@dataclass(eq=False)
class ClassNames:
    """A model's classes in order. Look-up ignores case, spaces, hyphens, underscores and plurals.

    A class's own name comes first, then the user's aliases, then the built-in lexicon.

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
        self._by_folded: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            self._by_folded.setdefault(fold(name), []).append(index)
        self.background = frozenset(
            index for name in self.background_names for index in self._by_folded.get(fold(name), [])
        )
        self._aliases = list(self._checked(self.aliases)) if self.names else []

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

    def meaning(self, words: str) -> Meaning | None:
        """None for words that name no class."""
        # Look-up ignores hyphens, but "-dog" is a common way to write "no dog".
        if re.match(r"-\w", words) and words not in self.names:
            return None
        if found := self._by_folded.get(fold(words)):
            return Meaning([index for index in found if self.names[index] == words] or found)
        return self._meanings.get(singular(words))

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
        present = {self.index(name) for name in (*evidence.tags, *counted)}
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

    def _tag(self, name: str) -> Meaning:
        found = self.meaning(name)
        if not found:
            raise InputError(f"Unknown tag '{name}'.{suggestion(name, self.names)}")
        if len(found.indices) > 1:
            choices = " or ".join(f"'{self.names[index]}'" for index in found.indices)
            raise InputError(f"The tag '{name}' is ambiguous: it can mean {choices}.")
        return found

    def _checked(self, aliases: Aliases) -> Iterator[tuple[str, int]]:
        owners: dict[str, int] = {}
        for name, words in aliases.items():
            found = self._by_folded.get(fold(str(name)))
            if not found:
                raise InputError(
                    f"Aliases are given for '{name}', which is no class."
                    + suggestion(str(name), self.names)
                )
            words = words.split(",") if isinstance(words, str) else words
            if not isinstance(words, Sequence) or not all(isinstance(word, str) for word in words):
                raise InputError(f"The aliases of '{name}' must be a list of strings: {words!r}.")
            for word in filter(str.strip, words):
                named = self._by_folded.get(fold(word), found)[0]
                if (owner := owners.setdefault(fold(word), named)) != found[0]:
                    raise InputError(
                        f"'{word}' cannot be an alias of '{name}': it means '{self.names[owner]}'."
                    )
                yield word, found[0]

    @cached_property
    def _meanings(self) -> dict[str, Meaning]:
        """By singular, folded words."""
        meanings: dict[str, Meaning] = {}

        def add(pairs: Iterable[tuple[str, int]], *, narrower: bool = False) -> None:
            new: dict[str, set[int]] = {}
            for words, index in pairs:
                new.setdefault(singular(words), set()).add(index)
            for key, indices in new.items():
                meanings.setdefault(key, Meaning(sorted(indices), narrower))

        def known(names: list[str]) -> list[int]:
            return [i for name in names for i in meanings.get(singular(name), Meaning([])).indices]

        add((name, index) for index, name in enumerate(self.names))
        add(self._aliases)
        add((part, index) for index, name in enumerate(self.names) for part in _name_parts(name))
        add([(word, index) for same, _ in ENTRIES for index in known(same) for word in same])
        # Twice, to get from "animal" through "dog" to "puppy".
        for _ in range(2):
            kinds = [(w, i) for same, kinds in ENTRIES for i in known(same) for w in same + kinds]
            add(kinds, narrower=True)
        return meanings


def _name_parts(name: str) -> list[str]:
    """The plain words in names such as "bat_(animal)", "tv/monitor" and "sky-other-merged"."""
    plain = re.sub(r"[\s_]*\(.*\)|(-other|-stuff|-merged)+$", "", name)
    return [part for part in re.split(r"[,;/]", plain) if part.strip()]

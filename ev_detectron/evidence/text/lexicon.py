"""Which of one model's classes some words stand for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from ...errors import InputError, suggestion
from .taxonomy import KINDS, USUAL, taxonomy
from .words import fold, singular

Aliases = Mapping[str, Sequence[str] | str]

# The weight of a meaning that no dictionary lists: the tagger takes "Ducati" for a motorcycle.
_UNLISTED, _UNLISTED_IF_BROAD = 0.03, 0.005
_BROAD_KINDS = {"thing", "animal", "food", "plant"}
# The tagger must be this sure of the kind of a word that no dictionary lists, and to overrule one.
_SURE, _VERY_SURE = 0.75, 0.9
_LEAST_KIND_PROBABILITY = 0.01


class Meaning(NamedTuple):
    """What some words can stand for.

    Attributes:
        indices: the classes that they can mean. More than one makes them ambiguous.
        narrower: whether they name only a kind of it, as "man" does of "person".
    """

    indices: Sequence[int]
    narrower: bool = False


_NO_CLASS = Meaning([])


class Reading(NamedTuple):
    """A meaning in context, its weight, and whether a dictionary lists it."""

    meaning: Meaning
    weight: float
    is_listed: bool


class Lexicon:
    """A class's own name comes first, then the user's aliases, parts of its name, and synonyms."""

    def __init__(self, names: Sequence[str], aliases: Aliases) -> None:
        self._names = names
        self._by_folded: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._by_folded.setdefault(fold(name), []).append(index)
        self._aliases = list(self._checked(aliases))

    def _checked(self, aliases: Aliases) -> Iterator[tuple[str, int]]:
        owners: dict[str, int] = {}
        for name, words in aliases.items():
            found = self.spelled(str(name))
            if not found:
                raise InputError(
                    f"Aliases are given for '{name}', which is no class."
                    + suggestion(str(name), self._names)
                )
            words = words.split(",") if isinstance(words, str) else words
            if not isinstance(words, Sequence) or not all(isinstance(word, str) for word in words):
                raise InputError(f"The aliases of '{name}' must be a list of strings: {words!r}.")
            for word in filter(str.strip, words):
                named = self._by_folded.get(fold(word), found)[0]
                if (owner := owners.setdefault(fold(word), named)) != found[0]:
                    raise InputError(
                        f"'{word}' cannot be an alias of '{name}': it means '{self._names[owner]}'."
                    )
                yield word, found[0]

    def spelled(self, name: str) -> list[int]:
        """The classes of this very name, whatever its case and spacing."""
        return self._by_folded.get(fold(name), [])

    def named(self, words: str) -> Meaning | None:
        """The class of which `words` are a name, whatever their case, spacing or number."""
        if found := self.spelled(words):
            return Meaning([index for index in found if self._names[index] == words] or found)
        key = singular(words)
        return self._given_names.get(key) or self._synonyms.get(key)

    @cached_property
    def has_unlisted_classes(self) -> bool:
        """Whether any class is one that `kinds.yaml` does not name."""
        return len(self._listed_senses) < len(self._names)

    def names_unlisted_class(self, words: str) -> bool:
        """Whether `words` are a name of such a class."""
        named = self.named(words)
        return named is not None and named.indices[0] not in self._listed_senses

    def listed_kind(self, words: str) -> Meaning | None:
        """The class that `kinds.yaml` puts some words under, whatever else they can mean."""
        tree = taxonomy()
        usual = (sense for sense, weight in tree.senses(_spaced(words)).items() if weight == USUAL)
        return next(filter(None, map(self._class_above, usual)), None)

    def other_names(self, index: int) -> list[str]:
        """The aliases and synonyms of a class."""
        synonyms = taxonomy().names.get(self._listed_senses.get(index, ""), [])
        names = [*(words for words, owner in self._aliases if owner == index), *synonyms]
        return [name for name in names if not self.spelled(name)]

    def aliases_for(self, text: str) -> list[tuple[str, int]]:
        """The aliases that a text may hold, and those that give their class some kinds."""
        folded = fold(text)
        # A plural can change the last letters, as in "knives".
        return [
            (words, index)
            for words, index in self._aliases
            if singular(words)[:-2] in folded or _spaced(words) in taxonomy().listed
        ]

    def in_context(self, phrase: str, kinds: Mapping[str, float]) -> Reading | None:
        """The class that a phrase most likely means, with that probability as its weight.

        Args:
            phrase: in lower case.
            kinds: how likely the tagger finds each of `KINDS`.
        """
        named = self.named(phrase)
        if named and self.names_unlisted_class(phrase):
            return Reading(named, 1.0, is_listed=True)
        options = list(self._listed_options(phrase, named, kinds))
        options += self._unlisted_options(kinds, _VERY_SURE if options else _SURE)
        weights: dict[tuple[int, ...], float] = defaultdict(float)
        for meaning, weight, _ in options:
            weights[tuple(meaning.indices)] += weight
        best = max(filter(None, weights), key=weights.__getitem__, default=None)
        if not best or not weights[best]:
            return None
        agreeing = (option for option in options if tuple(option.meaning.indices) == best)
        meaning, _, is_listed = max(agreeing, key=lambda option: option.weight)
        return Reading(meaning, weights[best] / sum(weights.values()), is_listed)

    def _listed_options(
        self, phrase: str, named: Meaning | None, kinds: Mapping[str, float]
    ) -> Iterator[Reading]:
        tree = taxonomy()
        last_word = phrase.split()[-1]
        senses, head = tree.senses(phrase), self.named(last_word)
        class_sense = named and self._listed_senses[named.indices[0]]
        for sense, usual in (senses | ({class_sense: USUAL} if class_sense else {})).items():
            kind, meaning = tree.kind(sense), self._class_above(sense)
            # Any "bowl" that is a thing is of the class, but a "mouse" that is an animal is not.
            if named and class_sense and kind == tree.kind(class_sense):
                meaning = named
            # A "gas oven" is an oven, whatever else it can be.
            elif head and not named and self._is_kind_of(sense, last_word, head):
                meaning, usual = meaning or head._replace(narrower=True), USUAL
            # The tagger knows people from things, and usual words. It may not know a rare phrase.
            if kind != "person" or kinds[kind] > 0.5:
                least = _LEAST_KIND_PROBABILITY * usual if usual < USUAL or " " in phrase else 0
                yield Reading(
                    meaning or _NO_CLASS, usual * kinds[kind] ** 2 + least, is_listed=True
                )

    def _unlisted_options(self, kinds: Mapping[str, float], sure: float) -> Iterator[Reading]:
        for kind, sense in KINDS.items():
            above = self._class_above(sense) if kinds[kind] > sure else None
            weight = kinds[kind] ** 2 * (_UNLISTED_IF_BROAD if kind in _BROAD_KINDS else _UNLISTED)
            yield Reading(Meaning(above.indices, True) if above else _NO_CLASS, weight, False)

    def _is_kind_of(self, sense: str, name: str, meaning: Meaning) -> bool:
        """Of a class that `kinds.yaml` does not list, any sense of its `name` will do."""
        listed = self._listed_senses.get(meaning.indices[0])
        wanted = {listed} if listed else taxonomy().senses(name).keys()
        return not wanted.isdisjoint(taxonomy().lineage(sense))

    def _class_above(self, sense: str) -> Meaning | None:
        above = next((s for s in taxonomy().lineage(sense) if s in self._classes_by_sense), None)
        return Meaning(self._classes_by_sense[above], above != sense) if above else None

    @cached_property
    def _spellings(self) -> list[list[tuple[str, int]]]:
        """Pairs of words and a class index, in order of precedence."""
        names = [(name, index) for index, name in enumerate(self._names)]
        return [names, self._aliases, [(part, i) for name, i in names for part in _parts(name)]]

    @cached_property
    def _given_names(self) -> dict[str, Meaning]:
        meanings: dict[str, Meaning] = {}
        for pairs in self._spellings:
            meanings = _by_singular(pairs) | meanings
        return meanings

    @cached_property
    def _synonyms(self) -> dict[str, Meaning]:
        names = taxonomy().names
        return _by_singular(
            (name, index) for index, sense in self._listed_senses.items() for name in names[sense]
        )

    @cached_property
    def _listed_senses(self) -> dict[int, str]:
        """The senses of the classes that `kinds.yaml` names."""
        listed = {singular(n): sense for sense, names in taxonomy().names.items() for n in names}
        senses: dict[int, str] = {}
        for pairs in self._spellings:
            for words, index in pairs:
                sense = listed.get(singular(words))
                if sense and self._animal_senses.get(index, sense) == sense:
                    senses.setdefault(index, sense)
        return senses

    @cached_property
    def _wordnet_senses(self) -> list[list[str]]:
        """For each class, the senses of its name, with the most usual first."""
        found = (
            max((taxonomy().senses(_spaced(part)) for part in _parts(name) or [name]), key=bool)
            for name in self._names
        )
        return [sorted(senses, key=senses.__getitem__, reverse=True) for senses in found]

    @cached_property
    def _animal_senses(self) -> dict[int, str]:
        """Among mostly animals, a "mouse", a "kite" or a "crane" is one too."""
        animals = {
            index: sense
            for index, senses in enumerate(self._wordnet_senses)
            for sense in reversed(senses)
            if KINDS["animal"] in taxonomy().lineage(sense)
        }
        return animals if len(animals) > 0.6 * len(self._names) and len(animals) > 2 else {}

    @cached_property
    def _classes_by_sense(self) -> dict[str, list[int]]:
        usual = {index: senses[0] for index, senses in enumerate(self._wordnet_senses) if senses}
        classes = defaultdict(list)
        for index, sense in sorted((usual | self._animal_senses | self._listed_senses).items()):
            classes[sense].append(index)
        return dict(classes)


def _by_singular(pairs: Iterable[tuple[str, int]]) -> dict[str, Meaning]:
    indices = defaultdict(set)
    for words, index in pairs:
        indices[singular(words)].add(index)
    return {key: Meaning(sorted(of_key)) for key, of_key in indices.items()}


def _parts(name: str) -> list[str]:
    """The plain words in names such as "bat_(animal)", "tv/monitor" and "sky-other-merged"."""
    plain = re.sub(r"[\s_]*\(.*\)|(-other|-stuff|-merged)+$", "", name)
    return [part for part in re.split(r"[,;/]", plain) if part.strip()]


def _spaced(name: str) -> str:
    """A class name as a dictionary would spell it."""
    return " ".join(re.split(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", name.strip())).casefold()

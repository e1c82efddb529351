"""Which classes an English caption speaks of, and what it says of them."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import ftfy

from ..class_names import ClassNames, Meaning
from .lexicon import LOOK_ALIKES
from .quantities import LEAD_IN_CHARACTERS, NUMBERS, is_unit, stated_count
from .words import fold, is_plural, lemmas, singular

_LONGEST_NAME = 5
_TOKEN = re.compile(r"n't|'s|\d+(?:[.,]\d+)+|[^\W_]+?(?=n't)|[^\W_]+|[^\s_-]")
# "Isn't" with another sign for its apostrophe, or none.
_CONTRACTION = re.compile(
    r"\b(is|are|was|were|do|does|did|has|have|ca|could)n(?:\W{0,2}|[^ -~])t\b", re.IGNORECASE
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SINGULAR_ARTICLES = _words("a an another each every this")
_ARTICLES = _SINGULAR_ARTICLES | _words(
    "the that these those some any his her its their my our your"
)
_COPULAS = _words("is are was were be been being looks look painted colored coloured")
# Words that are part of no noun phrase, though the dictionary lists many of them as nouns.
_BREAKS = _COPULAS | _words(
    "of in on at to for from by with without into onto over under near nearby next beside behind "
    "above below across along alongside around between among against atop beneath underneath "
    "through toward towards past up down out off outside inside and or nor but while as than "
    "like that which who whose where when has have had there here it they he she them also only "
    "can will may might do does did not n't no never neither close right left back full half home "
    "together alone all just about during before after"
)
_NEGATIONS = _words("no without neither nor")
_NEGATIONS_WITH_OF = _words("free empty devoid absence lack")
_NOBODY = _words("nobody noone")
# "A pizza slice" is still pizza, where "a pizza box" is not.
_PARTS = _words("slice piece half wedge floret bunch stick cub herd head face")
_OWN_PLURALS = _words("sheep deer fish aircraft bison moose")
# "A family of elephants", "a bed of rice".
_MEASURES = _words("family team bed")
_COLOURS = _words("red green blue yellow black white brown gray grey pink purple orange")


class Mention(NamedTuple):
    """One place where a caption names a class.

    Attributes:
        words: as the caption has them, with their number or negation.
        present: false where the caption denies the class.
        narrower: whether they name only a kind of the class, as "man" does of "person".
        number: the stated number, or 0.
    """

    words: str
    class_index: int
    present: bool = True
    narrower: bool = False
    number: int = 0
    plural: bool = False


def find_mentions(caption: str, classes: ClassNames) -> list[Mention]:
    """Each place where the caption names or denies one class, from left to right."""
    return list(_Sentence(caption, classes).mentions())


class _Sentence:
    def __init__(self, text: str, classes: ClassNames) -> None:
        # A garbled or escaped apostrophe would turn "isn't a dog" into a dog.
        text = ftfy.fix_text(text, normalization="NFKC", unescape_html=True)
        self._text = _CONTRACTION.sub(r"\1n't", text)
        self._tokens = list(_TOKEN.finditer(self._text))
        self._words = [token[0].casefold() for token in self._tokens]
        self._classes = classes

    def _word(self, position: int) -> str:
        return self._words[position] if 0 <= position < len(self._words) else "."

    def _quote(self, start: int, end: int) -> str:
        return self._text[self._tokens[start].start() : self._tokens[end - 1].end()]

    def mentions(self) -> Iterator[Mention]:
        for start, end, meaning in self._names():
            (index, *others), narrower = meaning
            if others or index in self._classes.background:
                continue
            if fold(self._quote(start, end)) in _NOBODY:
                yield Mention(self._quote(start, end), index, present=False)
                continue
            first = self._phrase_starts[start]
            if self._is_modifier(first, start, end) or self._is_verb(first, start, end):
                continue
            if self._is_measure(start, narrower):
                continue
            if (cue := self._negations[first]) is None:
                number, plural = self._number(first, start, end), is_plural(self._word(end - 1))
                if self._follows_one_of(first):
                    number, plural = 0, False
                quoted = self._quote(first - 1 if number else start, end)
                yield Mention(quoted, index, True, narrower, number, plural)
            # "No men" and "no red cars" leave room for other people and cars.
            elif not narrower and first == start and cue >= 0:
                yield Mention(self._quote(cue, end), index, present=False)

    def _names(self) -> Iterator[tuple[int, int, Meaning]]:
        """The longest names, from left to right."""
        look_alikes, start = set(map(singular, LOOK_ALIKES)), 0
        while start < len(self._words):
            for end in range(min(start + _LONGEST_NAME, len(self._words)), start, -1):
                words = " ".join(self._words[start:end])
                # Look-up ignores spaces, and would find a futon in "one fut on the board".
                ends = {self._word(start), self._word(end - 1)}
                nobody = fold(words) in _NOBODY and not self._is_noun(end)
                loose = ends & (_BREAKS | _ARTICLES) or not all(map(str.isalnum, ends))
                if end - start > 1 and loose and not nobody:
                    continue
                meaning = self._classes.meaning("person" if nobody else words)
                if meaning:
                    yield start, end, meaning
                if meaning or singular(words) in look_alikes:
                    break
            start = end

    def _is_content(self, position: int) -> bool:
        word = self._word(position)
        closed = word in _BREAKS or word in _ARTICLES or word in NUMBERS
        return word.isalpha() and not closed

    def _is_noun(self, position: int) -> bool:
        return self._is_content(position) and "NOUN" in lemmas(self._word(position))

    def _is_participle(self, position: int) -> bool:
        word = self._word(position)
        return not word.endswith("s") and word not in lemmas(word).get("VERB", [word])

    def _has_s_ending(self, position: int) -> bool:
        """As "runs" and "tracks" have, but not "dress"."""
        word = self._word(position)
        return word.endswith("s") and all(word not in bases for bases in lemmas(word).values())

    @cached_property
    def _phrase_starts(self) -> list[int]:
        """By position, where the words that describe a name there begin."""
        starts: list[int] = []
        for position in range(len(self._words)):
            starts.append(starts[-1] if self._continues_phrase(position) else position)
        return starts

    def _continues_phrase(self, position: int) -> bool:
        before = self._word(position - 1)
        joins = before in ("and", ",") and all(
            "ADJ" in lemmas(self._word(side)) for side in (position - 2, position)
        )
        if not joins and (not self._is_content(position - 1) or is_plural(before)):
            return False
        # A participle after a noun is a verb: "two men riding horses".
        return not (self._is_participle(position - 1) and self._is_noun(position - 2))

    def _is_modifier(self, first: int, start: int, end: int) -> bool:
        """As in "a train station" and "an orange shirt"."""
        last, following = self._word(end - 1), self._word(end)
        if is_plural(last) or singular(following) in _PARTS:
            return False
        if following == "of" and last in _MEASURES:
            return True
        determiner = self._word(first - 1)
        singular_article = determiner in _SINGULAR_ARTICLES or NUMBERS.get(determiner) == 1
        if end - start == 1 and last in _COLOURS:
            return self._is_colour(first, start, singular_article)
        if not self._is_noun(end) or self._is_participle(end):
            return False
        # "My dog Rex".
        if self._tokens[end][0].istitle() and self._tokens[end - 1][0].islower():
            return False
        parts = lemmas(following)
        if "ADJ" in parts and self._word(end + 1) in _BREAKS:
            return False
        if "VERB" not in parts or not self._has_s_ending(end):
            # A bare verb after a singular has a joint subject: "a man and a dog play".
            joint = "and" in (determiner, self._word(first - 2)) and self._is_subject(first)
            many = last in _OWN_PLURALS and self._number(first, start, end) > 1
            return not ("VERB" in parts and (joint or many))
        # "The dog runs" and "man rides horse", but "train tracks" and "on the train tracks".
        has_object = self._word(end + 1) in _ARTICLES or (
            self._is_noun(end + 1) and not self._is_participle(end + 1)
        )
        return not (
            singular_article
            or ((determiner in _ARTICLES or has_object) and self._is_subject(first))
        )

    def _is_colour(self, first: int, position: int, singular_article: bool) -> bool:
        """Whether "orange" is the colour. The fruit has an article, and ends its phrase."""
        determiner, end = self._word(first - 1), position + 1
        after_noun = determiner in ("and", ",") and self._is_noun(first - 2)
        if not (determiner in _ARTICLES or singular_article or after_noun):
            return True
        if self._word(position - 2) in _COLOURS or self._word(end) in ("and", ","):
            return bool({self._word(position - 2), self._word(end + 1)} & _COLOURS)
        if self._is_participle(end):
            # "An orange painted wall" and "an orange building", but "an orange lying on a plate".
            return self._is_noun(end + 1) or self._word(end + 1) in (".", "with")
        return self._is_content(end) and not (
            self._has_s_ending(end) and (singular_article or not self._is_noun(end))
        )

    def _is_subject(self, first: int) -> bool:
        """Whether nothing but noun phrases comes before this one in its clause."""
        return self._in_subject[first]

    @cached_property
    def _in_subject(self) -> list[bool]:
        flags = [True]
        for word in self._words:
            new_clause = word in ("while", "as", "but") or not word.isalnum()
            flags.append(new_clause or (flags[-1] and (word == "and" or word not in _BREAKS)))
        return flags

    def _is_verb(self, first: int, start: int, end: int) -> bool:
        """As in "she ties her shoes" and "learning to train a dog"."""
        if end - start > 1 or "VERB" not in lemmas(self._word(start)):
            return False
        has_object = self._word(end) in _ARTICLES - {"that", "this", "each", "every"}
        after_subject = self._word(start - 1) in ("he", "she", "they", "we", "i")
        return after_subject or (has_object and (first < start or self._word(start - 1) == "to"))

    def _number(self, first: int, start: int, end: int) -> int:
        """The count that is stated for the name from `start` to `end`, or 0."""
        if not first:
            return 0
        token, last = self._tokens[first - 1], self._word(end - 1)
        return stated_count(
            self._text[max(token.start() - LEAD_IN_CHARACTERS, 0) : token.start()],
            self._word(first - 1),
            self._text[token.end() : self._tokens[start].start()],
            plural=is_plural(last) or last in _OWN_PLURALS,
        )

    def _is_number(self, position: int) -> bool:
        word = self._word(position)
        return word[0].isdecimal() or word in NUMBERS

    def _is_measure(self, position: int, narrower: bool) -> bool:
        """As in "3 meters high" and "5 o'clock". A class's own name is never a unit."""
        if (self._word(position - 2), self._word(position - 1)) == ("o", "'"):
            return True
        return narrower and is_unit(self._word(position)) and self._is_number(position - 1)

    def _follows_one_of(self, first: int) -> bool:
        """As in "one of my three dogs", where the others need not be in the picture."""
        position = first - 1 - self._is_number(first - 1)
        position -= self._word(position) in _ARTICLES
        return self._word(position) == "of" and self._word(position - 1) in ("one", "1")

    @cached_property
    def _negations(self) -> list[int | None]:
        """By position, what `_negation` gives for a phrase that begins there."""
        cues: list[int | None] = []
        for position in range(len(self._words)):
            cues.append(self._negation(position, cues))
        return cues

    def _negation(self, first: int, earlier: list[int | None]) -> int | None:
        """Where the words that deny the phrase at `first` begin. -1 if they only may deny it."""
        position = first - 1
        # "Not a single dog".
        while self._word(position) in ("a", "an", "any", "single") and first - position < 4:
            position -= 1
        word, before = self._word(position), self._word(position - 1)
        if word in _NEGATIONS or word in ("not", "zero", "0"):
            return position
        if word == "n't" or (word == "of" and before in _NEGATIONS_WITH_OF):
            return max(position - 1, 0)
        if word == "of" and before == "sign" and self._word(position - 2) == "no":
            return position - 2
        if before in ("not", "n't", "never") and self._is_content(position):
            # "Can't see any dogs" denies them. "Not wearing a tie" says little.
            return position - 1 if self._word(first - 1) == "any" else -1
        if word == "or" or (word in (",", "and") and position == first - 1):
            end = position - (before == ",")
            if self._is_content(end - 1):
                cue = earlier[self._phrase_starts[end - 1]]
                # In "no cars, people on foot" and "no hat and dogs" the denial may have ended.
                listed = word == "or" or (word == "," and self._list_ends_in_or[first])
                return cue if listed or cue is None else -1
        return None

    @cached_property
    def _list_ends_in_or(self) -> list[bool]:
        flags = [False]
        for position, word in reversed(list(enumerate(self._words))):
            in_list = self._is_content(position) or word == ","
            flags.append(flags[-1] if in_list else word in ("or", "nor"))
        return flags[::-1]

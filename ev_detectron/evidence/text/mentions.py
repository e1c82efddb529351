"""Which classes a caption or a keyword speaks of, and what it says of them.

The tagger finds the words that name what is shown, and the lexicon gives them their class.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from .lexicon import Lexicon, Reading
from .quantities import stated_count
from .tagger import Role, Tagging, tag
from .taxonomy import KINDS, USUAL, taxonomy
from .tokens import repair, tokenize
from .words import is_plural, lemmas

_LIKELY = 0.5
# A claim needs the first probability, and counts in full from the second.
_CLAIMED, _CERTAIN = 0.7, 0.8
# The certainty of any other, and of an emoji, which is often a mood or a joke.
_DOUBTFUL = 0.5
_LONGEST_NAME, _LONGEST_DESCRIPTION = 7, 6
# Standing alone, as keywords do, these class names often mean something else.
AMBIGUOUS = {"apple", "orange", "mouse", "remote", "tie", "kite", "keyboard"}
_THING = [Role.SHOWN, Role.DENIED]
_EMOTICON = re.compile("[\U0001f600-\U0001f64f]")
_NEGATIONS = {"no", "non", "not", "without"}
# The tagger takes these for things where they stand for one.
_PRONOUNS = {"no", "one", "another", "other", "others"}
# Any other adjective narrows the name that follows it.
_NOT_DESCRIBING = {"no", "one", "single", "visible", "more", "other"}


class Mention(NamedTuple):
    """One place where a text names a class.

    Attributes:
        words: as the text has them, with their number or negation.
        present: false where the text denies the class.
        narrower: whether they name only a kind of the class, as "man" does of "person".
        number: the stated number, or 0.
        plural: whether they speak of several objects.
        certainty: under 1 where the words may mean something else.
        clause: the same for mentions that no punctuation parts.
    """

    words: str
    class_index: int
    present: bool = True
    narrower: bool = False
    number: int = 0
    plural: bool = False
    certainty: float = 1.0
    clause: int = 0


class Text:
    """A caption or a keyword, with the tagger's view of its words."""

    def __init__(self, text: str) -> None:
        self._text = repair(text)
        self._tokens = tokenize(self._text)
        self._words = [token.text.casefold() for token in self._tokens]

    def __repr__(self) -> str:
        return repr(self._text if len(self._text) < 80 else f"{self._text[:77]}...")

    @classmethod
    def many(cls, texts: Iterable[str]) -> list["Text"]:
        """Tagged together, which is faster."""
        made = [cls(text) for text in texts]
        worded = [text for text in made if text._has_words]
        for text, tagging in zip(worded, tag(text._spelling for text in worded), strict=True):
            text._tagging = tagging
        return made

    @property
    def _spelling(self) -> tuple[str, ...]:
        return tuple(token.text for token in self._tokens)

    @property
    def _has_words(self) -> bool:
        return any(word.isalpha() for word in self._words)

    @cached_property
    def _tagging(self) -> Tagging:
        return tag([self._spelling])[0]

    @property
    def is_foreign(self) -> bool:
        """Whether it is in another language than English."""
        words = [position for position, word in enumerate(self._words) if word.isalpha()]
        return bool(words) and self._tagging.roles[words, Role.FOREIGN].mean() > _LIKELY

    def mentions(self, lexicon: Lexicon) -> list[Mention]:
        """Each place where it names or denies one class, from left to right. Emoji come last."""
        if self.is_foreign:
            return []
        if lexicon.has_unlisted_classes:
            self._retag_names(lexicon)
        return [*list(self._in_words(lexicon))[::-1], *self._in_emoji(lexicon)]

    def as_listed_kind(self, lexicon: Lexicon) -> list[Mention]:
        """A keyword such as "batter", which may be a kind of a class, as a doubtful mention."""
        indices, narrower = lexicon.listed_kind(self._text) or ([], False)
        if len(indices) != 1 or not narrower:
            return []
        return [Mention(self._text, indices[0], narrower=True, certainty=_DOUBTFUL)]

    def _retag_names(self, lexicon: Lexicon) -> None:
        """Judge a user's own class names by grammar alone, with a plain noun in their place.

        The tagger does not take "a blue star" or "a scratch" for a thing, but a class says it is.
        """
        missed = [
            end - 1
            for end, word in enumerate(self._words, start=1)
            if word.isalnum() and self._tagging.roles[end - 1, _THING].sum() < _CERTAIN
            if lexicon.names_unlisted_class(self._phrase(self._name_start(end, lexicon), end))
        ]
        if missed:
            words, roles = list(self._spelling), self._tagging.roles.copy()
            for position in missed:
                words[position] = "lamps" if is_plural(words[position]) else "lamp"
            roles[missed] = tag([tuple(words)])[0].roles[missed]
            self._tagging = self._tagging._replace(roles=roles)

    def _in_words(self, lexicon: Lexicon) -> Iterator[Mention]:
        """From right to left, because a name ends in the word that says what the thing is."""
        end = len(self._words) if self._has_words else 0
        while end:
            if not self._names_a_thing(end - 1):
                end -= 1
                continue
            start = self._name_start(end, lexicon)
            if reading := self._reading(start, end, lexicon):
                # "Toyota Corolla" and "baby boy" are one each.
                while start and self._names_a_thing(start - 1):
                    earlier = self._name_start(start, lexicon)
                    other = self._reading(earlier, start, lexicon)
                    if not other or other.meaning.indices != reading.meaning.indices:
                        break
                    kind = reading.meaning._replace(narrower=True)
                    is_listed = reading.is_listed or other.is_listed
                    start, reading = earlier, reading._replace(meaning=kind, is_listed=is_listed)
                yield from self._mention(start, end, reading)
            end = start

    def _names_a_thing(self, position: int) -> bool:
        probability = self._tagging.roles[position, _THING].sum()
        return self._words[position].isalnum() and probability > _LIKELY

    def _phrase(self, start: int, end: int) -> str:
        return " ".join(word for word in self._words[start:end] if word != "-")

    def _name_start(self, end: int, lexicon: Lexicon) -> int:
        """Where the longest name that ends at `end` begins."""
        starts = range(max(end - _LONGEST_NAME, 0), end - 1)
        return next((start for start in starts if self._entry(start, end, lexicon)), end - 1)

    def _entry(self, start: int, end: int, lexicon: Lexicon) -> str | None:
        """The words as the lexicon spells them, if it has them."""
        if not self._words[start].isalnum():
            return None
        spellings = [self._phrase(start, end), self._quote(start, end).casefold()]
        # A "blue star" is a plant too, but not to a model with the class "star".
        if _describes(self._words[start]) and lexicon.named(self._phrase(start + 1, end)):
            is_fixed = (
                lexicon.named(spellings[0]) or USUAL in taxonomy().senses(spellings[0]).values()
            )
            return spellings[0] if is_fixed else None
        # "River bed" is a riverbed, but "a corn" is no acorn.
        if end - start == 2 and len(self._words[start]) > 2 and self._words[start] != "and":
            closed_up, kinds = "".join(self._words[start:end]), self._kinds(end - 1)
            # Nor are "green bottles" flies.
            if any(kinds[taxonomy().kind(s)] > _LIKELY for s in taxonomy().senses(closed_up)):
                spellings.append(closed_up)
        known = (words for words in spellings if taxonomy().senses(words))
        return next(known, spellings[0] if lexicon.named(spellings[0]) else None)

    def _kinds(self, position: int) -> dict[str, float]:
        return dict(zip(KINDS, self._tagging.kinds[position].tolist(), strict=True))

    def _reading(self, start: int, end: int, lexicon: Lexicon) -> Reading | None:
        phrase = self._entry(start, end, lexicon) or self._words[start]
        reading = None if phrase in _PRONOUNS else lexicon.in_context(phrase, self._kinds(end - 1))
        return reading if reading and reading.weight > _LIKELY else None

    def _mention(self, start: int, end: int, reading: Reading) -> Iterator[Mention]:
        (index, *others), narrower = reading.meaning
        shown, denied = self._tagging.roles[end - 1, _THING].tolist()
        # Some data sets have a class such as "no helmet".
        if end - start > 1 and self._words[start] in _NEGATIONS and self._words[end - 1] != "one":
            shown, denied = shown + denied, 0.0
        probability = max(shown, denied) * reading.weight
        if others or probability <= _CLAIMED:
            return
        is_ambiguous = self._phrase(start, end) in AMBIGUOUS and self._stands_alone(start, end)
        is_plain = probability > _CERTAIN and reading.is_listed and not is_ambiguous
        certainty = 1.0 if is_plain else _DOUBTFUL
        before = self._words[max(start - _LONGEST_DESCRIPTION, 0) : start]
        cue = next((word for word in reversed(before) if not _describes(word)), "")
        is_described = bool(before) and _describes(before[-1])
        if denied > shown or (is_described and cue == "no"):
            # "No men" and "no red cars" leave room for other people and cars.
            if not narrower and not is_described:
                first = start - (bool(before) and before[-1] in _NEGATIONS)
                yield Mention(self._quote(first, end), index, False, certainty=certainty)
            return
        first, number = self._count(start, end)
        plural = is_plural(self._words[end - 1]) and not self._is_keyword(start, end)
        # The others of "one of my three dogs" need not be in the picture.
        if ("one", "of") in pairwise(before):
            first, number, plural = start, 0, False
        quoted, clause = self._quote(first, end), self._clauses[start]
        yield Mention(quoted, index, True, narrower, number, plural, certainty, clause)

    def _count(self, start: int, end: int) -> tuple[int, int]:
        """Where the count of the name at `start` begins, and its value. Else `start` and 0."""
        counts = self._tagging.roles[:, Role.COUNT]
        for last in range(start - 1, max(start - 2 - _LONGEST_DESCRIPTION, -1), -1):
            if counts[last] > _CERTAIN and self._words[last].isalnum():
                first = last
                while first > max(last - 3, 0) and counts[first - 1] > _LIKELY:
                    first -= 1
                number = stated_count(self._phrase(first, last + 1), self._words[last + 1 : end])
                return (first, number) if number else (start, 0)
            if self._names_a_thing(last) or self._words[last] in ".;:|#":
                break
        return start, 0

    def _is_keyword(self, start: int, end: int) -> bool:
        """As in "#dogs" and "pets, dogs, fun", which people write of one dog."""
        in_list = self._stands_alone(start, end) and self._clauses[-1] > 3
        return self._tokens[start].in_hashtag or in_list

    def _stands_alone(self, start: int, end: int) -> bool:
        clauses = self._clauses
        return clauses[start] not in (*clauses[max(start - 1, 0) : start], *clauses[end : end + 1])

    @cached_property
    def _clauses(self) -> list[int]:
        """By position, a number that changes at a sign and after it."""
        signs = [not word[0].isalnum() and word not in "'-&" for word in self._words]
        return list(accumulate(a or b for a, b in zip(signs, [False, *signs], strict=False)))

    def _quote(self, start: int, end: int) -> str:
        return self._text[self._tokens[start].start : self._tokens[end - 1].end]

    def _in_emoji(self, lexicon: Lexicon) -> Iterator[Mention]:
        """Each emoji is read by its name."""
        if self._text.isascii():
            return
        # Importing it reads its table.
        import emoji

        found = emoji.emoji_list(self._text)
        # Unicode's block of emoticons has the grinning and weeping cats.
        symbols = list(dict.fromkeys(e["emoji"] for e in found if not _EMOTICON.match(e["emoji"])))
        names = (emoji.demojize(symbol).strip(":").replace("_", " ") for symbol in symbols)
        for symbol, name in zip(symbols, Text.many(names), strict=True):
            # People stand for gestures and greetings, and a flag for its country.
            if not name._speaks_of_people and not name._text.istitle():
                plain = (m for m in name._in_words(lexicon) if m.present and m.certainty == 1)
                for mention in plain:
                    yield Mention(symbol, mention.class_index, certainty=_DOUBTFUL)

    @property
    def _speaks_of_people(self) -> bool:
        things = filter(self._names_a_thing, range(len(self._words)))
        return any(self._kinds(position)["person"] > _LIKELY for position in things)


def _describes(word: str) -> bool:
    return word not in _NOT_DESCRIBING and "ADJ" in lemmas(word)

"""The value of a count, as a caption words it."""

import re
from collections.abc import Sequence

from .words import is_plural, lemmas

_SMALL = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
_NUMBERS = {word: number for number, word in enumerate(_SMALL.split(), start=1)}
_NUMBERS |= {"single": 1, "lone": 1, "both": 2, "dozen": 12, "half a dozen": 6, "half dozen": 6}
# After a number, these make it a measure, whatever the tagger says: "5 dollar sandwiches".
_UNITS = re.compile(
    r"(year|month|week|day|hour|minute|am|pm|inch|foot|ft|mile|mm|cm|met(er|re)|pound|lb|oz|kg|ton"
    r"|lit(er|re)|dollar|cent|euro|star|layer|tier|door|wheel|seat|seater|person|piece|pack)s?|-"
)
_OWN_PLURALS = {"sheep", "deer", "fish", "aircraft", "bison", "moose"}
# A false count is costly, so one above this needs wording that leaves little doubt.
_FEW = 6


def stated_count(words: str, counted: Sequence[str]) -> int:
    """How many objects `words` count, or 0 if that is unclear. All is in lower case.

    Args:
        counted: the words from there to the end of the objects' name.
    """
    in_digits = re.fullmatch(r"[1-9]\d?", words)
    number = int(words) if in_digits else _NUMBERS.get(words.removeprefix("a "), 0)
    *description, name = counted
    if description and _UNITS.fullmatch(description[0]):
        return 0
    # "15 passenger vans".
    if description and number > _FEW and not lemmas(description[0]).keys() & {"ADJ", "VERB"}:
        return 0
    if number == 1 or is_plural(name) or name in _OWN_PLURALS:
        return number
    # People do write "two zebra", but "the 9 bus" and "three layer cake" are one each.
    return 0 if in_digits or description or number > _FEW else number

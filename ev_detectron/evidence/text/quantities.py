"""Which numbers in a caption count objects. Ages, times, prices and route numbers do not."""

import re

from .words import lemmas

_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
NUMBERS = {word: number for number, word in enumerate(_NUMBER_WORDS.split())}
NUMBERS |= {"dozen": 12, "single": 1, "lone": 1, "both": 2}

# After a number, these make it a measure: "12 week old puppies", "3 layer cakes".
_UNITS = re.compile(
    r"(year|yr|yo|month|mo|week|wk|day|hour|hr|minute|min|second|sec|am|pm|oclock"
    r"|inch|inche|foot|ft|yard|mile|mm|cm|m|km|(centi|milli|kilo)?met(er|re)|mph|degree"
    r"|pound|lb|ounce|oz|ton|tonne|kg|kilo|g|gram|l|lit(er|re)|ml|gallon|quart|gb|tb|k|hp|cc|volt"
    r"|dollar|cent|euro|buck|quid|penny|pence|yen|rupee|usd|eur|gbp|percent|star|point|time"
    r"|layer|tier|story|storey|level|deck|decker|door|wheel|wheeled|wheeler|axle|seat|seater|speed"
    r"|cylinder|engine|engined|stroke|burner|slot|piece|pack|cheese|topping|ingredient|legged|leg"
    r"|tone|toned|sided|way|lane|series|x|hundred|thousand|million|person|course|o)s?"
)
# Before a number, these make it a name, a part of another number, a rough guess or an upper bound.
_LEAD_INS = re.compile(
    r"(\b(number|(no|nr|num|approx)\.?|route|line|platform|track|gate|flight|size|model|type|class|series|mark"
    r"|year|formula|for|serves|seats|sleeps|rs\.?|(first|last|some) of( the| my| our)?"
    r"|version|grade|level|stage|round|day|week|age|aged|turning|top|part|page|room|floor|lot|exit"
    r"|about|around|approximately|roughly|nearly|almost|maybe|up to|at most|(less|fewer|no "
    r"more) than|thirty|forty|fifty|sixty|seventy|eighty|ninety|hundred( and)?|a|an|another"
    rf"|(\d+|{'|'.join(NUMBERS)})( (or|to|of( the| my| our)?|out of|in|by|for|x))?)[\s-]*"
    r"|[$€£¥₹#№~<]\s*|\w[:/-]|'|\d and |\d\s*[/\N{EN DASH}\N{MULTIPLICATION SIGN}-]\s*)$",
    re.IGNORECASE,
)
_BEFORE_COUNTS = re.compile(
    r"the|these|those|my|our|your|his|her|its|their|all|only|just|exactly|least|than|of|with|and"
    r"|plus|but|by|on|in|at|to|from|near|beside|behind|between|over|are|have|\w+ing"
)
# A number above this is a count only where the wording leaves little doubt.
_FEW = 6
# No lead-in is longer.
LEAD_IN_CHARACTERS = 40


def is_unit(word: str) -> bool:
    """Whether a lower-case word is a unit of measure."""
    return bool(_UNITS.fullmatch(word))


def stated_count(before: str, word: str, after: str, *, plural: bool) -> int:
    """How many objects `word` counts, or 0 if it is no count.

    Args:
        before: the text that leads up to it.
        after: the text from there to the objects' name.
        plural: whether that name can stand for several objects.
    """
    if word == "dozen" and (article := re.search(r"\b(half[ -])?an? $", before, re.IGNORECASE)):
        return 6 if article[1] else 12
    number = int(word) if re.fullmatch(r"[1-9]\d?", word) else NUMBERS.get(word, 0)
    if word in ("single", "lone", "both") or not number:
        return number
    described_by = after.casefold().split()
    if after.lstrip().startswith("-") or (described_by and is_unit(described_by[0].split("-")[0])):
        return 0
    # People do write "two zebra", but "the 9 bus" and "three layer cake" are one each.
    if number > 1 and not plural and (word.isdecimal() or described_by or number > _FEW):
        return 0
    # "15 passenger vans", "the 42 buses".
    noun_follows = described_by and lemmas(described_by[0]).keys() & {"NOUN", "ADJ"} == {"NOUN"}
    names_route = word.isdecimal() and re.search(r"\bthe $", before, re.IGNORECASE)
    if number > _FEW and (noun_follows or names_route):
        return 0
    return 0 if _LEAD_INS.search(before) or (word.isdecimal() and _ends_in_name(before)) else number


def _ends_in_name(text: str) -> bool:
    """Whether a number after `text` would be part of a name, as in "Windows 10"."""
    if not (last := re.search(r"([^\W\d_]+) $", text)):
        return False
    word = last[1].casefold()
    if _BEFORE_COUNTS.fullmatch(word):
        return False
    return not last[1].islower() or "VERB" not in lemmas(word)

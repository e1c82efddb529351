"""What an image's tags, counts and captions say of each class, taken together."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .class_names import ClassNames
from .evidence import Evidence
from .text.mentions import Mention, find_mentions
from .text.words import is_plural, singular


class Claim(NamedTuple):
    """
    Attributes:
        tagged, mentioned: whether tags or counts say so, and whether a caption does.
        least: the fewest objects that there are.
        counted: whether `least` comes from the counts, and not from a caption.
        exact: whether there are no more than that.
    """

    present: bool
    tagged: bool = False
    mentioned: bool = False
    least: int = 1
    counted: bool = False
    exact: bool = False


def read_claims(evidence: Evidence, classes: ClassNames) -> dict[int, Claim]:
    """By class index. Tags overrule captions, and a mention overrules another's denial."""
    claims: dict[int, Claim] = {}
    for caption in evidence.captions:
        mentions = find_mentions(caption, classes)
        for index in {mention.class_index for mention in mentions}:
            least = _least((m for m in mentions if m.class_index == index), classes.names[index])
            if index in claims and claims[index].present:
                least = max(least, claims[index].least)
            claims[index] = Claim(least > 0, mentioned=True, least=max(least, 1))

    present, absent = classes.resolve(evidence)
    for index in absent:
        claims[index] = Claim(False, tagged=True)
    for index in present:
        agreeing = claims[index] if index in claims and claims[index].present else Claim(True)
        claims[index] = agreeing._replace(tagged=True)
    for index, count in classes.counts(evidence).items():
        claims[index] = claims[index]._replace(least=count.number, counted=True, exact=count.exact)
    return dict(sorted(claims.items()))


def _least(mentions: Iterable[Mention], class_name: str) -> int:
    """How many objects of one class a caption speaks of. Different kinds add up."""
    by_kind: dict[str, int] = {}
    for mention in (mention for mention in mentions if mention.present):
        kind = singular(mention.words.split()[-1]) if mention.narrower else ""
        by_kind[kind] = max(by_kind.get(kind, 0), mention.number or 1 + mention.plural)
    least = max(by_kind.pop("", 0), sum(by_kind.values()))
    # "Skis" are one object.
    return min(least, 1) if is_plural(class_name) else least


def list_readings(evidence: Evidence, classes: ClassNames) -> list[dict[str, Any]]:
    """Which words were read as which class, for the user to see."""

    def reading(source: str, words: str, index: int, present: bool, count: int) -> dict[str, Any]:
        found = {"source": source, "words": words, "class": classes.names[index]}
        return {**found, "present": present, "count": count or None}

    index_of, counts = classes.index, evidence.counts
    mentions = (m for caption in evidence.captions for m in find_mentions(caption, classes))
    return [
        *(reading("captions", m.words, m.class_index, m.present, m.number) for m in mentions),
        *(reading("tags", name, index_of(name), True, 0) for name in evidence.tags),
        *(reading("absent_tags", name, index_of(name), False, 0) for name in evidence.absent_tags),
        *(reading("counts", name, index_of(name), n > 0, n) for name, n in counts.items()),
    ]

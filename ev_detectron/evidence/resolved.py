"""One image's evidence in terms of a model's classes and heads: what conditioning methods read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from ..errors import InputError
from .class_names import ClassNames, Tags
from .evidence import OBJECT_FIELDS, Evidence
from .objects import Entry, ObjectClaim, check_agreement
from .text.mentions import Mention
from .text.words import is_plural, singular

FindTargets = Callable[[Evidence, ClassNames], dict[str, Any]]


class Claim(NamedTuple):
    """What an image's tags, counts and captions together say of one class.

    Attributes:
        tagged, mentioned: whether tags or counts say so, and whether a caption does.
        least: the fewest objects that there are.
        counted: whether `least` comes from the counts, and not from a caption.
        exact: whether there are no more than that.
        certainty: under 1 where the words may mean something else, as "apple" may.
    """

    present: bool
    tagged: bool = False
    mentioned: bool = False
    least: int = 1
    counted: bool = False
    exact: bool = False
    certainty: float = 1.0


@dataclass(frozen=True, kw_only=True)
class ResolvedEvidence(Evidence):
    """An `Evidence` that is bound to one model. Each property is worked out once, on first use.

    Attributes:
        classes: the model's.
        find_targets: gives the targets of the model's evidence heads, if it has any.
        new_classes: further names that objects may have. Their indices follow the model's.
    """

    classes: ClassNames = field(repr=False)
    find_targets: FindTargets | None = field(default=None, repr=False)
    new_classes: Sequence[str] = ()

    @classmethod
    def of(
        cls, evidence: Evidence, classes: ClassNames, find_targets: FindTargets | None = None
    ) -> "ResolvedEvidence":
        """`evidence` itself, if it is already bound to these."""
        if (
            isinstance(evidence, cls)
            and evidence.classes is classes
            and find_targets in (None, evidence.find_targets)
        ):
            return evidence
        return cls(**evidence.to_dict(), classes=classes, find_targets=find_targets)

    def validate(self) -> "ResolvedEvidence":
        """Itself. Raises `InputError` for an unknown word, a contradiction or a bad head target."""
        _ = self.object_claims, self.claims, self.head_targets
        return self

    @cached_property
    def known_tags(self) -> Tags:
        """The class indices that tags and counts give as present and as absent."""
        return self.classes.resolve(self)

    @cached_property
    def head_targets(self) -> dict[str, Any]:
        """By head name, the target of each head that the evidence has one for."""
        return self.find_targets(self, self.classes) if self.find_targets else {}

    @cached_property
    def claims(self) -> dict[int, Claim]:
        """By class index. Tags overrule captions, and a mention overrules another's denial."""
        claims: dict[int, Claim] = {}
        for index, in_captions in _by_class(self._mentions).items():
            least = max(_fewest_objects(found, self.classes.names[index]) for found in in_captions)
            agreeing = (m for found in in_captions for m in found if m.present == (least > 0))
            certainty = max(mention.certainty for mention in agreeing)
            claims[index] = Claim(
                least > 0, mentioned=True, least=max(least, 1), certainty=certainty
            )

        for index in self.known_tags.absent:
            claims[index] = Claim(False, tagged=True)
        keywords = _by_class(map(self.classes.keyword, self.tags))
        for index in self.known_tags.present:
            stated = [m for found in keywords.get(index, []) for m in found if m.present]
            agreeing_claim = claims.get(index, Claim(False))
            if not agreeing_claim.present:
                agreeing_claim = Claim(True, certainty=0.0)
            claims[index] = agreeing_claim._replace(
                tagged=True,
                # A keyword in the plural, such as "dogs", is also given to one dog.
                least=max([agreeing_claim.least, *(mention.number for mention in stated)]),
                certainty=max([agreeing_claim.certainty, *(m.certainty for m in stated)]),
            )
        for index, (number, exact) in self.classes.counts(self).items():
            claims[index] = claims[index]._replace(
                least=number, counted=True, exact=exact, certainty=1.0
            )
        return dict(sorted(claims.items()))

    @cached_property
    def object_claims(self) -> list[ObjectClaim]:
        """The `objects` and then the `absent_objects`, with their classes' indices."""
        claims = [
            ObjectClaim.of(name, row, entry, self._class_of(entry, f"{name}[{row}]"))
            for name in OBJECT_FIELDS
            for row, entry in enumerate(getattr(self, name))
        ]
        check_agreement(claims)
        shown = Counter(claim.class_index for claim in claims if claim.present)
        for index, claim in self.claims.items():
            if claim.exact and shown[index] > claim.least:
                raise InputError(
                    f"'{self.classes.names[index]}' is counted as {claim.least}, but 'objects' has "
                    f"{shown[index]}."
                )
        return claims

    def _class_of(self, entry: Entry, place: str) -> int | None:
        if (name := entry.get("class")) in self.new_classes:
            return len(self.classes) + self.new_classes.index(name)
        try:
            return self.classes.index(name) if name else None
        except InputError as error:
            raise InputError(f"{place}: {str(error).replace(' tag ', ' class ', 1)}") from None

    @cached_property
    def with_mentions_as_tags(self) -> "ResolvedEvidence":
        """A copy that also has a tag for each class which only a caption names or denies."""
        names, claims = self.classes.names, self.claims.items()
        untagged = {names[index]: claim.present for index, claim in claims if not claim.tagged}
        return replace(
            self,
            tags=[*self.tags, *(name for name in untagged if untagged[name])],
            absent_tags=[*self.absent_tags, *(name for name in untagged if not untagged[name])],
        )

    @property
    def readings(self) -> list[dict[str, Any]]:
        """Which words were read as which class, for the user to see. It is theirs to keep."""
        index_of, names = self.classes.index, [*self.classes.names, *self.new_classes]
        mentions = (mention for in_caption in self._mentions for mention in in_caption)
        keywords = ((tag, m) for tag in self.tags for m in self.classes.checked_keyword(tag))
        rows = [
            *(("captions", m.words, m.class_index, m.present, m.number) for m in mentions),
            *(("tags", tag, m.class_index, m.present, m.number) for tag, m in keywords),
            *(("absent_tags", name, index_of(name), False, 0) for name in self.absent_tags),
            *(("counts", name, index_of(name), n > 0, n) for name, n in self.counts.items()),
        ]
        entries = [(name, entry) for name in OBJECT_FIELDS for entry in getattr(self, name)]
        rows += [
            (name, entry["class"], claim.class_index, claim.present, 0)
            for (name, entry), claim in zip(entries, self.object_claims, strict=True)
            if claim.class_index is not None
        ]
        keys = ("source", "words", "class", "present", "count")
        return [
            dict(zip(keys, (source, words, names[index], present, count or None), strict=True))
            for source, words, index, present, count in rows
        ]

    @cached_property
    def _mentions(self) -> list[list[Mention]]:
        return self.classes.mentions(self.captions)


def read_claims(evidence: Evidence, classes: ClassNames) -> dict[int, Claim]:
    """See `ResolvedEvidence.claims`."""
    return ResolvedEvidence.of(evidence, classes).claims


def _by_class(texts: Iterable[list[Mention]]) -> dict[int, list[list[Mention]]]:
    """For each class, its mentions in each text that has any."""
    grouped = defaultdict(list)
    for mentions in texts:
        for index in {mention.class_index for mention in mentions}:
            grouped[index].append([m for m in mentions if m.class_index == index])
    return grouped


def _fewest_objects(mentions: Iterable[Mention], class_name: str) -> int:
    """How many objects of one class a caption speaks of.

    Different kinds add up within a clause. In "woman, nurse, mother" they are one person.
    """
    clauses: dict[int, Counter[str]] = defaultdict(Counter)
    for mention in (mention for mention in mentions if mention.present):
        adds_up = mention.narrower and mention.certainty == 1
        kind = singular(mention.words.split()[-1]) if adds_up else ""
        clauses[mention.clause] |= Counter({kind: mention.number or 1 + mention.plural})
    least = max((max(kinds.pop("", 0), kinds.total()) for kinds in clauses.values()), default=0)
    # "Skis" are one object.
    return min(least, 1) if is_plural(class_name) else least

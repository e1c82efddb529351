"""From the names that people write to a model's class indices."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import InputError, suggestion
from .evidence import Evidence


class Tags(NamedTuple):
    """Class indices known to be in an image, and known not to be. The rest are unknown."""

    present: frozenset[int]
    absent: frozenset[int]


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold()).rstrip(".")


class ClassNames:
    """A model's classes in order. Look-up ignores case, spaces, hyphens and underscores."""

    def __init__(
        self,
        names: Iterable[str],
        category_ids: Iterable[int] = (),
        background: Iterable[str] = (),
    ) -> None:
        """
        Args:
            category_ids: each class's id in COCO-format files. By default they count from 1.
            background: classes of these names, if there are any, need no tag to be in an image.
        """
        self.names = list(names)
        self.category_ids = list(category_ids) or list(range(1, len(self.names) + 1))
        self._by_folded: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            self._by_folded.setdefault(_fold(name), []).append(index)
        self.background = frozenset(
            index for name in background for index in self._by_folded.get(_fold(name), [])
        )

    def __len__(self) -> int:
        return len(self.names)

    def matches(self, names: Iterable[str]) -> bool:
        """Whether `names` are these classes in this order."""
        return [_fold(name) for name in names] == [_fold(name) for name in self.names]

    def index(self, name: str) -> int:
        found = self._by_folded.get(_fold(name))
        if not found:
            raise InputError(f"Unknown tag '{name}'.{suggestion(name, self.names)}")
        if len(found) > 1:
            found = [index for index in found if self.names[index] == name] or found
        if len(found) > 1:
            raise InputError(f"The tag '{name}' is ambiguous: classes {found} share that name.")
        return found[0]

    def resolve(self, evidence: Evidence) -> Tags:
        """What the tags and counts say of each class. Raises on unknown or contradictory tags."""
        present = {self.index(name) for name in evidence.tags}
        absent = {self.index(name) for name in evidence.absent_tags}
        for name, count in evidence.counts.items():
            (present if count else absent).add(self.index(name))
        if both := present & absent:
            raise InputError(f"'{self.names[min(both)]}' is given as both present and absent.")
        if evidence.tags_exhaustive:
            absent = set(range(len(self))) - present - self.background
        return Tags(frozenset(present), frozenset(absent))

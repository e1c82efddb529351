"""Tables with a column for each class, such as Roboflow's `_classes.csv`."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ..text.words import fold
from .cells import is_blank, yes_or_no
from .tables import Record

# Roboflow marks an image that nobody has labelled in this column, and fills the rest with 0.
_UNLABELLED = ("unlabeled", "unlabelled")
_BOOKKEEPING = ("id", "index", "idx", "no", "nr", "number", "fold", "width", "height")
_OTHER_SPLITS = {"val", "valid", "validation", "test"}


class ClassColumns:
    """The columns of one table that say whether a class is there, or how often.

    Attributes:
        names: those columns. It is empty for any other kind of table.
    """

    def __init__(self, records: Sequence[Record], others: Sequence[str], *, captions: bool) -> None:
        """
        Args:
            others: the columns that hold no field.
            captions: whether the table has captions.
        """
        skipped = set(_BOOKKEEPING)
        # "Train" is a class, and also the commonest flag in a table of captions.
        if _OTHER_SPLITS.intersection(map(fold, others)) or (captions and len(others) < 3):
            skipped |= {"train", *_OTHER_SPLITS}
        tallies = _tallies(records, [name for name in others if fold(name) not in skipped])
        numeric = {
            name: tally for name, tally in tallies.items() if tally[None] < tally.total() / 2
        }
        binary = [n for n, t in numeric.items() if t[-1] + t[0] + t[1] >= t.total() / 2]
        # A single column of ones beside other matter is more likely a flag, such as "checked".
        alone = len(numeric) == len(tallies) and not captions
        self.names = tuple(numeric) if len(binary) >= (1 if alone else 2) else ()
        self._counted = {name for name in self.names if max(n or 0 for n in numeric[name]) > 1}
        self._unlabelled = {name for name in self.names if fold(name) in _UNLABELLED}
        # With both, -1 is absent and 0 "difficult" in VOC, but -1 is uncertain in CheXpert.
        below_one = {n for name in self.names for n in (-1, 0) if numeric[name][n]}
        self._absent = below_one if len(below_one) == 1 else set()

    def read(self, cells: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """One row's evidence fields, and its cells that were not read."""
        tags, absent_tags, counts, dropped = [], [], {}, []
        for name in self.names:
            number = _number(str(cell := cells.get(name)))
            if name in self._unlabelled:
                if number == 1:
                    return {}, []
            elif number in self._absent:
                absent_tags.append(name)
            elif number is None or number < 1:
                dropped += [] if is_blank(cell) else [f"'{cell}' under '{name}'"]
            elif name in self._counted:
                counts[name] = number
            else:
                tags.append(name)
        return {"tags": tags, "absent_tags": absent_tags, "counts": counts}, dropped


def _tallies(records: Iterable[Record], names: Sequence[str]) -> dict[str, Counter[int | None]]:
    """For each of the columns that is filled, how often its cells have each `_number`."""
    texts: dict[str, list[str]] = {name: [] for name in names}
    for record in records if names else ():
        for name, cell in zip(record.columns, record.cells, strict=True):
            if cell is not None and name in texts:
                texts[name].append(str(cell))
    tallies: dict[str, Counter[int | None]] = {}
    for name, column in texts.items():
        for text, times in Counter(column).items():
            if not is_blank(text):
                tallies.setdefault(name, Counter())[_number(text)] += times
    return tallies


@lru_cache(maxsize=1000)
def _number(text: str) -> int | None:
    """1 for yes, 0 for no, or a cell's whole number from -1 to 999."""
    if isinstance(answer := yes_or_no(text), bool):
        return int(answer)
    found = re.fullmatch(r"\s*(-1|\d{1,3})(?:[.,]0+)?\s*", text)
    return int(found[1]) if found else None

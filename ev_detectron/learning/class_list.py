"""Which classes the new model has."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from ..errors import InputError
from ..evidence import ClassNames
from ..evidence.text.words import fold
from .sources import class_named


def choose_classes(
    old: ClassNames, wanted: Sequence[str], added: Sequence[str], *, of_pixels: bool
) -> ClassNames:
    """Those that are `wanted`, or else the old ones, and then any that are `added`.

    A class that the old model has keeps its spelling, its aliases and its id.
    """
    names: dict[str, str] = {}
    background = [old.names[index] for index in sorted(old.background)]
    for name in (*(background if wanted else old.names), *wanted, *added):
        if not (name := " ".join(name.split())):
            raise InputError("`classes` holds an empty name.")
        if name not in old.names and (index := class_named(name, old)) is not None:
            name = old.names[index]
        names.setdefault(name if name in old.names else fold(name), name)
    chosen = list(names.values())
    ids = dict(zip(old.names, old.category_ids, strict=True))
    fresh = count(max(old.category_ids) + 1 if ids.keys() & set(chosen) else 1)
    numbers = [ids[name] if name in ids else next(fresh) for name in chosen]
    spelled = set(map(fold, chosen))
    aliases = {name: words for name, words in old.aliases.items() if fold(str(name)) in spelled}
    return replace(
        old,
        names=chosen,
        category_ids=range(len(chosen)) if of_pixels else numbers,
        aliases=aliases,
    )

"""The `categories` of a COCO file, as classes in the order of their ids."""

import logging
import reprlib
from collections.abc import Collection
from typing import Any

from ....errors import InputError
from .values import Entry, Id, as_id

logger = logging.getLogger(__name__)

_NO_OBJECT_NAMES = ("_background_", "__background__", "__ignore__")


class Categories:
    """A file's classes. No two have the same name.

    Attributes:
        names, ids: each class's name and its category id, which is a whole number.
        names_by_id: the names under the file's own ids.
        placeholders: the indices of the entries that are no class of objects, and have none:
            labelme's background, Roboflow's parent of all classes, and a name's second entry.
            They are listed because Detectron2 counts them, so a trained model may have them.
    """

    def __init__(self, listed: list[Entry], used: Collection[Id | None], path: str) -> None:
        """
        Args:
            used: the category ids that objects have.
        """
        self.names_by_id = names = _names_by_id(listed)
        numbers = sorted(key for key in names if isinstance(key, int))
        keys = numbers if len(numbers) == len(names) else list(names)
        self.ids = numbers if len(numbers) == len(names) else list(range(1, len(keys) + 1))

        parents = {as_id(entry["id"]) for entry in _roboflow_parents(listed)}
        spare = {k for k in keys if k in parents or names[k] in _NO_OBJECT_NAMES} - set(used)
        # Of the entries that share a name, the first with objects stands for them all.
        chosen: dict[str, Id] = {}
        for key in sorted(keys, key=lambda key: (key not in used, key in spare)):
            if (first := chosen.setdefault(names[key], key)) != key:
                spare.add(key)
                if key in used:
                    logger.warning(
                        f"{path}: the categories {first} and {key} are both named '{names[key]}', "
                        "and are read as one class."
                    )
        positions = {key: index for index, key in enumerate(keys)}
        self.names = [
            names[key] if chosen[names[key]] == key else f"unused category {key}" for key in keys
        ]
        self.placeholders = sorted(positions[key] for key in spare)
        self._indices: dict[Id | None, int] = {key: positions[chosen[names[key]]] for key in keys}
        if len(classes := positions.keys() - spare) == 1:
            # VIA leaves the category out where none was chosen.
            self._indices[None] = positions[classes.pop()]

    def index(self, category_id: Any) -> int:
        """The class of an object with this `category_id`."""
        if (index := self._indices.get(as_id(category_id))) is not None:
            return index
        if category_id is None:
            raise InputError("it has no category_id. Give it a class in the labelling tool.")
        raise InputError(f"its category_id {category_id!r} is not among the 'categories'.")


def _names_by_id(listed: list[Entry]) -> dict[Id, str]:
    names: dict[Id, str] = {}
    for entry in listed:
        if (key := as_id(entry.get("id"))) is None:
            raise InputError(
                f"the category {reprlib.repr(entry)} has no id. In VIA, give each option a number "
                "as its id."
            )
        # VIA's name is the option's description, which may be left empty.
        name = ("" if entry.get("name") is None else str(entry["name"]).strip()) or str(key)
        if names.setdefault(key, name) != name:
            raise InputError(f"the categories '{names[key]}' and '{name}' share the id {key}.")
    return names


def _roboflow_parents(listed: list[Entry]) -> list[Entry]:
    groups = {str(entry.get("supercategory")) for entry in listed}
    roots = (entry for entry in listed if entry.get("supercategory") == "none")
    return [entry for entry in roots if str(entry.get("name")) in groups - {"none"}]

"""What one cell of an evidence file says, as people type it and programs print it."""

import ast
import json
import math
import re
import reprlib
import warnings
from contextlib import suppress
from typing import Any

from ...errors import InputError
from ..evidence import Evidence
from ..objects import ENTRY_KEYS

# What programs and people write in a cell that they have nothing for.
_BLANKS = frozenset({"", "-", "n/a", "#n/a", "na", "nan", "null"})
_ANSWERS = {
    **dict.fromkeys(("true", "t", "yes", "y", "x", "✓", "✔", "1", "1.0", "present"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "absent"), False),
}
# NumPy prints a list as ['dog' 'cat'], and hashtags have only spaces between them.
_TAG_SEPARATOR = re.compile(r"""[,;|\r\n]|['"] +['"]| #""")
# A list, tuple or set of strings, or R's c(...). Or a list that is empty or holds dicts.
_PRINTED_LIST = re.compile(r"""(?:[\[{]|c?\()\s*['"]|\[\s*[\]{]""")
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_STRINGS_WITHOUT_COMMAS = re.compile(rf"\[(?:\s*(?:{_STRING}))+\s*\]")
# Where a caption is an object, as in Karpathy's files, the key of its words.
_CAPTION_KEYS = ("raw", "caption", "text")


def is_blank(value: Any) -> bool:
    """Whether a cell is empty, or holds a sign for "unknown"."""
    return value is None or (
        isinstance(value, str | float) and str(value).strip().lower() in _BLANKS
    )


def split_tags(value: Any) -> Any:
    """A list, or a string with commas, semicolons, bars or lines, such as a printed list."""
    items = _items(value)
    if any(isinstance(item, dict | list) for item in items):
        return items
    parts = (part for item in items for part in _TAG_SEPARATOR.split(str(item or "")))
    words = (part.strip().strip("[]{}'\"#").strip() for part in parts)
    return [word for word in words if not is_blank(word)]


def split_captions(value: Any) -> list[Any]:
    """A caption, or a list or printed list of them."""
    return [caption for caption in map(_caption, _items(value)) if not is_blank(caption)]


def _caption(item: Any) -> Any:
    if isinstance(item, dict):
        words = item.get("tokens")
        joined = " ".join(map(str, words)) if isinstance(words, list) else item or None
        return next((item[key] for key in _CAPTION_KEYS if key in item), joined)
    # A spreadsheet turns a caption such as 2019 into a number or a date.
    return item if isinstance(item, list | None) else str(item)


def _items(cell: Any) -> list[Any]:
    """The list that a cell is or spells. Any other cell is a list of one."""
    if not isinstance(cell, str) or not _PRINTED_LIST.match(text := cell.strip()):
        return cell if isinstance(cell, list) else [cell]
    # NumPy leaves out the commas, and Python would then join the strings.
    if _STRINGS_WITHOUT_COMMAS.fullmatch(text):
        text = f"[{','.join(re.findall(_STRING, text))}]"
    elif not text.startswith("["):
        text = f"[{text.removeprefix('c')[1:-1]}]"
    items = _literal(text)
    return items if isinstance(items, list) else [cell]


def _literal(text: str) -> Any:
    """The value that `text` spells in JSON or, as pandas prints it, in Python. Otherwise None."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    unreadable = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
    with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text.strip())
    return None


def split_counts(value: Any) -> Any:
    """From "dog=2; cat=1" to a dict. Other values pass unchanged."""
    if not isinstance(value, str):
        return value
    evidence = Evidence()
    for pair in filter(str.strip, re.split(r"[,;|\r\n]", value.strip(" {}"))):
        if not (found := re.fullmatch(r"(.+)[=:]\s*(\d+)(?:\.0)?\s*", pair)):
            raise InputError(f"Counts are pairs such as dog=2, not '{pair}'.")
        evidence = evidence.merge(Evidence.parse({"counts": {found[1].strip(" '\""): found[2]}}))
    return evidence.counts


def yes_or_no(value: Any) -> Any:
    """True or False. A cell that says neither passes unchanged."""
    return _ANSWERS.get(str(value).strip().lower(), value)


def confidence(value: Any) -> float:
    """From a fraction, a percentage, or a yes or no. NaN for any other cell."""
    text = str(value).replace(",", ".")
    try:
        number = float(yes_or_no(text.replace("%", "")))
    except ValueError:
        return math.nan
    return number / 100 if number > 1 or "%" in text else number


def object_entries(value: Any) -> list[Any] | None:
    """None for what other tools keep under "objects": words, a number, or a table of labels."""
    if isinstance(value, str) and re.match(r"\s*\[\s*[{\]]", value):
        text, value = value, _literal(value)
        if value is None:
            raise InputError(f"These objects are not JSON: {reprlib.repr(text)}.")
    ours = isinstance(value, list) and all(
        isinstance(entry, dict) and entry.keys() & ENTRY_KEYS for entry in value
    )
    return value if ours else None


def mapping(value: Any) -> dict[str, Any] | None:
    """None for a cell of notes."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None

"""A COCO file's JSON, and the ids and numbers in it, which tools often write as text."""

import json
import math
import re
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ....errors import InputError

Entry = dict[str, Any]
Id = int | str
_FLAGS = {"": 0, "0": 0, "0.0": 0, "false": 0, "none": 0, "no": 0}
_FLAGS |= {"1": 1, "1.0": 1, "true": 1, "yes": 1}


@contextmanager
def reading(path: str, kind: str) -> Iterator[None]:
    """Name the file in any error that its content causes."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not a COCO {kind} file: {cause}.") from None


def read_json(path: str) -> Entry:
    """The file's content. Call it within `reading`."""
    try:
        data = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(data, dict) or not data.keys() & {"images", "annotations"}:
        raise ValueError("it lists no 'images'. In the labelling tool, export as COCO")
    return data


def entries(data: Entry, key: str) -> list[Entry]:
    """The file's "images", "annotations" or "categories". Empty if it has none."""
    listed = data.get(key) or []
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise InputError(f"'{key}' must be a list of JSON objects, not {reprlib.repr(listed)}.")
    return listed


def as_id(value: Any) -> Id | None:
    """An id as a whole number if it is one, however it is written, and otherwise as text."""
    if value is None or type(value) is int:
        return value
    text = str(value).strip()
    return int(text.partition(".")[0]) if re.fullmatch(r"-?\d+(\.0*)?", text) else text or None


def as_number(value: Any) -> float | None:
    """A finite number, which may be written as text. None for anything else."""
    try:
        number = float(value)
    except (OverflowError, TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def as_flag(entry: Entry, key: str) -> int:
    """0 or 1. A missing value is 0."""
    if not (value := entry.get(key)):
        return 0
    if (flag := _FLAGS.get(str(value).strip().lower())) is None:
        raise InputError(f"its {key} must be 0 or 1, not {reprlib.repr(value)}.")
    return flag

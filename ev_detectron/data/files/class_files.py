"""The names of a label map's classes, from the files that labelling tools write."""

import re
from collections.abc import Sequence

from ...errors import InputError
from ...evidence.text.words import fold
from .label_files import read_lines

# CVAT's labelmap.txt has "name:r,g,b:parts:actions".
_CVAT_ROW = re.compile(r"(.+?):(\d+,\d+,\d+)?:[^:]*:[^:]*")
_NUMBERED_ROW = re.compile(r"(\d+)\s*[,:;\s]\s*(.+)")
_HEADINGS = ("class", "classes", "classname", "classnames")


def read_class_names(path: str, ignore_label: int) -> list[str]:
    """The names by pixel value, from a plain list or a file of labelme, CVAT or Roboflow."""
    lines = [line for line in read_lines(path) if not re.match(r"#\s|#label:", line)]
    if not lines:
        raise InputError(f"{path} names no class.")
    # Roboflow's _classes.csv starts with "Pixel Value, Class".
    has_heading = fold(lines[0].split(",")[-1]) in _HEADINGS
    is_table = has_heading and "," in lines[0]
    lines = lines[1:] if has_heading else lines
    rows = [row for line in lines if (row := _NUMBERED_ROW.fullmatch(line))]
    by_value = sorted((int(row[1]), row[2]) for row in rows if int(row[1]) != ignore_label)
    # Names such as "1 euro" start with a number too, but do not count from 0.
    if len(rows) == len(lines) and [value for value, _ in by_value] == list(range(len(by_value))):
        return [name for _, name in by_value]
    if is_table:
        raise InputError(f"{path} must have a row for each pixel value from 0, such as '0, sky'.")
    return without_void([row[1] if (row := _CVAT_ROW.fullmatch(line)) else line for line in lines])


def without_void(names: Sequence[str]) -> list[str]:
    """Drop labelme's leading `__ignore__`, whose value is -1. The next name has the value 0."""
    return list(names[1:] if names[:1] == ["__ignore__"] else names)

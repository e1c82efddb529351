"""The classes of label maps, from the files that labelling tools write."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import InputError
from ...evidence.text.words import fold
from .label_files import Colour, read_lines

_RGB = r"(\d+)\s*,\s*(\d+)\s*,\s*(\d+)"
# CVAT's labelmap.txt has "name:r,g,b:parts:actions".
_CVAT_ROW = re.compile(rf"(.+?):(?:{_RGB})?:[^:]*:[^:]*")
_COLOUR_ROW = re.compile(rf"(.+?)\s*,\s*{_RGB}")
_NUMBERED_ROW = re.compile(r"(\d+)\s*[,:;\s]\s*(.+)")
_HEADINGS = ("class", "classes", "classname", "classnames")
# Alone on a line, these could be a class.
_COLUMN_HEADINGS = (*_HEADINGS, "name", "label", "labelname", "category")


class ClassFile(NamedTuple):
    """Class names by pixel value, and the colour of each if the file gives them all."""

    names: list[str]
    colours: Sequence[Colour] = ()


def read_class_file(path: str, ignore_label: int) -> ClassFile:
    """Read a plain list, a table, or a file of labelme, CVAT or Roboflow."""
    lines = [line for line in read_lines(path) if not re.match(r"#\s|#label:", line)]
    if not lines:
        raise InputError(f"{path} names no class.")
    # Roboflow's _classes.csv starts with "Pixel Value, Class".
    heading = [fold(cell.strip(' "')) for cell in re.split("[,;\t]", lines[0])]
    if heading[1:] == ["r", "g", "b"]:
        return _coloured(lines[1:], _COLOUR_ROW)
    is_table = len(heading) > 1 and heading[-1] in _COLUMN_HEADINGS and not heading[0].isdigit()
    if is_table or (len(heading) == 1 and heading[0] in _HEADINGS):
        lines = lines[1:]
    rows = [row for line in lines if (row := _NUMBERED_ROW.fullmatch(line))]
    by_value = sorted((int(row[1]), row[2]) for row in rows if int(row[1]) != ignore_label)
    # Names such as "1 euro" start with a number too, but do not count from 0.
    if len(rows) == len(lines) and [value for value, _ in by_value] == list(range(len(by_value))):
        return ClassFile([name.strip('"') for _, name in by_value])
    if is_table:
        raise InputError(f"{path} must have a row for each pixel value from 0, such as '0, sky'.")
    return _coloured(without_void(lines), _CVAT_ROW)


def _coloured(lines: Sequence[str], pattern: re.Pattern[str]) -> ClassFile:
    rows = [pattern.fullmatch(line) for line in lines]
    names = [row[1] if row else line for row, line in zip(rows, lines, strict=True)]
    colours = [(int(row[2]), int(row[3]), int(row[4])) for row in rows if row and row[2]]
    return ClassFile(names, colours if len(colours) == len(names) else ())


def without_void(names: Sequence[str]) -> list[str]:
    """Drop labelme's leading `__ignore__`, whose value is -1. The next name has the value 0."""
    return list(names[1:] if names[:1] == ["__ignore__"] else names)

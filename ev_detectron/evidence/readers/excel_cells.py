"""A workbook's cell as Excel shows it. openpyxl gives only the stored value and its format."""

import re
from datetime import datetime, time
from typing import Any

# In a number format: quoted text, an escaped character, a sign that needs no quotes, or a digit.
_FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|([-+() ])|([0#])')


def shown(cell: Any) -> Any:
    """The cell's value, or its text where that differs in a way that matters to a file name."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) not in (int, float) or value < 0:
        return value
    # Colours and locales stand in brackets, and later sections are for other values.
    number_format = re.sub(r"\[[^\]]*\]", "", cell.number_format).partition(";")[0]
    if type(value) is int:
        return value if _FORMAT_PART.sub("", number_format) else _padded(value, number_format)
    if found := re.fullmatch(r"(0+)\.(0+)", number_format):
        text = f"{value:0{len(number_format)}.{len(found[2])}f}"
        return text if float(text) == value else value
    return value


def _padded(number: int, number_format: str) -> str:
    """A whole number in a format of digits and text, such as `"IMG_"0000` or `000-00`."""
    parts = _FORMAT_PART.findall(number_format)
    places = [index for index, part in enumerate(parts) if part[-1]]
    if not places:
        return str(number)
    texts = ["".join(part).replace("#", "") if part[-1] else "".join(part) for part in parts]
    digits = list(str(number))
    while places and digits:
        # The first place takes all the digits that are left.
        texts[places.pop()] = digits.pop() if places[1:] else "".join(digits)
    return "".join(texts)

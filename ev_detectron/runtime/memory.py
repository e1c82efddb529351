"""Keeping a long run's resident memory flat."""

import ctypes
import platform
from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")
_ITEMS_BETWEEN_TRIMS = 20


def trimming_heap(items: Iterable[_Item]) -> Iterator[_Item]:
    """Yield `items`, and now and then give the heap's free pages back to the system.

    A small result that is kept can land in the gap of a freed label map, which then fits no further
    map. So glibc can grow by a map for each result.
    """
    for count, item in enumerate(items, 1):
        yield item
        if count % _ITEMS_BETWEEN_TRIMS == 0 and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

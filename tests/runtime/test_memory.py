import platform
import resource
from pathlib import Path

import pytest

from ev_detectron.runtime.memory import trimming_heap


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_gaps_between_kept_results_are_given_back():
    # Blocks of this size come from the heap, and every twentieth pins the gap before it.
    blocks = [b"x" * 100_000 for _ in range(2000)]
    blocks = blocks[::20]
    before = resident_megabytes()
    assert list(trimming_heap(range(25))) == list(range(25))
    assert resident_megabytes() < before - 100

"""A DETECTRON2_ENV_MODULE that prints how many of gloo's threads outlive the program."""

import atexit
import os
from contextlib import suppress
from pathlib import Path

# The kernel's flag on a thread that has ended, and is listed for a moment longer.
PF_EXITING = 4


def count_gloo_threads():
    count = 0
    for stat in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):
            name, _, fields = stat.read_text().rpartition(")")
            count += "gloo" in name and not int(fields.split()[6]) & PF_EXITING
    return count


def setup_environment():
    atexit.register(lambda: os.write(1, f"gloo threads at exit: {count_gloo_threads()}\n".encode()))

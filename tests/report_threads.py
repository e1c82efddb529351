"""A DETECTRON2_ENV_MODULE that prints how many threads of process groups outlive the program."""

import atexit
import os
from contextlib import suppress
from pathlib import Path

from torch.distributed import distributed_c10d

# The kernel's flag on a thread that has ended, and is listed for a moment longer.
PF_EXITING = 4


def running_threads():
    running = set()
    for stat in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):
            if not int(stat.read_text().rpartition(")")[2].split()[6]) & PF_EXITING:
                running.add(stat.parent.name)
    return running


def setup_environment():
    # Not every build names gloo's threads, so note which ones start with each group.
    started, make_group = set(), distributed_c10d._new_process_group_helper

    def make_watched_group(*args, **kwargs):
        before = running_threads()
        group = make_group(*args, **kwargs)
        started.update(running_threads() - before)
        return group

    def report():
        left = started & running_threads()
        os.write(1, f"gloo threads at exit: {len(left)} of {len(started)}\n".encode())

    distributed_c10d._new_process_group_helper = make_watched_group
    atexit.register(report)

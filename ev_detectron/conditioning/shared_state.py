"""Guards for what a prediction changes while it runs: its model, and PyTorch's thread count."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import nn

_MODEL_LOCKS: WeakKeyDictionary[nn.Module, AbstractContextManager] = WeakKeyDictionary()
_THREAD_COUNT_LOCK = threading.RLock()


def lock_of(network: nn.Module) -> AbstractContextManager:
    """The lock for a network's modes and stand-in parameters. It is re-entrant."""
    # Wrappers and shallow copies of a network are other objects, but have the same first layer.
    while children := list(network.children()):
        network = children[0]
    return _MODEL_LOCKS.setdefault(network, threading.RLock())


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """Compute with `count` threads, capped at the number of cores. 0 keeps PyTorch's setting.

    The setting belongs to the process, so callers that change it run one at a time.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (wanted := min(count, cores or 1)) > 0:
        with _THREAD_COUNT_LOCK:
            # Setting the count, even to what it is, empties PyTorch's cache of convolution kernels.
            if (before := torch.get_num_threads()) != wanted:
                torch.set_num_threads(wanted)
                try:
                    yield
                finally:
                    torch.set_num_threads(before)
                return
    yield

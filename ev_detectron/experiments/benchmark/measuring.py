"""Taking the time and memory of a call, and printing them."""

import os
import platform
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile


def timed(call: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    """The seconds that `call` takes, including the device's work, and its result."""
    backend = torch.get_device_module(device)
    backend.synchronize()
    start = time.perf_counter()
    result = call()
    backend.synchronize()
    return time.perf_counter() - start, result


def peak_bytes(call: Callable[[], Any], device: torch.device) -> int:
    """The peak memory of the tensors that `call` allocates."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        call()
    events = recorded.profiler.kineto_results.events()
    changes = sorted(
        (event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]"
    )
    return int(np.cumsum([0, *(size for _, size in changes)]).max())


def with_spread(samples: Sequence[float] | np.ndarray, digits: int = 2) -> str:
    """The median, and the quartiles."""
    low, median, high = (f"{value:.{digits}f}" for value in np.percentile(samples, [25, 50, 75]))
    return f"{median} [{low}, {high}]"


def describe_hardware(device: torch.device) -> str:
    """The processor or GPU, and PyTorch's version, for a report's header."""
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        vectors = torch.backends.cpu.get_cpu_capability()
        name = f"{platform.machine()} with {vectors}, {torch.get_num_threads()} threads"
        name += f" on {os.cpu_count()} cores"
    return f"{name}, PyTorch {torch.__version__}"

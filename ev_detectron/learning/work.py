"""Going through many images: in all processes, with progress, and never twice for one result."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from detectron2.utils import comm
from torch import distributed

from ev_detectron_cli import __version__

from ..errors import InputError
from ..runtime.disk_cache import DiskCache
from ..runtime.fingerprints import digest

# What is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], object]
T = TypeVar("T")
_TIMEOUT = timedelta(days=1)


class Work:
    """Under `torchrun`, every process makes the same calls, and gets the same results.

    Attributes:
        progress: is called in the main process only.
    """

    def __init__(self, progress: Progress, cache_gigabytes: float) -> None:
        self.progress = progress if comm.is_main_process() else lambda *_: None
        self._cache, self._group = DiskCache("learning", cache_gigabytes), None
        if comm.get_world_size() > 1:
            self._group = distributed.new_group(backend="gloo", timeout=_TIMEOUT)

    def kept(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Tensors on the CPU, alone or in lists and dicts. A stopped run finds them on disk.

        Args:
            key: plain values that stand for all that the result depends on.
        """
        name = digest(__version__, key)
        if (found := self._cache.get(name)) is None:
            self._cache.put(name, found := compute())
        return found

    def each(self, stage: str, items: Sequence[T], compute: Callable[[T], Any]) -> Iterator[Any]:
        """The result for each item, in order. The processes take turns."""
        processes, rank = comm.get_world_size(), comm.get_rank()
        for start in range(0, len(items), processes):
            self.progress(stage, start, len(items))
            turn = items[start : start + processes]
            results = self._gathered(lambda: compute(turn[rank]) if rank < len(turn) else None)  # noqa: B023
            yield from results[: len(turn)]
        if items:
            self.progress(stage, len(items), len(items))

    def once(self, compute: Callable[[], Any]) -> Any:
        """What the main process computes. It must hold no tensor on a GPU."""
        return self._gathered(lambda: compute() if comm.is_main_process() else None)[0]

    def _gathered(self, compute: Callable[[], Any]) -> list[Any]:
        """Each process's result. All raise the `InputError` of any."""
        if self._group is None:
            return [compute()]
        try:
            outcome = compute()
        except InputError as error:
            outcome = error
        outcomes = comm.all_gather(outcome, self._group)
        for outcome in (outcome for outcome in outcomes if isinstance(outcome, InputError)):
            raise outcome
        return outcomes

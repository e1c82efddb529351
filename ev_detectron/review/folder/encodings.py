"""Encoding the images that a person will want next, while they look at this one."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ...inference import EvidencePredictor
from ...labelling.labeller import Labeller
from ...labelling.photos import Photo
from ...runtime import Activations

# The open image, the next two, and the last.
_MOST_KEPT = 4


class Encodings:
    """Keeps the last few images' activations. A thread computes them while no action runs.

    Args:
        read: gives an image's photo, and what will label it.
    """

    def __init__(
        self, predictor: EvidencePredictor, read: Callable[[str], tuple[Photo, Labeller]]
    ) -> None:
        self._predictor, self._read = predictor, read
        self._kept: OrderedDict[str, tuple[Photo, Labeller, Activations]] = OrderedDict()
        self._ready: set[str] = set()
        self._wanted: list[str] = []
        self._actions, self._is_open = 0, True
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="encoder", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop the thread after its present step."""
        with self._changed:
            self._is_open = False
            self._changed.notify()
        self._thread.join()

    def want(self, names: Sequence[str]) -> None:
        """Prepare these images, in order, in place of any others."""
        with self._changed:
            self._wanted = [name for name in names[: _MOST_KEPT - 1] if name not in self._ready]
            for name in self._kept.keys() & set(names):
                self._kept.move_to_end(name)
            self._changed.notify()

    @property
    def is_busy(self) -> bool:
        """Whether some wanted image is not ready yet."""
        return bool(self._wanted)

    @contextmanager
    def of(self, name: str) -> Iterator[tuple[Photo, Labeller, Activations]]:
        """An image for an action, during which the thread waits."""
        with self._changed:
            self._actions += 1
        try:
            yield self._get(name)
        finally:
            with self._changed:
                self._actions -= 1
                self._changed.notify()

    def _get(self, name: str) -> tuple[Photo, Labeller, Activations]:
        if not (found := self._kept.get(name)):
            photo, labeller = self._read(name)
            found = photo, labeller, self._predictor.conditioned.encode(photo.inputs)
        with self._changed:
            found = self._kept.setdefault(name, found)
            self._kept.move_to_end(name)
            while len(self._kept) > _MOST_KEPT:
                self._ready.discard(self._kept.popitem(last=False)[0])
        return found

    def _work(self) -> None:
        while name := self._next():
            try:
                # It goes on later from where it stopped, as the activations keep what is done.
                if not all(self._next() == name for _ in self._steps(name)):
                    continue
            except Exception:  # An action on the image meets the same error, and reports it.
                self._kept.pop(name, None)
            with self._changed:
                self._ready |= {name} & self._kept.keys()
                self._wanted = [other for other in self._wanted if other != name]

    def _next(self) -> str | None:
        with self._changed:
            self._changed.wait_for(
                lambda: not self._is_open or (self._wanted and not self._actions)
            )
            return self._wanted[0] if self._is_open else None

    def _steps(self, name: str) -> Iterator[None]:
        """One stage at a time, so that an action never waits for a whole image."""
        photo, labeller, encoded = self._get(name)
        conditioned, graph = labeller.with_objects, encoded.graph
        early = ("refined", "detections", "scores", "outputs")
        needed = graph.upstream([next(value for value in early if value in graph.stages)])
        for value in (value for value in graph.stages if value in needed):
            yield
            with conditioned.inference():
                encoded.compute([value])
        yield
        with conditioned.inference():
            assert conditioned.objects is not None
            conditioned.objects.placer(encoded)
        yield
        labeller.prepare(photo, encoded)

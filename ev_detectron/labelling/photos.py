"""From image files to encoded images. Threads read the next ones while the model works."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..data.files.images import image_size, open_image
from ..inference import EvidencePredictor
from ..outputs.pictures import panel_photo
from ..runtime import Activations
from .corrections.correction import photo_facts
from .failures import WrongPhoto, failure_of, is_out_of_memory
from .image_files import ImageFile
from .sources import photo_digest

_MOST_READERS = 4
# A larger photo is not read ahead: with the previous one's maps, it would take gigabytes.
_MOST_PIXELS_AHEAD = 50_000_000


class Photo(NamedTuple):
    """An image file that has been read.

    Attributes:
        digest: of the file's bytes.
        height, width: those of the upright image, in pixels.
        preview: a small (h, w, 3) RGB copy to draw on, which is empty unless it was asked for.
        inputs: the dict that the model takes.
        facts: see `photo_facts`.
    """

    file: ImageFile
    digest: str
    height: int
    width: int
    preview: np.ndarray
    inputs: dict[str, Any]
    facts: dict[str, Any]

    @classmethod
    def read(cls, predictor: EvidencePredictor, file: ImageFile, *, preview: bool) -> "Photo":
        """Raises `InputError` if the file cannot be read."""
        # Hash before reading, so that a file that changes meanwhile is done again by the next run.
        digest, image = photo_digest(file.path), open_image(file.path)
        small = panel_photo(image) if preview else np.empty(0)
        inputs = predictor.mapper.from_pillow(image)
        return cls(file, digest, image.height, image.width, small, inputs, photo_facts(image))


def process_photos(
    predictor: EvidencePredictor,
    files: Iterable[ImageFile],
    process: Callable[[Photo, Activations], None],
    on_error: Callable[[str, str], None],
    *,
    previews: bool,
) -> None:
    """Call `process` for each of `files`, in order.

    Args:
        process: is called again for a photo if a batch runs out of memory.
        on_error: gets the name of a file that is unreadable, is the `WrongPhoto` or runs out of
            memory, and a message.
    """
    conditioned = predictor.conditioned

    def readable() -> Iterator[Photo]:
        read = partial(_read, predictor, previews)
        for file, future in _ahead(partial(read, ahead=True), files, conditioned.batch_size):
            if isinstance(photo := future.result() or read(file), str):
                on_error(file.name, photo)
            elif photo:
                yield photo

    def try_batch(batch: deque[Photo]) -> bool:
        """Take photos off `batch` as they are done. Returns False if memory ran out."""
        try:
            for _, encoded in conditioned.encode_all([photo.inputs for photo in batch]):
                try:
                    process(batch[0], encoded)
                except WrongPhoto as error:
                    on_error(batch[0].file.name, str(error))
                batch.popleft()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        # Returning, unlike raising, frees the failed photo's tensors.
        return not batch

    photos = readable()
    while batch := deque(islice(photos, conditioned.batch_size)):
        if len(batch) == 1 or not try_batch(batch):
            for photo in batch:
                if not try_batch(deque([photo])):
                    on_error(photo.file.name, failure_of(photo.file.path, MemoryError()))


def _read(
    predictor: EvidencePredictor, preview: bool, file: ImageFile, *, ahead: bool = False
) -> Photo | str | None:
    """The photo, why it failed, or None if it is too large to read `ahead`.

    An exception would keep the photo's pixels alive in its traceback.
    """
    try:
        return None if ahead and _is_large(file) else Photo.read(predictor, file, preview=preview)
    except Exception as error:
        return failure_of(file.path, error)


def _is_large(file: ImageFile) -> bool:
    try:
        return file.path.is_file() and math.prod(image_size(str(file.path))) > _MOST_PIXELS_AHEAD
    except Exception:  # A damaged header can fail in any way. `open_image` words the error.
        return False


def _ahead(
    read: Callable[[ImageFile], Any], files: Iterable[ImageFile], count: int
) -> Iterator[tuple[ImageFile, Future]]:
    """Each file and its result, with `count` further ones under way."""
    pool = ThreadPoolExecutor(min(count, _MOST_READERS))
    pending: deque[tuple[ImageFile, Future]] = deque()
    try:
        for file in files:
            pending.append((file, pool.submit(read, file)))
            if len(pending) > count:
                yield pending.popleft()
        yield from pending
    finally:
        pool.shutdown(cancel_futures=True)

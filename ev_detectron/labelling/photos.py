"""From image files to encoded images. Threads read the next ones while the model works."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data.images import open_image
from ..engine import EvidencePredictor
from ..errors import InputError
from ..evaluation.pictures import panel_photo
from ..modeling import Activations
from .image_files import ImageFile

_MOST_READERS = 4


class Photo(NamedTuple):
    """
    Attributes:
        height, width: those of the upright image.
        preview: a small RGB copy to draw on, which is empty unless it was asked for.
    """

    file: ImageFile
    height: int
    width: int
    preview: np.ndarray


def encode_photos(
    predictor: EvidencePredictor,
    files: Iterable[ImageFile],
    on_error: Callable[[ImageFile, InputError], None],
    *,
    previews: bool,
) -> Iterator[tuple[Photo, Activations]]:
    """Each of `files` that can be read, in order."""
    photos: deque[Photo] = deque()

    def readable() -> Iterator[dict[str, Any]]:
        read = partial(_read, predictor, previews)
        for file, result in _ahead(read, files, predictor.conditioned.batch_size):
            try:
                photo, inputs = result.result()
            except InputError as error:
                on_error(file, error)
            else:
                photos.append(photo)
                yield inputs

    for _, encoded in predictor.conditioned.encode_all(readable()):
        yield photos.popleft(), encoded


def _read(predictor: EvidencePredictor, preview: bool, file: ImageFile) -> tuple[Photo, dict]:
    if file.path.exists() and not file.path.is_file():
        raise InputError(f"Cannot read the image {file.path}: not a regular file.")
    image = open_image(file.path)
    small = panel_photo(image) if preview else np.empty(0)
    return Photo(file, image.height, image.width, small), predictor.mapper.from_pillow(image)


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

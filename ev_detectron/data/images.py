"""Reading an image the way its owner sees it."""

import os

import numpy as np
from detectron2.data.detection_utils import convert_PIL_to_numpy
from detectron2.utils.file_io import PathManager
from PIL import Image, ImageOps

from ..errors import InputError

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")


def image_size(path: str) -> tuple[int, int]:
    """The stored width and height, from the file's header."""
    try:
        with PathManager.open(path, "rb") as file, Image.open(file) as image:
            return image.size
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}.") from None


def read_image(
    path: str | os.PathLike[str], image_format: str, size: tuple[int, int] | None = None
) -> np.ndarray:
    """An (H, W, C) array, turned upright as its EXIF data says.

    Args:
        size: the (width, height) that the image's labels are for. Some labelling tools ignore
            EXIF; where only the stored orientation has this size, that one is returned.
    """
    try:
        with PathManager.open(os.fspath(path), "rb") as file, Image.open(file) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(stored)
            if size and image.size != size and stored.size == size:
                image = stored.copy()
    except Image.DecompressionBombError:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels.") from None
    except (OSError, SyntaxError, ValueError) as error:
        reason = "not a known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"Cannot read the image {path}: {reason}.") from None
    if size and image.size != size:
        raise InputError(
            f"{path} is {image.width}x{image.height}, but its labels say {size[0]}x{size[1]}."
        )
    if image.mode.startswith("I;16"):
        # Pillow would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return convert_PIL_to_numpy(image, image_format)

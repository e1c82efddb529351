"""Reading an image the way its owner sees it."""

import os

import numpy as np
from detectron2.data.detection_utils import convert_PIL_to_numpy
from detectron2.utils.file_io import PathManager
from PIL import Image, ImageOps

from ..errors import InputError

MAX_PIXELS = 120_000_000
MAX_IMAGE_BYTES = 1_000_000_000
IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".avif",
    ".tif",
    ".tiff",
)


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
    """What `open_image` gives, as an (H, W, C) array."""
    return convert_PIL_to_numpy(open_image(path, size), image_format)


def open_image(path: str | os.PathLike[str], size: tuple[int, int] | None = None) -> Image.Image:
    """In 8-bit RGB, turned upright as its EXIF data says, and on white where it is transparent.

    Args:
        size: the (width, height) that the image's labels are for. Some labelling tools ignore
            EXIF; where only the stored orientation has this size, that one is returned.
    """
    try:
        with PathManager.open(os.fspath(path), "rb") as file:
            if file.seek(0, os.SEEK_END) > MAX_IMAGE_BYTES:
                raise InputError(f"it is over the limit of {MAX_IMAGE_BYTES / 1e9:g} GB")
            stored = Image.open(file)
            if stored.width * stored.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            upright = ImageOps.exif_transpose(stored)
        image = _as_rgb(stored if size and upright.size != size == stored.size else upright)
    except Image.DecompressionBombError:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels.") from None
    except Exception as error:  # A damaged file can fail in any way.
        reason = getattr(error, "strerror", None) or error
        reason = "not a known format" if isinstance(error, Image.UnidentifiedImageError) else reason
        raise InputError(f"Cannot read the image {path}: {reason}.") from None
    if size and image.size != size:
        raise InputError(
            f"{path} is {image.width}x{image.height}, but its labels say {size[0]}x{size[1]}."
        )
    return image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip deep grey to white. Floats run to 1 and integers to 65,535, or beyond.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = max(1 if image.mode == "F" else 65_535, values.max())
        image = Image.fromarray((values * (255 / white)).clip(min=0).round().astype(np.uint8))
    if image.has_transparency_data:
        over, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(over, mask=over)
    return image if image.mode == "RGB" else image.convert("RGB")

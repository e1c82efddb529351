"""Reading an image as a photo viewer shows it."""

import os
from typing import IO

import cv2
import numpy as np
import pillow_avif  # noqa: F401
from detectron2.data.detection_utils import convert_PIL_to_numpy
from detectron2.utils.file_io import PathManager
from PIL import Image, ImageFile, ImageOps
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile
from pillow_heif import register_heif_opener

from ...errors import InputError

MAX_PIXELS = 120_000_000
MAX_IMAGE_BYTES = 1_000_000_000
_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".heic", ".heif", ".hif")
IMAGE_SUFFIXES = (*_LOSSY_SUFFIXES, ".png", ".bmp", ".gif", ".tif", ".tiff")
# The depths of the data that cameras and programs put into 16-bit files.
_BIT_DEPTHS = (8, 10, 12, 14, 16)

# It turns a photo upright as it decodes, resets the EXIF orientation, and gives 8 bits.
register_heif_opener()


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
    """Open an image as 8-bit RGB, upright as its EXIF data says, with transparency on white.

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
            if _is_16_bit_colour(stored):
                _reload_16_bit_colour(stored, file)
            upright = ImageOps.exif_transpose(stored)
        image = _as_rgb(stored if size and upright.size != size == stored.size else upright)
    except Image.DecompressionBombError:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels.") from None
    except Exception as error:  # A damaged file can fail in any way.
        reason = getattr(error, "strerror", None) or str(error).strip()
        reason = "not a known format" if isinstance(error, Image.UnidentifiedImageError) else reason
        raise InputError(f"Cannot read the image {path}: {reason}.") from None
    if size and image.size != size:
        raise InputError(
            f"{path} is {image.width}x{image.height}, but its labels say {size[0]}x{size[1]}."
        )
    return image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip grey values of more than 8 bits to white.
        image = _to_8_bits(np.asarray(image), image)
    if image.has_transparency_data:
        over, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(over, mask=over)
    return image if image.mode == "RGB" else image.convert("RGB")


def _is_16_bit_colour(unloaded: ImageFile.ImageFile) -> bool:
    if unloaded.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(unloaded, TiffImageFile):
        return 16 in unloaded.tag_v2[Tag.BitsPerSample]
    return unloaded.format == "PNG" and ";16" in str(unloaded.tile)


def _reload_16_bit_colour(image: Image.Image, file: IO[bytes]) -> None:
    """Pillow keeps the high byte of each sample. Decode again if the data may have fewer bits."""
    planar = isinstance(image, TiffImageFile) and image.getexif().get(Tag.PlanarConfiguration) == 2
    high_byte = max(np.asarray(image.getextrema())[:3, 1])
    fills_16_bits = high_byte >= 2 ** (_BIT_DEPTHS[-2] - 8)
    # OpenCV scrambles 16-bit planes, and so does Pillow unless they are compressed.
    if planar and (image.info["compression"] == "raw" or not fills_16_bits):
        raise InputError(
            "its 16-bit colours are in separate planes. Save it interleaved, or as PNG"
        )
    if fills_16_bits:
        return
    file.seek(0)
    samples = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise InputError("its 16-bit colours cannot be decoded")
    colours = _to_8_bits(samples[..., 2::-1], image)
    if image.mode == "RGBA":
        # Alpha has a range of its own: it can fill 16 bits beside 12-bit colours.
        colours.putalpha(_to_8_bits(samples[..., 3], image))
    image.paste(colours)


def _to_8_bits(samples: np.ndarray, source: Image.Image) -> Image.Image:
    """Scale the (H, W) or (H, W, 3) samples of `source`, so that their white level becomes 255."""
    # Row by row, as a large photo's samples would take gigabytes as floats.
    peak = max(float(np.nan_to_num(row).max()) for row in samples)
    # Floats run to 1. Samples of any type may go beyond their usual range.
    white = max(1 if source.mode == "F" else _white_level(samples, source), peak)
    pixels = np.empty(samples.shape, np.uint8)
    for target, row in zip(pixels, samples, strict=True):
        target[:] = (np.nan_to_num(row.astype(np.float32)) * (255 / white)).clip(0, 255).round()
    return Image.fromarray(pixels)


def _white_level(samples: np.ndarray, source: Image.Image) -> int:
    """The top of the smallest bit depth that holds the samples, unless the photo is just dark."""
    # Photo editors use all 16 bits, and name a colour space. Widening 8 bits multiplies by 257.
    widened = not any((row % np.uint16(257)).any() for row in samples)
    if source.info.keys() & {"icc_profile", "srgb"} or widened:
        return 2**16 - 1
    peak = samples.max()
    return 2 ** next((bits for bits in _BIT_DEPTHS if peak < 2**bits), 16) - 1

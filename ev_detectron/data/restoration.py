"""Brightening a dark photo and taking out its noise. A clean photo stays as it is."""

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image, to_tensor

from .denoiser import shipped_denoiser

# A photo is brightened until its brightest parts have this value, but by no more than the gain.
_WHITE, _MOST_GAIN = 215, 8
# Up to this standard deviation, in grey levels, noise cannot be told from texture.
_TEXTURE = 6.0
# The blur of the brightness, in pixels, for each root of a grey level of noise beyond that. The
# colour takes more, as it has few edges of its own.
_BLUR_RATE, _COLOUR_FACTOR = 0.175, 3.5


def restored(photo: Image.Image) -> Image.Image:
    """An RGB photo at full brightness and with less noise, or itself if it needs neither."""
    bright, blurred = brightened_and_blurred(photo)
    if blurred is None:
        return bright
    with torch.autocast("cpu", enabled=False):
        (clean,) = shipped_denoiser()(to_tensor(bright)[None], to_tensor(blurred)[None])
    return to_pil_image((255 * clean).round().clamp(0, 255).byte())


def brightened_and_blurred(photo: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """The denoiser's inputs. The second is None if the first has no noise to speak of."""
    pixels = np.asarray(photo)
    # Averaging keeps the noise itself from counting as a highlight.
    white = np.percentile(np.asarray(photo.reduce(4)).max(axis=2), 99.5)
    gain = float(np.clip(_WHITE / max(white, 1), 1, _MOST_GAIN))
    excess = gain * _noise_level(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)) - _TEXTURE
    if gain > 1:
        photo = Image.fromarray(pixels := cv2.convertScaleAbs(pixels, alpha=gain))
    if excess <= 0:
        return photo, None
    sigma, channels = _BLUR_RATE * excess**0.5, cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)
    smooth = cv2.GaussianBlur(channels, (0, 0), _COLOUR_FACTOR * sigma)
    smooth[..., 0] = cv2.GaussianBlur(channels[..., 0], (0, 0), sigma)
    return photo, Image.fromarray(cv2.cvtColor(smooth, cv2.COLOR_YCrCb2RGB))


def _noise_level(grey: np.ndarray) -> float:
    """The standard deviation of white noise, by Immerkær's (1996) filter and a robust mean."""
    second = np.array([1, -2, 1], np.float32)
    response = cv2.sepFilter2D(grey, cv2.CV_32F, second, second)
    return float(np.median(np.abs(response[::2, ::2]))) / (6 * 0.6745)

"""The bootstrap over images. All runs draw the same resamples, which pairs their intervals."""

import numpy as np


def draw_counts(images: int, resamples: int) -> np.ndarray:
    """How often each image is drawn, a row for each resample. The first row is the set itself."""
    drawn = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), resamples)
    return np.concatenate([np.ones((1, images), dtype=drawn.dtype), drawn])


def with_interval(samples: np.ndarray) -> tuple[float, float, float]:
    """A figure for the rows of `draw_counts`: its value, and the ends of its 95% interval."""
    low, high = np.nanpercentile(samples[1:], [2.5, 97.5])
    return float(samples[0]), float(low), float(high)

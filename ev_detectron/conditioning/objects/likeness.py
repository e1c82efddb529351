"""How much two parts of an image look alike, by the refiner's features."""

from collections.abc import Sequence

import numpy as np
from torch.nn import functional as F

from ...modeling.refiners.image import RefinerImage
from ...modeling.refiners.masks import Mask

_COLOUR_GRID = 42


class Looks:
    """One image's (C, h, w) features, less their mean, as all of an image's have much in common."""

    def __init__(self, image: RefinerImage) -> None:
        """Takes the refiner's last features or, if those are no map, the photo's colours."""
        maps = [level for level in image.features[-1:] if level.dim() == 3]
        features = maps[0] if maps else F.adaptive_avg_pool2d(image.photo.float(), _COLOUR_GRID)
        self._grid = features.shape[1:]
        tokens = features.flatten(1).T.float().cpu().numpy()
        self._tokens = tokens - tokens.mean(axis=0)

    def likeness(self, masks: Sequence[Mask], examples: Sequence[Mask]) -> np.ndarray:
        """(masks,) from 0 to 1: how like the nearest of `examples` each looks."""
        return _best_cosines(self._pooled(masks), self._pooled(examples))

    def likeness_map(self, examples: Sequence[Mask]) -> np.ndarray:
        """The same for each token, as (h, w)."""
        return _best_cosines(self._tokens, self._pooled(examples)).reshape(self._grid)

    def _pooled(self, masks: Sequence[Mask]) -> np.ndarray:
        weights = np.zeros((len(masks), *self._grid), np.float32)
        for target, mask in zip(weights, masks, strict=True):
            down, across = (
                np.eye(tokens, dtype=np.float32)[np.arange(side)[span] * tokens // side]
                for span, tokens, side in zip(mask.place, self._grid, mask.image_size, strict=True)
            )
            target[:] = down.T @ mask.pixels @ across
        return weights.reshape(len(masks), len(self._tokens)) @ self._tokens


def _best_cosines(vectors: np.ndarray, examples: np.ndarray) -> np.ndarray:
    vectors, examples = (
        rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
        for rows in (vectors, examples)
    )
    return (vectors @ examples.T).max(axis=1, initial=0)

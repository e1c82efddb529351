"""A captioner's neck, through which tags reach the decoder."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...evidence import Tags
from ...runtime import Activations, Stage


class ClassNeck(nn.Module):
    """Scores each class, and adds an embedding of the likely ones to every grid location.

    The decoder then depends on the very scores that a tag head on "presence" moves.
    """

    def __init__(
        self, *, channels: int, num_classes: int, dim: int, dropout: float, tag_forcing: float
    ) -> None:
        """Build the layers for a map of `channels`, and a grid of `dim`.

        Args:
            tag_forcing: the fraction of training images whose tags stand in for their scores.
        """
        super().__init__()
        self.tag_forcing = tag_forcing
        self.dropout = nn.Dropout2d(dropout)
        self.classifier = nn.Linear(channels, num_classes)
        self.projection = nn.Conv2d(channels, dim, 1)
        self.class_embedding = nn.Linear(num_classes, dim, bias=False)
        nn.init.normal_(self.classifier.weight, std=0.01)
        # Most classes are absent from most images.
        nn.init.constant_(self.classifier.bias, -4.0)
        nn.init.normal_(self.class_embedding.weight)

    def stages(self) -> list[Stage]:
        """From "pooled" to "presence" and "grid"."""
        mixers = [self.projection, self.class_embedding]
        return [
            Stage(["pooled"], "cells", _normalize),
            Stage(["cells"], "presence", self._presence, [self.classifier]),
            Stage(["presence"], "class_probabilities", torch.sigmoid),
            Stage(["cells", "class_probabilities"], "grid", self._grid, mixers),
        ]

    def with_tags(self, values: Activations, tags: Sequence[Tags]) -> Activations:
        """A training batch's values, in which the decoder learns to trust confident scores."""
        if not self.tag_forcing:
            return values

        def force(probabilities: Tensor) -> Tensor:
            # Only the tag head trains the scores, so that they keep meaning what tags mean.
            forced = probabilities.detach().clone()
            for row, (present, absent) in zip(forced, tags, strict=True):
                if torch.rand(()) < self.tag_forcing:
                    row[list(present)], row[list(absent)] = 1, 0
            return forced

        return values.vary(edits={"class_probabilities": force}, differentiable=True)

    def _presence(self, features: Tensor) -> Tensor:
        by_location = self.classifier(self.dropout(features).flatten(2).mT).float()
        return by_location.logsumexp(dim=1) - math.log(by_location.shape[1])

    def _grid(self, features: Tensor, probabilities: Tensor) -> Tensor:
        classes = self.class_embedding(probabilities)
        return self.projection(self.dropout(features)) + classes[..., None, None]


def _normalize(grid: Tensor) -> Tensor:
    """Backbones differ widely in the scale of their features."""
    return F.layer_norm(grid.movedim(1, -1), grid.shape[1:2]).movedim(-1, 1)

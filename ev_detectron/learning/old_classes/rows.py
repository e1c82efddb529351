"""What a corrector is fitted to: regions or patches, each with the scores that it should have."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from ...conditioning import ConditionedModel
from ...conditioning.posterior.method import PosteriorMethod
from ...runtime import Activations
from ..examples import Example
from ..student import Student


class Rows(NamedTuple):
    """Each tensor has a row for each region or patch.

    Attributes:
        features: (N, C) unit vectors.
        logits: the old model's. For a region, each class's log-odds against the background.
        targets: probabilities. For a region, the background's comes last.
        weights: how far each target is trusted.
        ignored: booleans like `targets`, for the classes of which nothing is known.
        is_landmark: whether it shows something that the corrector should remember.
        images: the number of its image.
    """

    features: Tensor
    logits: Tensor
    targets: Tensor
    weights: Tensor
    ignored: Tensor
    is_landmark: Tensor
    images: Tensor

    @classmethod
    def cat(cls, parts: Iterable["Rows"]) -> "Rows":
        """The rows of several images."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, rows: Tensor) -> "Rows":
        """Some of them, by index or by booleans."""
        return Rows(*(values[rows] for values in self))


class Teacher:
    """Conditions a student's stored class scores on an image's evidence, without the image."""

    def __init__(self, student: Student, conditioned: ConditionedModel) -> None:
        self._method, self._graph = (
            PosteriorMethod(student.cfg, conditioned.model),
            conditioned.graph(),
        )
        self._resolve, self._classes = conditioned.resolve, student.classes
        self.beliefs = conditioned.model.belief_sets[0]
        names = conditioned.model.classes.names
        # By the index that a class has in the student, the one that it has in its model so far.
        self.indices = {student.classes.names.index(name): i for i, name in enumerate(names)}

    def __call__(self, example: Example, logits: Tensor, boxes: Tensor | None = None) -> Tensor:
        """The value of the first belief set after the evidence."""
        evidence = self._resolve(None)
        claims = {
            self.indices[i]: claim for i, claim in example.claims.items() if i in self.indices
        }
        # The example's words may name classes that the model has no part for yet.
        vars(evidence)["claims"] = claims
        known = {self.beliefs.name: logits, str(self.beliefs.boxes): boxes}
        return self._method(Activations(self._graph, known), evidence)[self.beliefs.name]

"""The energy of a conditioned model's plain predictions."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from detectron2.utils import comm
from torch import nn

from ..conditioning import ConditionedModel
from ..consistency import ConsistencyEnergy
from ..consistency.energy import Calibration
from ..modeling import DomainModel
from ..runtime import Activations


class WithEnergy(nn.Module):
    """Adds the keys of `ConsistencyEnergy` to each output. They are of the plain prediction."""

    def __init__(self, conditioned: ConditionedModel, energy: ConsistencyEnergy) -> None:
        super().__init__()
        self.conditioned, self.energy = conditioned, energy

    def forward(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """As `ConditionedModel.forward`, with the energy's keys."""
        return [
            self.conditioned.predict(plain, inputs.get("evidence")) | self.of(plain)
            for inputs, plain in self.conditioned.encode_all(batched_inputs)
        ]

    @property
    def calibration(self) -> Calibration:
        """The energy's scale. Raises `InputError` if the weights hold none."""
        return self.energy.require_calibration()

    def of(self, plain: Activations) -> dict[str, Any]:
        """The energy's keys for one encoded image."""
        model = self.conditioned.model
        assert isinstance(model, DomainModel)
        with self.conditioned.inference():
            return self.energy({d: model.predicted(plain, d) for d in self.energy.domains})[0]

    def calibrate(self, dataset: str, batches: Iterable[list[dict[str, Any]]]) -> Calibration:
        """Fit the energy's scale to the one-image batches of all processes."""
        local = [self.of(self.conditioned.encode(inputs))["inconsistency"] for (inputs,) in batches]
        return Calibration.fit(dataset, list(chain.from_iterable(comm.all_gather(local))))

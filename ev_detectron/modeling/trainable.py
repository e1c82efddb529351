"""What makes a meta-architecture train as its config says, whichever trainer steps it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Self

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..data.record_evidence import with_gathered_evidence
from ..errors import InputError
from ..runtime import Activations
from ..runtime.parameters import select_parameters
from .protocol import EvidenceModel

Batch = list[dict[str, Any]]
Objective = Callable[["TrainableModel", Batch, Mapping[str, Any] | None], dict[str, Tensor]]


class TrainableModel(EvidenceModel):
    """Base class of our meta-architectures. Built from a config, they carry its training keys.

    Attributes:
        build_objective: set by `training`, as this package cannot import consistency losses.
        label_keys: keys of a training input that are this model's labels, and not its evidence.
    """

    build_objective: ClassVar[Callable[["TrainableModel", CfgNode], Objective]]
    label_keys: Sequence[str] = ()
    pixel_mean: Tensor
    pixel_std: Tensor
    _objective: Objective | None = None
    _frozen: Sequence[str] = ()

    def set_pixel_statistics(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Keep the statistics by channel for `normalized_batch`. Checkpoints do not store them."""
        for name, values in (("pixel_mean", mean), ("pixel_std", std)):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

    def configure_training(self, cfg: CfgNode | None) -> None:
        """Apply `EVIDENCE.TRAIN.FROZEN` and `CONSISTENCY`. Call it once all layers exist."""
        if cfg is None:
            return
        self._objective = TrainableModel.build_objective(self, cfg)
        self._frozen = list(cfg.EVIDENCE.TRAIN.FROZEN)
        for pattern in self._frozen:
            # Freeze before a trainer builds its optimizer. `train` reports a wrong name.
            with suppress(InputError):
                freeze(self, [pattern])

    def train(self, mode: bool = True) -> Self:
        """Set the mode, and keep frozen layers and their statistics frozen."""
        super().train(mode)
        if mode:
            freeze(self, self._frozen)
            fix_frozen_statistics(self)
        return self

    def activations(
        self, batched_inputs: Batch, known: Mapping[str, Any] | None = None
    ) -> Activations:
        if self.training:
            batched_inputs = [with_gathered_evidence(x, self.label_keys) for x in batched_inputs]
        return super().activations(batched_inputs, known)

    def forward(self, batched_inputs: Batch, known: Mapping[str, Any] | None = None) -> Any:
        """In training, `training_losses`. Otherwise the plain outputs, one dict for each image.

        Args:
            batched_inputs: dicts with "image", (C, H, W), and optionally the output's "height" and
                "width". In training, each adds to the losses that it has labels or "evidence" for.
            known: see `activations`.
        """
        if self.training:
            return self.training_losses(batched_inputs, known)
        return self.activations(list(map(self.plain_inputs, batched_inputs)))["outputs"]

    def learning_rate_factors(self) -> dict[nn.Parameter, float]:
        """The weights that `EvidenceTrainer` steps at a multiple of the learning rate."""
        return {}

    def training_losses(
        self, batched_inputs: Batch, known: Mapping[str, Any] | None = None
    ) -> dict[str, Tensor]:
        """What `forward` returns in training: `losses`, and the config's consistency terms."""
        if self._objective:
            return self._objective(self, batched_inputs, known)
        return self.losses(self.activations(batched_inputs, known))


def freeze(model: nn.Module, patterns: Sequence[str]) -> None:
    """Stop the gradients of the parameters that `EVIDENCE.TRAIN.FROZEN`'s patterns name."""
    for name in select_parameters(model, patterns, key="EVIDENCE.TRAIN.FROZEN"):
        model.get_parameter(name).requires_grad_(False)


def fix_frozen_statistics(model: nn.Module) -> None:
    """Put frozen batch norms into eval mode, so that their running statistics stay too."""
    for layer in model.modules():
        is_norm = isinstance(layer, nn.modules.batchnorm._BatchNorm)
        if is_norm and layer.affine and not layer.weight.requires_grad:
            layer.eval()


def trainable_values(model: EvidenceModel) -> set[str]:
    """The values of the model's graph whose gradients reach a weight that is not frozen."""
    trained = [name for name, weight in model.named_parameters() if weight.requires_grad]
    return model.graph().downstream(parameters=trained, in_step=True)

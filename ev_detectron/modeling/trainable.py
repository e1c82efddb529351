"""What makes a meta-architecture train as its config says, whichever trainer steps it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Self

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
        build_objective: set by the engine, since consistency losses are built on this package.
        label_keys: keys of a training input that are this model's labels, and not its evidence.
    """

    build_objective: ClassVar[Callable[["TrainableModel", CfgNode], Objective]]
    label_keys: Sequence[str] = ()
    _objective: Objective | None = None
    _frozen: Sequence[str] = ()

    def configure_training(self, cfg: CfgNode | None) -> None:
        """Apply `EVIDENCE.TRAIN.FROZEN` and `CONSISTENCY`. Call it once all layers exist."""
        if cfg is None:
            return
        self._objective = TrainableModel.build_objective(self, cfg)
        self._frozen = list(cfg.EVIDENCE.TRAIN.FROZEN)
        for pattern in self._frozen:
            # Now, as a trainer builds its optimizer next. Only `train` minds a wrong name.
            with suppress(InputError):
                freeze(self, [pattern])

    def train(self, mode: bool = True) -> Self:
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

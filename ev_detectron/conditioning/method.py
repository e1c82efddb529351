"""The interface of a conditioning method."""

from detectron2.config import CfgNode

from ..evidence import Evidence
from ..modeling import Activations, EvidenceModel
from ..registry import NamedRegistry

# Entries are built as `method(cfg, model)`.
CONDITIONING_REGISTRY = NamedRegistry("conditioning method")


class NonFiniteStep(ArithmeticError):
    """Raised by a method to make the image fall back to its plain prediction."""


class ConditioningMethod:
    """Makes one image's activations agree with its evidence, without writing to the model."""

    def __init__(self, cfg: CfgNode, model: EvidenceModel) -> None:
        self.model = model

    def uses(self, evidence: Evidence) -> bool:
        """Whether `evidence` holds anything for this method. Raises `InputError` if it is bad."""
        raise NotImplementedError

    def __call__(self, activations: Activations, evidence: Evidence) -> Activations:
        """The conditioned activations, made with `activations.vary`."""
        raise NotImplementedError


def build_methods(cfg: CfgNode, model: EvidenceModel, spelling: str) -> list[ConditioningMethod]:
    """The methods of a composition such as "weights+prune", in order. "none" adds none."""
    names = [name.strip() for name in spelling.split("+")]
    methods = [CONDITIONING_REGISTRY.get(name)(cfg, model) for name in names]
    return [method for method in methods if not isinstance(method, NoMethod)]


@CONDITIONING_REGISTRY.register()
class NoMethod(ConditioningMethod):
    """Plain inference."""

    name = "none"

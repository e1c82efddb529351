"""The interface of a conditioning method."""

from collections.abc import Mapping, Sequence

from detectron2.config import CfgNode

from ..errors import InputError
from ..evidence import Claim, ResolvedEvidence
from ..modeling import BeliefSet, EvidenceModel
from ..registry import NamedRegistry
from ..runtime import Activations

# Entries are built as `method(cfg, model)`.
CONDITIONING_REGISTRY = NamedRegistry("conditioning method")


class NonFiniteStep(ArithmeticError):
    """Raised by a method to make the image fall back to its plain prediction."""


class ConditioningMethod:
    """Makes one image's activations agree with its evidence, without writing to the model.

    Attributes:
        parameter_names: the parameters that it varies. `encode` leaves out what they affect.
        divergence_advice: the setting to change if its predictions are not finite.
    """

    parameter_names: Sequence[str] = ()
    divergence_advice = ""

    def __init__(self, cfg: CfgNode, model: EvidenceModel) -> None:
        self.model = model

    @classmethod
    def lacks(cls, model: EvidenceModel) -> str | None:
        """What `model` would need in order to take this method, if anything."""
        return None

    def uses(self, evidence: ResolvedEvidence) -> bool:
        """Whether `evidence` holds anything for this method. Raises `InputError` if it is bad."""
        raise NotImplementedError

    def __call__(self, activations: Activations, evidence: ResolvedEvidence) -> Activations:
        """The conditioned activations, made with `activations.vary`."""
        raise NotImplementedError


class BeliefMethod(ConditioningMethod):
    """A method that edits the model's class scores."""

    @classmethod
    def lacks(cls, model: EvidenceModel) -> str | None:
        return None if model.belief_sets else "class scores"


@CONDITIONING_REGISTRY.register()
class NoMethod(ConditioningMethod):
    """Plain inference."""

    name = "none"


def claims_by_set(
    model: EvidenceModel, claims: Mapping[int, Claim]
) -> list[tuple[BeliefSet, dict[int, Claim]]]:
    """Each of the model's belief sets that the claims bear on, with its own claims."""
    found = []
    for beliefs in model.belief_sets:
        relevant = {index: claim for index, claim in claims.items() if index in beliefs.columns}
        if beliefs.dense:
            background = model.classes.background
            relevant = {
                i: claim for i, claim in relevant.items() if not (claim.present and i in background)
            }
            # A pixel must keep some class, so evidence against all of them says nothing.
            if sum(not claim.present for claim in relevant.values()) == model.num_classes:
                continue
        if relevant:
            found.append((beliefs, relevant))
    return found


def usable_methods(model: EvidenceModel) -> list[str]:
    """The names of the registered methods that `model` can take."""
    return sorted(name for name, method in CONDITIONING_REGISTRY if not method.lacks(model))


def resolve_method(spelling: str, model: EvidenceModel) -> str:
    """A composition in its plain spelling, with the model's own default for "auto"."""
    usable = usable_methods(model)
    default = next(name for name in ("posterior", "weights", "none") if name in usable)
    names = (name.strip() for name in spelling.split("+"))
    return "+".join(default if name == "auto" else name for name in names)


def build_methods(cfg: CfgNode, model: EvidenceModel, spelling: str) -> list[ConditioningMethod]:
    """The methods of a composition such as "weights+posterior", in order. "none" adds none."""
    names = spelling.split("+")
    for name in names:
        if needed := CONDITIONING_REGISTRY.get(name).lacks(model):
            raise InputError(
                f"The method '{name}' needs {needed}, which this {type(model.network).__name__} "
                f"lacks. It can take {', '.join(usable_methods(model))}."
            )
    return [CONDITIONING_REGISTRY.get(name)(cfg, model) for name in names if name != "none"]

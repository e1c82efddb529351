from .gradient import LatentMethod, WeightsMethod
from .method import CONDITIONING_REGISTRY, ConditioningMethod, NonFiniteStep
from .prune import PruneMethod
from .wrapper import STATUSES, ConditionedModel

__all__ = [
    "CONDITIONING_REGISTRY",
    "STATUSES",
    "ConditionedModel",
    "ConditioningMethod",
    "LatentMethod",
    "NonFiniteStep",
    "PruneMethod",
    "WeightsMethod",
]

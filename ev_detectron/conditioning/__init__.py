"""The methods that make one image's prediction agree with its evidence."""

from .gradient.methods import LatentMethod, WeightsMethod
from .method import CONDITIONING_REGISTRY, ConditioningMethod, NonFiniteStep
from .multimodal import MultimodalMethod
from .objects.method import ObjectsMethod
from .posterior.method import PosteriorMethod
from .prune import PruneMethod
from .wrapper import STATUSES, ConditionedModel

__all__ = [
    "CONDITIONING_REGISTRY",
    "STATUSES",
    "ConditionedModel",
    "ConditioningMethod",
    "LatentMethod",
    "MultimodalMethod",
    "NonFiniteStep",
    "ObjectsMethod",
    "PosteriorMethod",
    "PruneMethod",
    "WeightsMethod",
]

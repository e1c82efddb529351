"""Cross-task consistency (Zamir et al.): functions between domains, losses and the energy."""

from .energy import ConsistencyEnergy
from .functions import CROSS_TASK_REGISTRY, CrossTaskFunction, CrossTaskFunctions
from .loss import ConsistencyLoss, Term
from .wrapper import ConsistentModel

__all__ = [
    "CROSS_TASK_REGISTRY",
    "ConsistencyEnergy",
    "ConsistencyLoss",
    "ConsistentModel",
    "CrossTaskFunction",
    "CrossTaskFunctions",
    "Term",
]

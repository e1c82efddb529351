"""Training on labels, evidence and consistency."""

from ..modeling.trainable import TrainableModel
from .objective import ConfiguredObjective
from .task_graph.trainer import GraphTrainer
from .trainer import EvidenceTrainer

# Under any trainer, our meta-architectures return the config's consistency losses. Those losses
# import `modeling`, which therefore cannot import them, and receives them here instead.
TrainableModel.build_objective = ConfiguredObjective

__all__ = ["EvidenceTrainer", "GraphTrainer"]

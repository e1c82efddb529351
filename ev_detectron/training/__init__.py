"""Training on labels, evidence and consistency."""

from . import objective  # noqa: F401  (it gives the meta-architectures their training losses)
from .task_graph.trainer import GraphTrainer
from .trainer import EvidenceTrainer

__all__ = ["EvidenceTrainer", "GraphTrainer"]

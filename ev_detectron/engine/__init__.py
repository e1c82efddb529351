from . import objective  # noqa: F401  (it gives the meta-architectures their training losses)
from .checkpoint import EvidenceCheckpointer, export_weights
from .config_files import load_config, ready_models
from .graph_trainer import GraphTrainer
from .launch import launch
from .loading import load_model
from .predictor import EvidencePredictor
from .trainer import EvidenceTrainer
from .wrapping import with_evidence

__all__ = [
    "EvidenceCheckpointer",
    "EvidencePredictor",
    "EvidenceTrainer",
    "GraphTrainer",
    "export_weights",
    "launch",
    "load_config",
    "load_model",
    "ready_models",
    "with_evidence",
]

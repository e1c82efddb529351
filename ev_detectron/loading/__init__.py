"""Reading configs and weights, and building a model from them."""

from .checkpoint import EvidenceCheckpointer, export_weights
from .config_files import load_config, ready_models
from .models import load_model

__all__ = ["EvidenceCheckpointer", "export_weights", "load_config", "load_model", "ready_models"]

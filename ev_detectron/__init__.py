"""Evidence and cross-task consistency for Detectron2. Importing registers every component."""

from importlib.util import find_spec

if find_spec("detectron2") is None:
    raise ImportError(
        "ev_detectron needs Detectron2, which pip cannot install by name. Get it from conda-forge "
        "(`conda install -c conda-forge detectron2`), or build it from "
        "https://github.com/facebookresearch/detectron2."
    )
if find_spec("cv2") is None:
    raise ImportError("ev_detectron needs OpenCV: `pip install opencv-python-headless`.")

from ev_detectron_cli import __version__

from .conditioning import CONDITIONING_REGISTRY, ConditionedModel, ConditioningMethod
from .config import add_evidence_config
from .consistency import CROSS_TASK_REGISTRY, ConsistencyLoss, CrossTaskFunction
from .data import (
    add_evidence,
    register_coco_evidence,
    register_dense_maps,
    register_label_maps,
    register_taskonomy,
)
from .domains import DOMAIN_REGISTRY, Domain, Maps
from .engine import EvidencePredictor, EvidenceTrainer, GraphTrainer, load_config, with_evidence
from .errors import InputError
from .evidence import Evidence
from .modeling import EVIDENCE_HEAD_REGISTRY, EvidenceHead

__all__ = [
    "CONDITIONING_REGISTRY",
    "CROSS_TASK_REGISTRY",
    "DOMAIN_REGISTRY",
    "EVIDENCE_HEAD_REGISTRY",
    "ConditionedModel",
    "ConditioningMethod",
    "ConsistencyLoss",
    "CrossTaskFunction",
    "Domain",
    "Evidence",
    "EvidenceHead",
    "EvidencePredictor",
    "EvidenceTrainer",
    "GraphTrainer",
    "InputError",
    "Maps",
    "__version__",
    "add_evidence",
    "add_evidence_config",
    "load_config",
    "register_coco_evidence",
    "register_dense_maps",
    "register_label_maps",
    "register_taskonomy",
    "with_evidence",
]

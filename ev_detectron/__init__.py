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

from . import review  # noqa: F401 (adds the report to every export)
from .conditioning import CONDITIONING_REGISTRY, ConditionedModel, ConditioningMethod, NonFiniteStep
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
from .errors import InputError
from .evidence import Evidence
from .inference import EvidencePredictor, with_evidence
from .labelling import LabellingProject
from .learning import LearningReport, learn
from .loading import load_config
from .modeling import (
    ADAPTER_REGISTRY,
    EVIDENCE_HEAD_REGISTRY,
    REFINER_REGISTRY,
    BeliefSet,
    Clicks,
    DomainModel,
    EvidenceHead,
    EvidenceModel,
    MaskRefiner,
    Segment,
    StockModel,
)
from .runtime import Activations, Stage
from .training import EvidenceTrainer, GraphTrainer

__all__ = [
    "ADAPTER_REGISTRY",
    "CONDITIONING_REGISTRY",
    "CROSS_TASK_REGISTRY",
    "DOMAIN_REGISTRY",
    "EVIDENCE_HEAD_REGISTRY",
    "REFINER_REGISTRY",
    "Activations",
    "BeliefSet",
    "Clicks",
    "ConditionedModel",
    "ConditioningMethod",
    "ConsistencyLoss",
    "CrossTaskFunction",
    "Domain",
    "DomainModel",
    "Evidence",
    "EvidenceHead",
    "EvidenceModel",
    "EvidencePredictor",
    "EvidenceTrainer",
    "GraphTrainer",
    "InputError",
    "LabellingProject",
    "LearningReport",
    "Maps",
    "MaskRefiner",
    "NonFiniteStep",
    "Segment",
    "Stage",
    "StockModel",
    "__version__",
    "add_evidence",
    "add_evidence_config",
    "learn",
    "load_config",
    "register_coco_evidence",
    "register_dense_maps",
    "register_label_maps",
    "register_taskonomy",
    "with_evidence",
]

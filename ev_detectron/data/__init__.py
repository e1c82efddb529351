from . import builtin, builtin_label_maps  # noqa: F401  (they register the data sets)
from .labels import LABELS
from .loader import TrainBatches, build_test_loader
from .mapper import BaseTrainMapper, TestMapper
from .records import (
    add_oracle_tags,
    image_key,
    load_records,
    load_test_records,
    load_training_records,
)
from .register import (
    add_evidence,
    register_coco_evidence,
    register_config_datasets,
    register_label_maps,
)

__all__ = [
    "LABELS",
    "BaseTrainMapper",
    "TestMapper",
    "TrainBatches",
    "add_evidence",
    "add_oracle_tags",
    "build_test_loader",
    "image_key",
    "load_records",
    "load_test_records",
    "load_training_records",
    "register_coco_evidence",
    "register_config_datasets",
    "register_label_maps",
]

from . import builtin  # noqa: F401  (registers the data sets)
from .loader import TrainBatches, build_test_loader
from .mapper import TestMapper, TrainMapper
from .records import (
    dataset_classes,
    image_key,
    load_records,
    load_test_records,
    load_training_records,
)
from .register import add_evidence, register_coco_evidence, register_config_datasets

__all__ = [
    "TestMapper",
    "TrainBatches",
    "TrainMapper",
    "add_evidence",
    "build_test_loader",
    "dataset_classes",
    "image_key",
    "load_records",
    "load_test_records",
    "load_training_records",
    "register_coco_evidence",
    "register_config_datasets",
]

"""Data sets, their files, and the mappers and loaders that turn them into model inputs."""

from .datasets import builtin, builtin_label_maps, shapes  # noqa: F401  (they register data sets)
from .datasets.config_datasets import register_config_datasets
from .datasets.register import add_evidence, register_coco_evidence, register_label_maps
from .datasets.register_dense import register_dense_maps, register_taskonomy
from .loader import TrainBatches, build_test_loader
from .mapper import BaseTrainMapper, TestMapper
from .records import (
    add_oracle_tags,
    image_key,
    load_records,
    load_test_records,
    load_training_records,
    read_coco_labels,
    skip_unknown_words,
)

__all__ = [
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
    "read_coco_labels",
    "register_coco_evidence",
    "register_config_datasets",
    "register_dense_maps",
    "register_label_maps",
    "register_taskonomy",
    "skip_unknown_words",
]

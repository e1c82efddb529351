"""Registering the data sets that a config names under `EVIDENCE.DATASETS`."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog

from ...errors import InputError, suggestion
from .register import register_coco_evidence, register_label_maps
from .register_dense import register_dense_maps, register_taskonomy, register_variant

# An entry is of the first kind whose key it has. Its keys are that function's arguments.
_KINDS: dict[str, Callable[..., None]] = {
    "SOURCE": register_variant,
    "TASKONOMY": register_taskonomy,
    "DOMAINS": register_dense_maps,
    "LABELS": register_label_maps,
    "IMAGES": register_coco_evidence,
}


def register_config_datasets(cfg: CfgNode) -> None:
    """Register the data sets of `EVIDENCE.DATASETS`. A second call replaces only changed ones."""
    entries = {name: _arguments(name, entry) for name, entry in cfg.EVIDENCE.DATASETS.items()}
    # A dumped config is sorted by name, so a variant may come before its source.
    for name in sorted(entries, key=lambda name: "source" in entries[name][1]):
        register, arguments = entries[name]
        registered = name in DatasetCatalog and MetadataCatalog.get(name).get("config_files")
        if registered == arguments:
            continue
        if registered:
            DatasetCatalog.remove(name)
            MetadataCatalog.remove(name)
        register(name, **arguments)
        MetadataCatalog.get(name).config_files = arguments


def _arguments(name: str, entry: object) -> tuple[Callable[..., None], dict[str, Any]]:
    given = {str(k).upper(): v for k, v in entry.items()} if isinstance(entry, Mapping) else {}
    if not given.keys() & {"IMAGES", "SOURCE", "TASKONOMY"}:
        raise InputError(f"EVIDENCE.DATASETS.{name} needs IMAGES, the folder of its images.")
    register = next(_KINDS[key] for key in _KINDS if key in given)
    parameters = inspect.signature(register).parameters
    keys = [key.upper() for key in parameters if key != "name"]
    arguments = {}
    for key, value in given.items():
        if key not in keys:
            raise InputError(
                f"Unknown key EVIDENCE.DATASETS.{name}.{key}.{suggestion(key, keys)} This kind of "
                f"data set takes {', '.join(keys)}."
            )
        if isinstance(value, str) or parameters[key.lower()].annotation is str:
            value = os.path.expanduser(str(value or ""))
        arguments[key.lower()] = () if value is None else value
    return register, arguments

"""Detectron2's LazyConfig files, which are code.

Reading one registers its model as an architecture, and the config holds only that name. So no
stored config, such as that of a folder of labels, can have a file run.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode, LazyConfig, instantiate
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.modeling import META_ARCH_REGISTRY
from omegaconf import OmegaConf
from torch import nn

from ..errors import InputError, first_line

_PREFIX = "LazyConfig_"
# What differs from one process to the next in the `repr` of a function or a class.
_UNSTABLE = re.compile(r" at 0x\w+|_cfg_loader\w+")


def is_lazy(cfg: CfgNode) -> bool:
    """Whether the config's model is that of a LazyConfig file."""
    return cfg.MODEL.META_ARCHITECTURE.startswith(_PREFIX)


def read_lazy_config(path: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Run a file that the user has named, and return what it says as dotted config keys.

    Args:
        overrides: of the file's own keys, such as "model.roi_heads.num_classes".
    """
    if not os.path.isfile(path):
        raise InputError(f"The config file {path} does not exist.")
    try:
        lazy = LazyConfig.load(path)
        for key, value in overrides.items():
            if not OmegaConf.is_config(OmegaConf.select(lazy, key.rpartition(".")[0] or key)):
                raise InputError(f"{path} has no key {key}.")
            OmegaConf.update(lazy, key, value, merge=True)
        if not OmegaConf.is_dict(lazy.get("model")) or "_target_" not in lazy.model:
            raise InputError(
                f"{path} needs a `model`, as in model = LazyCall(GeneralizedRCNN)(...)."
            )
        return {"MODEL.META_ARCHITECTURE": _registered(lazy.model, path), **_keys(lazy, path)}
    except InputError:
        raise
    except Exception as error:  # It is the user's code.
        raise InputError(f"{path}: {type(error).__name__}: {first_line(error)}") from None


def _registered(model: Any, path: str) -> str:
    """The architecture's name, which changes with any of the model's settings."""

    def build(cfg: CfgNode) -> nn.Module:
        try:
            return instantiate(model)
        except Exception as error:
            raise InputError(f"Cannot build the model of {path}: {first_line(error)}") from None

    described = _UNSTABLE.sub("", repr(OmegaConf.to_container(model, resolve=True)))
    build.__name__ = _PREFIX + hashlib.sha256(described.encode()).hexdigest()[:12]
    if build.__name__ not in META_ARCH_REGISTRY:
        META_ARCH_REGISTRY.register(build)
    return build.__name__


def _keys(lazy: Any, path: str) -> dict[str, Any]:
    def value(key: str) -> Any:
        found = OmegaConf.select(lazy, key)
        return list(found) if OmegaConf.is_list(found) else found

    device, mapper = value("train.device"), "dataloader.test.mapper"
    keys = {
        "MODEL.WEIGHTS": value("train.init_checkpoint"),
        # "cuda" is also the default, which gives way on a machine without a GPU.
        "MODEL.DEVICE": None if device == "cuda" else device,
        "MODEL.MASK_ON": value("model.roi_heads.mask_head") is not None,
        "INPUT.FORMAT": value(f"{mapper}.image_format") or value("model.input_format"),
        "DATASETS.TRAIN": value("dataloader.train.dataset.names"),
        "DATASETS.TEST": value("dataloader.test.dataset.names"),
        "OUTPUT_DIR": value("train.output_dir"),
    }
    steps = value(f"{mapper}.augmentations")
    match steps and [instantiate(step) for step in steps]:
        case []:
            keys["INPUT.MIN_SIZE_TEST"] = 0
        case [ResizeShortestEdge(short_edge_length=sides, max_size=longest)]:
            keys |= {"INPUT.MIN_SIZE_TEST": max(sides), "INPUT.MAX_SIZE_TEST": longest}
        case [*_]:
            raise InputError(
                f"{path}: the commands resize as one ResizeShortestEdge does, and take no other "
                f"augmentation. Override {mapper}.augmentations with [], and set "
                "INPUT.MIN_SIZE_TEST and INPUT.MAX_SIZE_TEST."
            )
    return {key: found for key, found in keys.items() if found is not None}

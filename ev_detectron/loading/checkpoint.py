"""Loading and saving checkpoints, with their class names and provenance."""

import json
import logging
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from safetensors.torch import save
from torch import nn

from ..consistency.configured import function_prefix, functions_of
from ..errors import InputError
from ..evidence import ClassNames
from ..modeling import EvidenceModel, adapt
from ..modeling.adapters.hugging_face import HuggingFaceModel
from ..modeling.meta_arch.learned import LearnedModel
from .hub_trunks import trunk_prefix
from .weight_files import INFO_KEY, WEIGHTS_VERSION, read_weights, stored_class_names

logger = logging.getLogger(__name__)


class EvidenceCheckpointer(DetectionCheckpointer):
    """Loads `.pth`, `.pkl` and `.safetensors` files into an `EvidenceModel`.

    Attributes:
        unloaded: the model's keys that the last file lacked, or held in another shape.
        class_names: the last file's class names, which may differ from the model's.
    """

    def __init__(self, model: nn.Module, save_dir: str = "", **checkpointables: Any) -> None:
        self._evidence_model = adapt(model)
        super().__init__(self._evidence_model.network, save_dir, **checkpointables)
        self.unloaded: list[str] = []
        self.class_names: list[str] = []

    def save(self, name: str, **kwargs: Any) -> None:
        """Save `<name>.pth`, with the model's class names and provenance."""
        super().save(name, **kwargs, **{INFO_KEY: _info(self._evidence_model)})

    def load(self, path: str, checkpointables: list[str] | None = None) -> dict[str, Any]:
        """Load the weights that fit, and set `unloaded`. An empty path loads nothing."""
        model = self._evidence_model
        self.unloaded, checkpoint = list(self.model.state_dict()), {}
        if path:
            logger.info(f"Loading {path}")
            checkpoint = _read_for(self.model, path)
            incompatible = self._load_model(checkpoint)
            # Missing keys include those of the wrong shape.
            self.unloaded = list(incompatible.missing_keys)
            restore_info(model, checkpoint, path)
            for key in self.checkpointables if checkpointables is None else checkpointables:
                if key in checkpoint:
                    self.checkpointables[key].load_state_dict(checkpoint.pop(key))
        self.class_names = stored_class_names(checkpoint)
        for name, head in model.evidence_heads.named_heads():
            prefix = f"evidence_heads.{name}."
            head.has_weights = not any(key.startswith(prefix) for key in self.unloaded)
        return checkpoint


def restore_info(model: EvidenceModel, checkpoint: dict[str, Any], path: str) -> None:
    """Give the model a checkpoint's provenance, and its class names if the model has none."""
    info = checkpoint.get(INFO_KEY, {})
    model.provenance = info.get("provenance", {})
    classes = ClassNames(stored_class_names(checkpoint), info.get("category_ids", []))
    if classes and not model.classes and len(classes) == model.num_classes:
        model.set_classes(classes, path)


def _info(model: EvidenceModel) -> dict[str, Any]:
    return {
        "format_version": WEIGHTS_VERSION,
        "class_names": model.classes.names,
        "category_ids": model.classes.category_ids,
        "provenance": model.provenance,
    }


def _read_for(model: nn.Module, path: str) -> dict[str, Any]:
    """Read a checkpoint under the model's key names, and add the weights of its base."""
    checkpoint = read_weights(path)
    if kind := checkpoint.pop("hub_trunk", None):
        prefix = trunk_prefix(model, kind, path)
        checkpoint["model"] = {prefix + key: value for key, value in checkpoint["model"].items()}
        # DETR's encoder is beside its ResNet, in `EvidenceDETR` and in `EncodedResNet`.
        owner = prefix.removesuffix("resnet.") if prefix.endswith(".resnet.") else ""
        beside = checkpoint.pop("beside_trunk", {})
        checkpoint["model"] |= {owner + key: value for key, value in beside.items()}
    if base := checkpoint.pop("needs_base", None):
        checkpoint["model"] = {**_read_for(model, base)["model"], **checkpoint["model"]}
    return checkpoint


def export_weights(model: EvidenceModel, path: Path, *, exact: bool = False) -> None:
    """Write float16 safetensors, without what is unchanged from the model's Hugging Face base.

    Args:
        exact: use float16 only where it loses nothing.
    """
    if isinstance(model, LearnedModel):
        raise InputError("A model folder needs no export. Copy it, and give it as --model.")
    if isinstance(model, HuggingFaceModel):
        raise InputError(
            "A Hugging Face model needs no export. Give its name or folder as --model."
        )
    base_path = model.provenance.get("base")
    base = _read_for(model.network, base_path)["model"] if base_path else {}
    untrained = tuple(
        f"evidence_heads.{name}."
        for name, head in model.evidence_heads.named_heads()
        if not head.has_weights
    )
    functions = functions_of(model)
    untrained += tuple(map(function_prefix, functions.untrained(functions.pairs)))
    tensors = {}
    for key, value in model.network.state_dict().items():
        value = value.cpu().contiguous()
        if key.startswith(untrained) or (key in base and torch.equal(base[key], value)):
            continue
        # Running variances can be out of float16's range.
        fits_float16 = (
            value.is_floating_point() and "running_var" not in key and value.half().isfinite().all()
        )
        is_lossy = exact and not torch.equal(value.half().to(value), value)
        # A model may hold one tensor under two keys, which safetensors refuses.
        tensors[key] = value.half() if fits_float16 and not is_lossy else value.clone()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(save(tensors, metadata={INFO_KEY: json.dumps(_info(model))}))

"""Keeping frozen features, so that training runs the frozen layers once for each view."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..errors import InputError
from ..modeling import EvidenceModel
from ..modeling.layers.fusion import EVIDENCE_INPUT
from ..runtime import Activations
from ..runtime.feature_store import FeatureStore
from ..runtime.fingerprints import digest
from ..runtime.parameters import eval_mode
from .feature_crops import FeatureCropper


class _Packed(NamedTuple):
    """One image's feature, on the CPU. Maps take 8 bits a value.

    Attributes:
        values: a map as (H, W, C) bytes, or any other feature as it is.
        scale: a map's (C,) factors, in the feature's own type. It is empty for other features.
    """

    values: Tensor
    scale: Tensor

    def cut(self, window: tuple[slice, ...]) -> "_Packed":
        return self._replace(values=self.values[window])


def _pack(values: Activations, name: str) -> tuple[Tensor, Tensor]:
    feature = values[name][0]
    if feature.dim() != 3:
        return feature.cpu(), torch.empty(0)
    pixels = feature.permute(1, 2, 0).float()
    scale = pixels.abs().amax(dim=(0, 1)).clamp(min=1e-6) / 127
    return (pixels / scale).round_().to(torch.int8).contiguous().cpu(), scale.to(
        "cpu", feature.dtype
    )


def _collate(features: list[_Packed], device: torch.device) -> Tensor:
    if not len(features[0].scale):
        return torch.stack([feature.values for feature in features]).to(device)
    shape = [max(sizes) for sizes in zip(*(f.values.shape for f in features), strict=True)]
    # Bytes are what travels to a GPU, and all at once.
    packed, scales = torch.zeros(len(features), *shape, dtype=torch.int8), []
    for row, feature in zip(packed, features, strict=True):
        height, width, _ = feature.values.shape
        row[:height, :width] = feature.values
        scales.append(feature.scale)
    batch = packed.to(device).to(scales[0].dtype)
    return batch.mul_(torch.stack(scales).to(batch)[:, None, None]).permute(0, 3, 1, 2)


class FeatureCache:
    """Features keyed by the augmented image's pixels, so that an entry can never be stale.

    A miss gives the same numbers as a hit, so neither the size limit nor a resume changes training.
    """

    def __init__(
        self,
        model: EvidenceModel,
        names: Sequence[str],
        gigabytes: float,
        crop_size: int = 0,
        disk_gigabytes: float = 0,
    ) -> None:
        self._model, self._graph, self._names = model, model.graph(), list(names)
        trained = [name for name, value in model.named_parameters() if value.requires_grad]
        changing = self._graph.downstream([EVIDENCE_INPUT], trained)
        for name in names:
            if name not in self._graph.stages or name in changing:
                raise InputError(
                    f"EVIDENCE.TRAIN.CACHE_FEATURES: '{name}' is not a frozen feature. Freeze the "
                    "layers before it with MODEL.BACKBONE.FREEZE_AT or EVIDENCE.TRAIN.FROZEN."
                )
        self._cropper = FeatureCropper(model, names, crop_size) if crop_size else None
        self._store = FeatureStore(self._graph, names, disk_gigabytes)
        self._free_bytes = gigabytes * 2**30
        self._entries: dict[str, dict[str, _Packed]] = {}

    def __call__(
        self, batched_inputs: list[dict[str, Any]]
    ) -> tuple[list[dict[str, Any]], dict[str, Tensor]]:
        """The batch, after any crop, and its features by name, padded with zeros."""
        batch, entries = [], []
        for inputs in batched_inputs:
            entry = self._entry(inputs["image"])
            if self._cropper and "sem_seg" in inputs:
                inputs, windows = self._cropper(inputs)
                entry = {name: packed.cut(windows[name]) for name, packed in entry.items()}
            batch.append(inputs)
            entries.append(entry)
        device = self._graph.device
        return batch, {name: _collate([e[name] for e in entries], device) for name in self._names}

    def _entry(self, image: Tensor) -> dict[str, _Packed]:
        if (key := digest(image)) in self._entries:
            return self._entries[key]
        with eval_mode(self._model):
            values = Activations(self._graph, {"inputs": [{"image": image}]})
            entry = {
                name: _Packed(
                    *self._store.fetch(values, name, partial(_pack, values, name), "packed")
                )
                for name in self._names
            }
        if (size := sum(packed.values.nbytes for packed in entry.values())) <= self._free_bytes:
            self._free_bytes -= size
            self._entries[key] = entry
        return entry


def build_feature_cache(cfg: CfgNode, model: EvidenceModel) -> FeatureCache | None:
    """The cache that `EVIDENCE.TRAIN` asks for, if any."""
    options = cfg.EVIDENCE.TRAIN
    if not options.CACHE_FEATURES and not options.CACHE_CROP:
        return None
    return FeatureCache(
        model,
        options.CACHE_FEATURES,
        options.CACHE_GB,
        options.CACHE_CROP,
        cfg.EVIDENCE.DISK_CACHE_GB,
    )

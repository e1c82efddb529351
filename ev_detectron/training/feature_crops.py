"""Random crops that are cut from cached features, so that the frozen layers need not run again.

A step of many small crops sees more images than one of whole frames, and a head that never sees a
whole frame cannot memorise the training scenes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..data.record_evidence import with_gathered_evidence
from ..domains.maps import grid_size
from ..errors import InputError
from ..evidence import Evidence
from ..modeling import EvidenceDeepLab, EvidenceModel


class FeatureCropper:
    """Crops a training input to a random square of `size` pixels, aligned with its features."""

    def __init__(self, model: EvidenceModel, names: Sequence[str], size: int) -> None:
        key = "EVIDENCE.TRAIN.CACHE_CROP"
        if not isinstance(model, EvidenceDeepLab):
            raise InputError(f"{key} is for EvidenceDeepLab.")
        shapes = model.backbone.output_shape()
        # A map left out would be computed from the cropped pixels, and disagree with the others.
        if set(names) != set(shapes):
            raise InputError(f"{key} needs EVIDENCE.TRAIN.CACHE_FEATURES to be {list(shapes)}.")
        self._strides = {name: shape.stride for name, shape in shapes.items()}
        self._step = math.lcm(*self._strides.values())
        if size < 0 or size % self._step:
            raise InputError(f"{key} must be a multiple of the backbone's stride, {self._step}.")
        self._model, self._size = model, size

    def __call__(
        self, inputs: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, tuple[slice, ...]]]:
        """One image's cropped inputs, and each feature's rows and columns that go with them."""
        inputs = with_gathered_evidence(inputs)
        starts = [self._draw_start(side) for side in inputs["sem_seg"].shape]
        rows, columns = self._window(starts, stride=1)
        labels = inputs["sem_seg"][rows, columns]
        cropped = {**inputs, "image": inputs["image"][:, rows, columns], "sem_seg": labels}
        if "domains" in inputs:
            stride = self._model.dense_heads.stride
            window = [
                *(round(start / stride) for start in starts),
                *grid_size(labels.shape, stride),
            ]
            cropped["domains"] = {name: m.crop(*window) for name, m in inputs["domains"].items()}
        # A head must be told what the crop shows. A multi-modal network is told of the whole
        # image, as at test time.
        if self._model.evidence_heads:
            cropped["evidence"] = self._evidence_for_crop(labels, inputs["evidence"])
        windows = {name: self._window(starts, stride) for name, stride in self._strides.items()}
        return cropped, windows

    def _draw_start(self, side: int) -> int:
        last = max(0, math.ceil((side - self._size) / self._step))
        return self._step * int(torch.randint(last + 1, ()))

    def _window(self, starts: Sequence[int], stride: int) -> tuple[slice, ...]:
        return tuple(slice(start // stride, (start + self._size) // stride) for start in starts)

    def _evidence_for_crop(self, labels: Tensor, evidence: Evidence) -> Evidence:
        names = self._model.classes.names
        labelled = labels[labels != self._model.sem_seg_head.ignore_value]
        visible = {names[index] for index in labelled.bincount().nonzero().flatten().tolist()}
        return replace(
            evidence,
            tags=[tag for tag in evidence.tags if tag in visible],
            absent_tags=[*evidence.absent_tags, *(t for t in evidence.tags if t not in visible)],
        )

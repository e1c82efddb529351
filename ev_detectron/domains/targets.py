"""A batch's labels by domain: those that its images have, and those that follow from them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .base import get_domain
from .maps import Maps


def stored_origins(name: str, stored: Collection[str]) -> set[str]:
    """The domains among `stored` that give `name`: itself, or those that it is derived from."""
    if name in stored:
        return {name}
    sources = get_domain(name).derived_from
    return {origin for source in sources for origin in stored_origins(source, stored)}


class Targets(dict[str, Maps]):
    """A batch's labels by domain, each collated or derived when it is first read.

    An image without a label for a domain has no valid pixel in it.
    """

    def __init__(self, labels: Sequence[Mapping[str, Maps]], frame: Maps, num_classes: int) -> None:
        """Keep the images' labels for later.

        Args:
            labels: each image's `Maps` by domain, with N = 1. "sem_seg" holds class indices.
            frame: gives the batch's padded size, its cameras and its device.
        """
        super().__init__()
        self._labels, self._frame, self._num_classes = labels, frame, num_classes

    def __missing__(self, name: str) -> Maps:
        domain = get_domain(name)
        lacking = [labels for labels in self._labels if name not in labels]
        derived = [
            domain.derive(source, self[source])
            for source in domain.derived_from
            if any(stored_origins(source, labels) for labels in lacking)
        ]
        is_stored = len(lacking) < len(self._labels)
        maps, *others = [self._batched(name), *derived] if is_stored or not derived else derived
        for other in others:
            labelled = maps.valid.any(dim=(2, 3), keepdim=True)
            values = torch.where(labelled, maps.values, other.values)
            maps = maps.showing(values, torch.where(labelled, maps.valid, other.valid))
        self[name] = domain.only(maps, maps.valid)
        return self[name]

    def _batched(self, name: str) -> Maps:
        domain, frame = get_domain(name), self._frame

        def field(key: str) -> list[Tensor | None]:
            return [getattr(labels.get(name), key, None) for labels in self._labels]

        size = (1, 1) if domain.whole_image else frame.size
        channels = 1 if name in ("sem_seg", "masks") else domain.num_channels(self._num_classes)
        device = frame.values.device
        values = _padded(field("values"), (channels, *size)).to(device)
        valid = _padded(field("valid"), (1, *size)).to(device).bool()
        if name == "sem_seg":
            classes = torch.arange(domain.num_channels(self._num_classes), device=device)
            values = (values == classes[:, None, None]).float()
        maps = frame.showing(values, valid)
        if name == "masks":
            classes = _padded(field("classes"), (1, self._num_classes))
            maps = replace(maps, classes=classes.to(device))
        return maps


def _padded(tensors: Sequence[Tensor | None], min_shape: Sequence[int]) -> Tensor:
    """Stack (1, C, ...) tensors, padded with zeros or cropped to `min_shape`. C grows to fit."""
    channels = max([min_shape[0], *(tensor.shape[1] for tensor in tensors if tensor is not None)])
    batch = torch.zeros(len(tensors), channels, *min_shape[1:])
    for row, tensor in zip(batch, tensors, strict=True):
        if tensor is not None:
            common = tuple(map(slice, map(min, row.shape, tensor.shape[1:])))
            row[common] = tensor[0][common]
    return batch

"""Domains of classes. Their values are probabilities, and their distance is a KL divergence."""

import torch
from torch import Tensor

from .base import BY_CLASS, DOMAIN_REGISTRY, Domain, get_domain
from .filters import differences, length
from .maps import Maps

# A class's tag score is the mean of its highest scores at this many pixels.
_TOP_PIXELS = 4


def _divergence(predicted: Tensor, reference: Tensor) -> Tensor:
    return reference * ((reference + 1e-6) / (predicted + 1e-6)).log()


def _binary_divergence(predicted: Tensor, reference: Tensor) -> Tensor:
    predicted, reference = predicted.clamp(0, 1), reference.clamp(0, 1)
    both = _divergence(predicted, reference) + _divergence(1 - predicted, 1 - reference)
    return both.sum(dim=1, keepdim=True)


@DOMAIN_REGISTRY.register()
class SemSeg(Domain):
    """Each pixel's distribution over the classes. To a label, the distance is cross-entropy."""

    name = "sem_seg"
    channels = BY_CLASS

    def activate(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def distance(self, predicted: Tensor, reference: Tensor) -> Tensor:
        return _divergence(predicted, reference).sum(dim=1, keepdim=True)


@DOMAIN_REGISTRY.register()
class Masks(Domain):
    """A channel for each object, in the image's frame. `Maps.classes` says what each is."""

    name = "masks"
    channels = BY_CLASS

    def features(self, maps: Maps) -> Tensor:
        assert maps.classes is not None
        return torch.einsum("nkhw,nkc->nchw", maps.values, maps.classes).clamp(max=1)

    def distance(self, predicted: Tensor, reference: Tensor) -> Tensor:
        return _binary_divergence(predicted, reference)


@DOMAIN_REGISTRY.register()
class Edges(Domain):
    """The outlines of objects or of labelled regions: 1 on both sides of a sharp one."""

    name = "edges"
    derived_from = ("masks", "sem_seg")

    def derive(self, source: str, maps: Maps) -> Maps:
        # The border of a void region counts too, as VOC's void pixels lie along its outlines.
        magnitude = length(*differences(maps.values))
        # Scale a sharp edge to 1. Two channels change by 0.5 between classes, and one at a mask.
        return maps.showing(magnitude * (2 if source == "masks" else 2**0.5))

    def distance(self, predicted: Tensor, reference: Tensor) -> Tensor:
        # Under L1, a network that is unsure where an outline runs does best to draw none.
        return (predicted - reference).square()


@DOMAIN_REGISTRY.register()
class Tags(Domain):
    """For each class, whether it is anywhere in the image."""

    name = "tags"
    channels = BY_CLASS
    derived_from = ("masks", "sem_seg")
    whole_image = True

    def activate(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def distance(self, predicted: Tensor, reference: Tensor) -> Tensor:
        return _binary_divergence(predicted, reference)

    def derive(self, source: str, maps: Maps) -> Maps:
        scores = (get_domain(source).features(maps) * maps.valid).flatten(2)
        tags = scores.topk(min(_TOP_PIXELS, scores.shape[2]), dim=2).values.mean(dim=2)
        return maps.showing(tags[..., None, None], maps.valid.any(dim=(2, 3), keepdim=True))

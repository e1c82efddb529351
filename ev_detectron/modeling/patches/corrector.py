"""Correcting a model's class scores for what looks like a collection's own objects.

It is a kernel model on DINOv2's features. Far from its landmarks it changes nothing at all, so the
model forgets nothing there.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..layers.unet import resized
from ..protocol import BeliefSet
from .reader import TOP_CHANNELS, box_features, unit_patches

_SHARPNESS = 2.0
# The correction fades out over this much cosine beyond a landmark's reach.
_FADE = 0.2
# A class's chance to this power says how sure the old model is of it.
SURENESS = 10
_MOST_REGIONS = 1000
_LEAST_LOG_CHANCE = -25.0
# Where a corrector does not speak for a new class of a label map, it lags the best by this much.
_NEW_CLASS_LAG = 4.0


class Corrector(nn.Module):
    """Weakens a model's own class logits near the landmarks, and adds its own.

    Attributes:
        landmarks: (M, TOP_CHANNELS) unit vectors, of objects or patches of the collection.
        reach: (M,), the cosine with a landmark down to which it counts in full.
        protected: for each class, from 1 if the collection says nothing of it, down to 0. Where the
            old model is sure of such a class, the reach is shorter. So zebras leave horses alone.
        weights: (M, logits). For objects, the last logit says whether a region is one at all.
        distrust: the fraction by which the model's class logits shrink.
    """

    landmarks: Tensor
    reach: Tensor
    protected: Tensor
    weights: Tensor
    distrust: Tensor

    def __init__(self, landmarks: int, logits: int) -> None:
        super().__init__()
        self.register_buffer("landmarks", torch.zeros(landmarks, TOP_CHANNELS))
        self.register_buffer("reach", torch.ones(landmarks))
        self.register_buffer("protected", torch.zeros(logits))
        self.register_buffer("weights", torch.zeros(landmarks, logits))
        self.register_buffer("distrust", torch.zeros(()))

    def kernel(self, features: Tensor, class_logits: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 1) gates from 0 to 1, and (N, M) gated likenesses.

        Args:
            features, class_logits: (N, TOP_CHANNELS), and the old model's (N, classes).
        """
        cosines, sure = (
            features @ self.landmarks.T,
            class_logits.detach().softmax(dim=1) ** SURENESS,
        )
        caution = (sure * self.protected[: sure.shape[1]]).amax(dim=1, keepdim=True)
        gates = (1 + (cosines - self.reach).amax(dim=1, keepdim=True) / _FADE - caution).clamp(0, 1)
        return gates, gates * likeness_of(cosines)

    def correct_regions(
        self, beliefs: BeliefSet, logits: Tensor, boxes: Tensor, patches: Tensor
    ) -> Tensor:
        """A belief set's (regions, logits) logits, given its boxes and the (C, h, w) patches."""
        rows, odds, corners = likely_objects(beliefs, logits, boxes, _MOST_REGIONS)
        gates, likeness = self.kernel(box_features(patches, corners), odds)
        log_chances = corrected_objects(odds, self.distrust * gates, likeness @ self.weights)
        change = (log_chances[:, :-1] - log_chances[:, -1:] - odds) * (gates > 0)
        return logits.index_add(0, rows, F.pad(change, (0, logits.shape[1] - odds.shape[1])))

    def correct_pixels(self, logits: Tensor, patches: Tensor) -> Tensor:
        """(classes, H, W) logits of the whole image, with a channel for each class that it adds."""
        logits = with_new_classes(logits, self.weights.shape[1])
        by_patch = F.interpolate(logits[None], patches.shape[1:], mode="area")[0].flatten(1).T
        gates, likeness = self.kernel(unit_patches(patches), by_patch)
        terms = torch.cat([self.distrust * gates, likeness @ self.weights], dim=1)
        terms = resized(terms.T.unflatten(1, patches.shape[1:])[None], logits.shape[1:])[0]
        return (1 - terms[:1]) * logits + terms[1:]


def likeness_of(cosines: Tensor) -> Tensor:
    """The kernel's value."""
    return (_SHARPNESS * (cosines - 1)).exp()


def likely_objects(
    beliefs: BeliefSet, logits: Tensor, boxes: Tensor, most: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The likeliest regions' rows, each class's log-odds against the background, and boxes."""
    odds = beliefs.against_background(logits)
    rows = odds.detach().logsumexp(dim=1).topk(min(most, len(odds))).indices
    by_class = boxes.detach().float().unflatten(1, (-1, 4))
    best = odds[rows].argmax(dim=1).clamp(max=by_class.shape[1] - 1)
    return rows, odds[rows], by_class[rows, best].clamp(0, 1)


def corrected_objects(odds: Tensor, distrust: Tensor, shifts: Tensor) -> Tensor:
    """(N, classes + 1) log-probabilities, with the background last.

    Which class a region has and whether it is an object are corrected apart. Otherwise raising a
    class would raise each of the many weak regions around its objects.
    """
    objectness = odds.logsumexp(dim=1, keepdim=True)
    by_class = (odds - objectness).clamp(min=_LEAST_LOG_CHANCE)
    by_class = ((1 - distrust) * by_class + shifts[:, :-1]).log_softmax(dim=1)
    objectness = objectness + shifts[:, -1:]
    return torch.cat([by_class + F.logsigmoid(objectness), F.logsigmoid(-objectness)], dim=1)


def with_new_classes(logits: Tensor, classes: int) -> Tensor:
    """(classes, ...) logits, from those of fewer classes. The further ones win nowhere."""
    lagging = logits.amax(dim=0, keepdim=True) - _NEW_CLASS_LAG
    return torch.cat([logits, lagging.expand(classes - len(logits), *logits.shape[1:])])

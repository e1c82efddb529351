"""Fitting a corrector, as boldly as pays on images that it was not fitted to."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ...modeling.patches.corrector import SURENESS, Corrector, corrected_objects, likeness_of
from ...modeling.protocol import RULED_OUT
from ..work import Progress
from .rows import Rows

_MOST_LANDMARKS, _MOST_ROWS, _ITERATIONS = 1024, 24_000, 50
# The bounds on `Corrector.reach`, and the rows from which a class is not protected at all.
_REACH, _ENOUGH_SAID = (0.65, 0.9), 8
# One image in so many decides among the settings.
_FOLDS = 4
# Whether a region is an object depends on its box more than on what it shows.
_OBJECTNESS_DECAY = 0.3


class _Boldness(NamedTuple):
    """`Corrector.distrust`, and the weight of the penalty on the corrector's norm."""

    distrust: float
    decay: float


_SETTINGS = (_Boldness(0, 1.0), _Boldness(0, 0.1), _Boldness(0.4, 0.02), _Boldness(0.8, 0.003))


def fit_corrector(rows: Rows, progress: Progress, *, is_needed: bool = False) -> Corrector | None:
    """The corrector for `rows`, on their device. None if none beats the old model's own scores.

    Args:
        is_needed: give one in any case.
    """
    rows = rows.take(torch.randperm(len(rows.images))[:_MOST_ROWS])
    rows = rows._replace(features=rows.features.float())
    is_checked = torch.randperm(int(rows.images.max()) + 1)[rows.images.cpu()] % _FOLDS == 0
    fitted, checked = rows.take(~is_checked), rows.take(is_checked)
    if not rows.is_landmark.any():
        return None
    best: _Boldness | None = _SETTINGS[1]
    if fitted.is_landmark.any() and len(checked.images):
        unchanged = torch.zeros_like(checked.targets)
        least, best = _loss(checked, 0 * checked.weights[:, None], unchanged), None
        for number, boldness in enumerate(_SETTINGS):
            progress("Fitting the scores", number, len(_SETTINGS) + 1)
            corrector = _fitted(fitted, boldness)
            gates, likeness = corrector.kernel(checked.features, checked.logits)
            loss = _loss(checked, corrector.distrust * gates, likeness @ corrector.weights)
            if loss < least or (is_needed and not best):
                least, best = loss, boldness
    found = _fitted(rows, best) if best else None
    progress("Fitting the scores", len(_SETTINGS) + 1, len(_SETTINGS) + 1)
    return found


def _fitted(rows: Rows, boldness: _Boldness) -> Corrector:
    chosen = _landmarks(rows)
    landmarks = chosen.features
    corrector = Corrector(len(landmarks), rows.targets.shape[1]).to(landmarks.device)
    corrector.landmarks, corrector.distrust = landmarks, landmarks.new_tensor(boldness.distrust)
    corrector.reach, corrector.protected = _reach(chosen), _protection(rows.take(rows.is_landmark))
    # In these coordinates the kernel's norm is the plain one, and L-BFGS converges quickly.
    values, vectors = torch.linalg.eigh(likeness_of(landmarks @ landmarks.T))
    whitening = vectors * (values.clamp(min=0) + 1e-3).rsqrt()
    gates, likeness = corrector.kernel(rows.features, rows.logits)
    inputs, weights = likeness @ whitening, torch.zeros_like(corrector.weights, requires_grad=True)
    decays = torch.full_like(weights[0], boldness.decay)
    if _are_regions(rows):
        decays[-1] = max(boldness.decay, _OBJECTNESS_DECAY)
    optimizer = torch.optim.LBFGS(
        [weights], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = _loss(rows, boldness.distrust * gates, inputs @ weights)
        (loss := loss + (decays * weights.square()).sum()).backward()
        return loss

    optimizer.step(objective)
    corrector.weights = whitening @ weights.detach()
    return corrector


def _landmarks(rows: Rows) -> Rows:
    """Those of each class in turn, so that a common one does not crowd out the others."""
    rows = rows.take(rows.is_landmark)
    classes = F.one_hot(rows.targets.argmax(dim=1))
    turns = (classes.cumsum(dim=0) * classes).sum(dim=1)
    return rows.take(turns.argsort(stable=True)[:_MOST_LANDMARKS])


def _reach(landmarks: Rows) -> Tensor:
    """A class reaches as far as nine in ten of its landmarks are from one of another image."""
    classes, images = landmarks.targets.argmax(dim=1), landmarks.images
    are_peers = (classes[:, None] == classes) & (images[:, None] != images)
    nearest = (landmarks.features @ landmarks.features.T * are_peers).amax(dim=1)
    reach = torch.empty_like(nearest)
    for column in classes.unique():
        reach[classes == column] = nearest[classes == column].quantile(0.1)
    return reach.clamp(*_REACH)


def _protection(landmarks: Rows) -> Tensor:
    """A class loses it as the evidence confirms the class, or refutes the model's sure beliefs."""
    sure = landmarks.logits.softmax(dim=1) ** SURENESS
    sure = F.pad(sure, (0, landmarks.targets.shape[1] - sure.shape[1]))
    said = (landmarks.targets + sure * (1 - landmarks.targets))[landmarks.weights > 0.5]
    return (1 - said.sum(dim=0) / _ENOUGH_SAID).clamp(min=0)


def _are_regions(rows: Rows) -> bool:
    return rows.targets.shape[1] > rows.logits.shape[1]


def _loss(rows: Rows, distrust: Tensor, shifts: Tensor) -> Tensor:
    """The weighted cross-entropy of the corrected scores."""
    if _are_regions(rows):
        log_chances = corrected_objects(rows.logits, distrust, shifts)
    else:
        logits = (1 - distrust) * rows.logits + shifts
        log_chances = logits.masked_fill(rows.ignored, RULED_OUT).log_softmax(dim=1)
    return -(rows.weights[:, None] * rows.targets * log_chances).sum()

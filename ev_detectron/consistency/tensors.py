"""From the tensors of a user's own training loop to `Maps`."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ..domains import Maps, get_domain
from ..errors import InputError

# The domains whose channels are independent probabilities. Those of "sem_seg" sum to 1.
_SIGMOID_DOMAINS = ("masks", "tags")
# A softmax in bfloat16 sums to 1 within this.
_SUM_TOLERANCE = 0.02


def as_prediction(name: str, given: Maps | Tensor, logits: bool | None) -> Maps:
    """Convert a prediction to `Maps` with `logits`. Class scores become probabilities.

    Args:
        given: `Maps`, or (N, C, H, W) values. One channel can be (N, H, W), and tags (N, classes).
        logits: whether class scores are logits, and not probabilities. None infers it.
    """
    maps = _as_maps(name, given)
    if maps.logits:
        return maps
    # A separate autograd node, as one prediction may have been computed from another.
    scores = maps.values.float().view_as(maps.values)
    if name != "sem_seg" and name not in _SIGMOID_DOMAINS:
        channels = get_domain(name).channels
        if channels and scores.shape[1] != channels:
            raise InputError(
                f"The prediction of {name} must be (N, {channels}, H, W), not {_shape(scores)}."
            )
        return replace(maps, values=scores, logits=[scores])
    if name == "sem_seg" and scores.shape[1] < 2:
        raise InputError(
            f"The prediction of sem_seg must be (N, classes, H, W), with a channel for the "
            f"background too, not {_shape(scores)}."
        )
    if not (_are_logits(name, maps) if logits is None else logits):
        # Terms are balanced at the logits, so that both forms train alike.
        scores = scores.clamp(min=1e-30).log() if name == "sem_seg" else scores.logit(eps=1e-7)
    values = scores.softmax(dim=1) if name == "sem_seg" else scores.sigmoid()
    if name == "masks" and maps.classes is None:
        identity = torch.eye(values.shape[1], device=values.device)
        maps = replace(maps, classes=identity.expand(len(values), -1, -1))
    return replace(maps, values=values, logits=[scores])


def as_target(name: str, given: Maps | Tensor, prediction: Maps, ignore_index: int) -> Maps:
    """Convert a label to `Maps` of the prediction's shape, (N, C, H, W).

    A tensor takes the prediction's camera. A "sem_seg" label may be (N, H, W) class indices.
    """
    shape = prediction.values.shape
    domain, maps = get_domain(name), _as_maps(name, given)
    values = maps.values
    if maps is given and values.is_floating_point() and values.shape[1] == shape[1]:
        return maps
    if name == "sem_seg" and values.shape == (shape[0], 1, *shape[2:]):
        values = _one_hot(torch.where(maps.valid, values.float(), -1), shape[1], ignore_index)
    elif name == "sem_seg" and shape != values.shape == (shape[0], *shape[2:], shape[1]):
        # As `F.one_hot` gives them.
        maps = Maps.of(values := values.movedim(-1, 1))
    if values.shape != shape:
        indices = f", or {(shape[0], *shape[2:])} as class indices" if name == "sem_seg" else ""
        raise InputError(
            f"The label of {name} is {_shape(given)}, and must be {tuple(shape)} like its "
            f"prediction{indices}."
        )
    values = values.float()
    valid = domain.is_valid(values)
    if name == "sem_seg":
        valid = valid & (values.sum(dim=1, keepdim=True) > 0)
    if (name == "sem_seg" or name in _SIGMOID_DOMAINS) and (valid & _outside_unit(values)).any():
        raise InputError(f"The label of {name} has a channel for each class, so it must be 0 to 1.")
    camera = given.camera if isinstance(given, Maps) else prediction.camera
    classes = prediction.classes if maps.classes is None else maps.classes
    return domain.only(Maps(values, maps.valid, camera, classes), valid)


def _as_maps(name: str, given: Maps | Tensor) -> Maps:
    if isinstance(given, Maps):
        return given
    if given.dim() == 2 and get_domain(name).whole_image:
        return Maps.of(given[..., None, None])
    if given.dim() not in (3, 4):
        raise InputError(f"{name} must be (N, C, H, W) or (N, H, W), not {_shape(given)}.")
    return Maps.of(given if given.dim() == 4 else given[:, None])


def _are_logits(name: str, maps: Maps) -> bool:
    scores = maps.values.detach().float()
    # A classifier that starts from zero gives all zeros, which no softmax or sigmoid does.
    if (_outside_unit(scores) & maps.valid).any() or not scores.any():
        return True
    off_sum = (scores.sum(dim=1, keepdim=True) - 1).abs() > _SUM_TOLERANCE
    if name == "sem_seg" and (off_sum & maps.valid).any():
        raise InputError(
            "The prediction of sem_seg lies from 0 to 1 like probabilities, but does not sum to 1 "
            "over its classes. Pass logits=True for logits, or logits=False to have it normalised."
        )
    return False


def _outside_unit(values: Tensor) -> Tensor:
    # Resizing can round a probability to just over 1.
    return (values < -1e-4) | (values > 1 + 1e-4)


def _one_hot(indices: Tensor, num_classes: int, ignore_index: int) -> Tensor:
    """From (N, 1, H, W) to (N, classes, H, W), all zero where the label is void."""
    void = (indices == ignore_index) | (indices < 0) | indices.isnan()
    if (wrong := ~void & ((indices >= num_classes) | (indices != indices.round()))).any():
        raise InputError(
            f"The label of sem_seg holds {indices[wrong][0]:g}, but the prediction's classes are 0 "
            f"to {num_classes - 1}, and ignore_index is {ignore_index}."
        )
    columns = F.one_hot(indices.masked_fill(void, num_classes)[:, 0].long(), num_classes + 1)
    return columns[..., :-1].movedim(-1, 1)


def _shape(given: Maps | Tensor) -> tuple[int, ...]:
    return tuple((given.values if isinstance(given, Maps) else given).shape)

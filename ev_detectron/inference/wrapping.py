"""Evidence for a model that the user has built and loaded."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from detectron2.config import get_cfg
from torch import nn

from ..conditioning import ConditionedModel
from ..config import add_evidence_config
from ..errors import InputError, require
from ..evidence import ClassNames
from ..evidence.class_names import Aliases
from ..loading.config_files import as_pairs, overridden, with_conditioning_settings
from ..loading.refiners import attach_refiner
from ..modeling import adapt

_REFINER_KEYS = "EVIDENCE.REFINER."


def with_evidence(
    model: nn.Module,
    class_names: Iterable[str],
    *,
    aliases: Aliases | None = None,
    method: str = "auto",
    masks: str | None = None,
    precision: str = "float32",
    input_format: str | None = None,
    opts: Sequence[Any] = (),
) -> ConditionedModel:
    """A model for inference that takes the same list of dicts, each with an optional "evidence".

    It shares the weights of `model`, and never changes it.

    Args:
        model: any module that returns "instances" or "sem_seg" in Detectron2's format.
        class_names: in the model's order. For Panoptic FPN, the stuff's may follow the things'.
        aliases: further names for tags and captions, by class name.
        masks: a refiner, such as "sam2", for a detector's masks. "model" keeps its own.
        precision: see `EVIDENCE.PRECISION`. With "exact", a plain prediction is the model's own to
            the bit.
        input_format: "BGR" or "RGB", for the refiner to read an input's "image". By default it is
            the model's attribute of that name, or else "BGR".
        opts: settings of the method and the refiner as KEY, VALUE pairs, such as
            "EVIDENCE.POSTERIOR.ABSENT", 1.
    """
    names = [] if isinstance(class_names, str) else list(class_names)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"class_names must be a list of strings: {class_names!r}.")
    cfg = get_cfg()
    add_evidence_config(cfg)
    cfg.EVIDENCE.METHOD, cfg.EVIDENCE.PRECISION = method, precision
    # The caller's own thread count keeps an exact prediction the same to the bit.
    cfg.EVIDENCE.CPU_THREADS = 0
    if isinstance(model, ConditionedModel):
        model = model.model.network
    settings = as_pairs(opts)
    of_refiner = {key: settings.pop(key) for key in [*settings] if key.startswith(_REFINER_KEYS)}
    cfg = overridden(with_conditioning_settings(cfg, settings), of_refiner)
    adapted = copy.copy(adapt(model))
    adapted.aliases = aliases or {}
    adapted.set_classes(ClassNames(names), "class_names")
    cfg.INPUT.FORMAT = input_format or getattr(adapted.network, "input_format", None) or "BGR"
    if masks is not None:
        cfg.EVIDENCE.MASKS = masks
        require("input_format ", {"must be BGR or RGB": cfg.INPUT.FORMAT in ("BGR", "RGB")})
        attach_refiner(adapted, cfg)
    elif of_refiner:
        raise InputError(f"{min(of_refiner)} needs a refiner, such as masks='sam2'.")
    return ConditionedModel(cfg, adapted)

"""Evidence for a model that the user has built and loaded."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from detectron2.config import get_cfg
from torch import nn

from ..conditioning import ConditionedModel
from ..config import add_evidence_config
from ..errors import InputError
from ..evidence import ClassNames
from ..evidence.class_names import Aliases
from ..loading.config_files import as_pairs, with_conditioning_settings
from ..modeling import adapt


def with_evidence(
    model: nn.Module,
    class_names: Iterable[str],
    *,
    aliases: Aliases | None = None,
    method: str = "auto",
    precision: str = "float32",
    opts: Sequence[Any] = (),
) -> ConditionedModel:
    """A model for inference that takes the same list of dicts, each with an optional "evidence".

    It shares the weights of `model`, and never changes it.

    Args:
        model: any module that returns "instances" or "sem_seg" in Detectron2's format.
        class_names: in the model's order. For Panoptic FPN, the stuff's may follow the things'.
        aliases: further names for tags and captions, by class name.
        precision: see `EVIDENCE.PRECISION`. With "exact", a plain prediction is the model's own to
            the bit.
        opts: conditioning settings as KEY, VALUE pairs, such as "EVIDENCE.POSTERIOR.ABSENT", 1.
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
    adapted = copy.copy(adapt(model))
    adapted.aliases = aliases or {}
    adapted.set_classes(ClassNames(names), "class_names")
    return ConditionedModel(with_conditioning_settings(cfg, as_pairs(opts)), adapted)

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
from ..evidence.text.lexicon import Aliases
from ..loading.config_files import as_pairs, overridden, with_conditioning_settings
from ..loading.refiners import attach_refiner
from ..modeling import EvidenceModel, adapt
from ..modeling.adapters.library import LibraryDetector, LibraryModel

_REFINER_KEYS = "EVIDENCE.REFINER."


def with_evidence(
    model: nn.Module,
    class_names: Iterable[str] | None = None,
    *,
    aliases: Aliases | None = None,
    method: str = "auto",
    masks: str | None = None,
    precision: str = "float32",
    input_format: str | None = None,
    processor: Any = None,
    task: str | None = None,
    opts: Sequence[Any] = (),
) -> ConditionedModel:
    """A model for inference that takes the same list of dicts, each with an optional "evidence".

    It shares the weights of `model`, and never changes it.

    Args:
        model: a detector or segmentor of torchvision or Hugging Face Transformers, or any module
            that returns "instances" or "sem_seg" in Detectron2's format.
        class_names: in the model's order. `pred_classes` index them. For Panoptic FPN, the stuff's
            may follow the things'. By default, those that the model has.
        aliases: further names for tags and captions, by class name.
        masks: a refiner, such as "sam2", for a detector's masks. "model" keeps its own.
        precision: see `EVIDENCE.PRECISION`. With "exact", a plain prediction is the model's own to
            the bit.
        input_format: "BGR" or "RGB", of an input's "image". A refiner and a model of another
            framework need it. By default it is the model's attribute of that name, or else "BGR".
        processor: a Hugging Face model's image processor, in place of the one saved with it. For a
            torchvision segmentor, a transform such as `weights.transforms()`.
        task: "instances" or "sem_seg", for Mask2Former and MaskFormer, which can do both.
        opts: settings of the method and the refiner as KEY, VALUE pairs, such as
            "EVIDENCE.POSTERIOR.ABSENT", 1.
    """
    cfg = get_cfg()
    add_evidence_config(cfg)
    cfg.EVIDENCE.METHOD, cfg.EVIDENCE.PRECISION = method, precision
    # The caller's own thread count keeps an exact prediction the same to the bit.
    cfg.EVIDENCE.CPU_THREADS = 0
    if isinstance(model, ConditionedModel):
        if isinstance(model.model, LibraryModel):
            processor, task = processor or model.model.processor, task or model.model.task
        model = model.model.network
    settings = as_pairs(opts)
    of_refiner = {key: settings.pop(key) for key in [*settings] if key.startswith(_REFINER_KEYS)}
    cfg = overridden(with_conditioning_settings(cfg, settings), of_refiner)
    adapted = copy.copy(adapt(model, processor, task))
    adapted.aliases = aliases or {}
    cfg.INPUT.FORMAT = input_format or getattr(adapted.network, "input_format", None) or "BGR"
    if masks is not None or isinstance(adapted, LibraryModel):
        require("input_format ", {"must be BGR or RGB": cfg.INPUT.FORMAT in ("BGR", "RGB")})
    if isinstance(adapted, LibraryModel):
        adapted.input_format = cfg.INPUT.FORMAT
    if isinstance(adapted, LibraryDetector):
        adapted.keeps_labels = True
    kind = type(adapted.network).__name__
    if processor is not None:
        if not isinstance(adapted, LibraryModel) or adapted.processor is None:
            raise InputError(f"A {kind} prepares its images itself, and takes no `processor`.")
        # A transform may be a module, which would become a part of the model.
        vars(adapted)["processor"] = processor
    if task not in (None, adapted.task):
        raise InputError(f"A {kind} cannot be given the task {task!r}.")
    adapted.set_classes(ClassNames(_names(adapted, class_names)), "class_names")
    if masks is not None:
        cfg.EVIDENCE.MASKS = masks
        attach_refiner(adapted, cfg)
    elif of_refiner:
        raise InputError(f"{min(of_refiner)} needs a refiner, such as masks='sam2'.")
    return ConditionedModel(cfg, adapted)


def _names(model: EvidenceModel, given: Iterable[str] | None) -> Sequence[str]:
    if given is None:
        if known := model.label_names if isinstance(model, LibraryModel) else model.classes.names:
            return known
        raise InputError(
            f"A {type(model.network).__name__} does not hold its classes' names. Pass class_names, "
            'such as `weights.meta["categories"]` of torchvision or `thing_classes` of Detectron2.'
        )
    names = [] if isinstance(given, str) else list(given)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"class_names must be a list of strings: {given!r}.")
    return names

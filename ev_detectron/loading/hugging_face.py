"""Loading a Transformers model from the Hub or from a folder. No code of its own is ever run."""

import os
import re
from typing import Any

import torch
from detectron2.config import CfgNode

from ..errors import InputError, first_line
from ..evidence import ClassNames
from ..modeling.adapters import ADAPTER_ADVICE
from ..modeling.adapters.hugging_face import (
    FAMILIES,
    HuggingFaceModel,
    QueryDetector,
    adapt_hugging_face,
)
from ..modeling.adapters.label_names import coco_spelling
from ..modeling.refiners.sam import quiet_transformers
from ..paths import HUB_PREFIX, split_revision

# The values of MODEL.META_ARCHITECTURE for such a model, and the task that each asks of it.
ARCHITECTURES = {
    "HuggingFace": None,
    "HuggingFaceInstances": "instances",
    "HuggingFaceSemSeg": "sem_seg",
}
_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+(@\S+)?")


def names_hugging_face_model(name: str) -> bool:
    """Whether it is `hf://...`, or a folder that `save_pretrained` wrote."""
    return name.startswith(HUB_PREFIX) or os.path.isfile(os.path.join(name, "config.json"))


def hugging_face_keys(name: str) -> dict[str, Any]:
    """The config values for a model of that name. Its processor resizes the images."""
    return {
        "MODEL.META_ARCHITECTURE": "HuggingFace",
        "MODEL.WEIGHTS": name,
        "INPUT.FORMAT": "RGB",
        "INPUT.MIN_SIZE_TEST": 0,
    }


def is_hugging_face(cfg: CfgNode) -> bool:
    """Whether `MODEL.WEIGHTS` names a whole Transformers model."""
    return cfg.MODEL.META_ARCHITECTURE in ARCHITECTURES


def load_hugging_face(cfg: CfgNode) -> HuggingFaceModel:
    """The config's model on its device, with its weights, processor and class names."""
    name, task = cfg.MODEL.WEIGHTS, ARCHITECTURES[cfg.MODEL.META_ARCHITECTURE]
    source, revision = _source_of(name)
    with quiet_transformers():
        network = _pretrained(name, source, revision).to(cfg.MODEL.DEVICE)
        model = adapt_hugging_face(network, task=task, revision=revision)
    assert model, "`_pretrained` builds only models of the families."
    if task and task != model.task:
        raise InputError(f"{name} cannot predict {task}. Set MODEL.META_ARCHITECTURE HuggingFace.")
    if isinstance(model, QueryDetector):
        model.score_threshold = cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST
    if shorter := cfg.INPUT.MIN_SIZE_TEST:
        size = model.processor.size
        if not size.get("longest_edge"):
            raise InputError(
                f"{name} reads images of a fixed size. Leave INPUT.MIN_SIZE_TEST at 0."
            )
        size["shortest_edge"], size["longest_edge"] = shorter, cfg.INPUT.MAX_SIZE_TEST
    if model.label_names:
        model.set_classes(ClassNames(coco_spelling(model.label_names)), name)
    return model


def _source_of(name: str) -> tuple[str, str]:
    """The repository or folder, and the revision."""
    if not names_hugging_face_model(name):
        raise InputError(f"'{name}' is neither hf://owner/name nor a folder with a config.json.")
    if not name.startswith(HUB_PREFIX):
        return name, "main"
    if not _HUB_NAME.fullmatch(source := name.removeprefix(HUB_PREFIX).rstrip("/")):
        raise InputError(f"'{name}' is not of the form hf://owner/name[@revision].")
    return split_revision(source)


def _pretrained(name: str, source: str, revision: str) -> Any:
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(
            source, revision=revision, trust_remote_code=False
        )
        architecture = next(iter(config.architectures or []), config.model_type)
        if architecture not in FAMILIES:
            raise InputError(
                f"{name} is a {architecture}, which is no detector or segmentor that the commands "
                f"can run. {ADAPTER_ADVICE}"
            )
        # A config can name an attention kernel on the Hub, which is code too.
        config._attn_implementation = None
        network, report = getattr(transformers, architecture).from_pretrained(
            source,
            revision=revision,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except InputError:
        raise
    except Exception as error:  # The Hub's client and each file's reader have errors of their own.
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{name} needs code from its repository, which is never run. {ADAPTER_ADVICE}"
            ) from None
        raise InputError(f"Cannot load {name}: {first_line(error)}") from None
    # Transformers fills these in at random.
    if missing := sorted([*report["missing_keys"], *report["mismatched_keys"]], key=str):
        raise InputError(
            f"{name} lacks {len(missing)} of the model's weights or has them in another shape, "
            f"such as {missing[0]}."
        )
    return network

"""Adding what `learn` trained to the old model that it started from."""

from pathlib import Path

from detectron2.config import CfgNode
from torch import Tensor

from ..errors import InputError, first_line
from ..evidence import ClassNames
from ..modeling import EvidenceModel
from ..modeling.meta_arch.learned import LearnedModel
from ..modeling.patches.corrector import Corrector
from ..modeling.patches.head import PatchHead
from ..modeling.patches.reader import DINOV2_WEIGHTS, PatchReader
from ..runtime.parameters import device_of
from ..trained_parts import read_part, save_part
from .config_files import overridden
from .weight_files import read_weights

LEARNED_VERSION = 1
_PARTS = ("correctors.", "heads.")


def is_extended(cfg: CfgNode) -> bool:
    """Whether the config is that of an old model and of what `learn` has added to it."""
    return bool(cfg.EVIDENCE.LEARNED.OLD_CLASSES)


def old_config(cfg: CfgNode) -> CfgNode:
    """That of the old model alone."""
    settings = {"EVIDENCE.CLASS_NAMES": cfg.EVIDENCE.LEARNED.OLD_CLASSES, "EVIDENCE.MASKS": "model"}
    cfg = overridden(
        cfg, settings | {"EVIDENCE.LEARNED.OLD_CLASSES": [], "EVIDENCE.CATEGORY_IDS": []}
    )
    cfg.EVIDENCE.ALIASES.clear()
    return cfg


def pretrained_reader(count: int) -> PatchReader:
    """With DINOv2's weights, in eval mode."""
    reader = PatchReader(count)
    reader.dinov2.load_state_dict(read_weights(DINOV2_WEIGHTS)["model"])
    return reader.eval()


def extended(old: EvidenceModel, classes: ClassNames, cfg: CfgNode) -> LearnedModel:
    """`old` with the parts of `EVIDENCE.LEARNED.WEIGHTS`, on its device and in eval mode."""
    path, reader = cfg.EVIDENCE.LEARNED.WEIGHTS, pretrained_reader(cfg.MODEL.PATCHES.COUNT)
    names_by_head = cfg.MODEL.PATCHES.HEADS
    try:
        state = read_part(path, LEARNED_VERSION)
        model = LearnedModel(
            old,
            classes,
            reader,
            _correctors_for(state),
            [PatchHead(len(names)) for names in names_by_head if old.task == "instances"],
            [name for names in names_by_head for name in names],
            input_format=cfg.INPUT.FORMAT,
            detections_per_image=cfg.TEST.DETECTIONS_PER_IMAGE,
        )
        frozen = {k: v for k, v in model.state_dict().items() if not k.startswith(_PARTS)}
        model.load_state_dict(frozen | state)
    except Exception as error:  # safetensors has an error class of its own.
        raise InputError(f"Cannot load {path} with this config: {first_line(error)}") from None
    return model.to(device_of(old)).eval()


def _correctors_for(state: dict[str, Tensor]) -> list[Corrector]:
    count = sum(key.endswith(".landmarks") for key in state)
    return [Corrector(*state[f"correctors.{number}.weights"].shape) for number in range(count)]


def save_learned(model: LearnedModel, path: Path) -> None:
    """Write the correctors and the heads, for `EVIDENCE.LEARNED.WEIGHTS`."""
    state = model.state_dict().items()
    parts = {key: value.cpu().contiguous() for key, value in state if key.startswith(_PARTS)}
    save_part(parts, path, LEARNED_VERSION, "ev-detectron learn", DINOV2_WEIGHTS)

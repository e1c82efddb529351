"""Fine-tuning on other classes than the starting weights were trained on."""

import logging
from collections.abc import Sequence

from detectron2.config import CfgNode

from ..data.files.coco import Record
from ..errors import InputError
from ..evaluation import task_of
from ..loading.weight_files import read_header, stored_class_names
from ..modeling import EvidenceModel
from ..modeling.heads import CaptionHead

logger = logging.getLogger(__name__)


def check_class_count(cfg: CfgNode, model: EvidenceModel) -> None:
    """Refuse a training set with another number of classes, and name the key to set."""
    labels = task_of(model).labels
    for name in cfg.DATASETS.TRAIN[:1] if model.has_classes else []:
        if (names := labels.classes(name).names) and len(names) != model.num_classes:
            raise InputError(
                f"The data set '{name}' names {len(names)} classes ({', '.join(names[:4])}...), "
                f"but the model has {model.num_classes}. Set {labels.count_key} {len(names)}."
            )


def drop_stale_caption_heads(cfg: CfgNode, model: EvidenceModel, records: Sequence[Record]) -> None:
    """Remove a caption head that was trained on other classes, if no captions can retrain it.

    Checkpoints then lack the head, so that conditioning never uses it.
    """
    heads = model.evidence_heads
    stale = [
        name
        for name, head in heads.named_heads()
        if isinstance(head, CaptionHead) and head.in_feature == "presence"
    ]
    if not stale or not cfg.MODEL.WEIGHTS or any(record["evidence"].captions for record in records):
        return
    try:
        header = read_header(cfg.MODEL.WEIGHTS)
    except InputError:
        # Loading reports it, unless the run resumes and needs no such file.
        return
    if not _are_other_classes(cfg, model, stored_class_names(header)):
        return
    for name in stale:
        if any(key.startswith(f"evidence_heads.{name}.") for key in header["model"]):
            del heads[name]
            logger.warning(
                f"The '{name}' head is left out: it learnt other classes, and DATASETS.TRAIN has "
                "no captions. The method 'posterior' reads captions without it."
            )


def check_frozen_classifiers(cfg: CfgNode, model: EvidenceModel, loaded_names: list[str]) -> None:
    """Refuse new classes if the frozen classifiers were trained on `loaded_names`."""
    weights = [weight for layer in model.classifiers for weight in layer.parameters()]
    if not weights or any(weight.requires_grad for weight in weights):
        return
    if _are_other_classes(cfg, model, loaded_names):
        raise InputError(
            f"{cfg.MODEL.WEIGHTS} was trained on other classes than DATASETS.TRAIN has, and the "
            "layers that score them are frozen. Start from a ready model's config, which trains "
            "them, or take them out of EVIDENCE.TRAIN.FROZEN. If only the spelling differs, set "
            "EVIDENCE.CLASS_NAMES to the data set's names."
        )


def _are_other_classes(cfg: CfgNode, model: EvidenceModel, names: list[str]) -> bool:
    renamed = cfg.EVIDENCE.CLASS_NAMES and len(names) == model.num_classes
    return bool(names) and not renamed and not model.classes.matches(names)

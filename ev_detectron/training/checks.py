"""Checks before the first step, so that a mistake does not cost a whole run."""

import logging
import math
from collections.abc import Collection, Sequence

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog

from ..conditioning import ConditionedModel
from ..consistency.configured import FUNCTIONS_PREFIX
from ..data import skip_unknown_words
from ..data.files.coco import Record
from ..data.files.image_paths import check_image_sizes
from ..data.records import DATASET_KEY
from ..errors import InputError
from ..evaluation import EvaluationSet, match_classes, task_of
from ..modeling import EvidenceHead, EvidenceModel
from ..modeling.trainable import trainable_values

logger = logging.getLogger(__name__)
# Of a larger training set, only so many images are opened before the first step.
_MAX_CHECKED_IMAGES = 5000


def check_training_sets(cfg: CfgNode, model: EvidenceModel, records: Sequence[Record]) -> None:
    """Refuse classes and evidence that do not fit the model, and images that do not fit labels.

    `records` get the model's class indices, and lose their unknown tags.
    """
    for name in dict.fromkeys(cfg.DATASETS.TRAIN):
        data_set = [record for record in records if record[DATASET_KEY] == name]
        match_classes(model, name, data_set)
        _check_images(name, data_set[:: math.ceil(len(data_set) / _MAX_CHECKED_IMAGES) or 1])
    if cfg.EVIDENCE.HEADS:
        _check_distinct_names(model, records)
    skip_unknown_words(records, model.classes, "DATASETS.TRAIN")
    for record in records:
        try:
            model.classes.resolve(record["evidence"])
        except InputError as error:
            raise InputError(f"DATASETS.TRAIN, {record['file_name']}: {error}") from None


def check_test_sets(cfg: CfgNode, model: EvidenceModel, training_images: Collection[str]) -> None:
    """Refuse a data set of `DATASETS.TEST` that could not be scored after training."""
    for name in cfg.DATASETS.TEST:
        try:
            test_set = EvaluationSet(cfg, name, model, training_images)
            _check_images(name, test_set.records)
            # This names the labels that a measure cannot use.
            test_set.task.scoring(cfg, test_set)
        except InputError as error:
            raise InputError(
                f"{error}\nIt is in DATASETS.TEST. To train without scoring, set that to []."
            ) from None
        test_set.check(ConditionedModel(cfg, model))


def _check_distinct_names(model: EvidenceModel, records: Sequence[Record]) -> None:
    """The heads' tags are the names of an image's labels, so each must name one class."""
    names, labels = model.classes.names, task_of(model).labels
    if len(set(names)) == len(names):
        return
    for index in sorted({index for record in records for index in labels.present(record) or ()}):
        if names.count(names[index]) > 1 and index not in model.classes.background:
            raise InputError(
                f"Two classes of DATASETS.TRAIN are named '{names[index]}'. Rename one of them."
            )


def _check_images(name: str, records: Sequence[Record]) -> None:
    if not MetadataCatalog.get(name).get("public"):
        check_image_sizes(records)


def check_loaded_weights(
    model: EvidenceModel, path: str, unloaded: Sequence[str], *, resumed: bool
) -> None:
    """Refuse a checkpoint that lacks a frozen weight or, for a resumed run, any weight."""
    if len(unloaded) == len(model.state_dict()):
        raise InputError(f"No weight in {path} fits this model. Check MODEL.WEIGHTS.")
    # Missing cross-task functions are trained first.
    unloaded = [key for key in unloaded if not key.startswith(FUNCTIONS_PREFIX)]
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    if needed := [key for key in unloaded if resumed or key in frozen]:
        reason = "is frozen, and would stay untrained. A ready model's config learns new classes"
        reason = "a resumed run needs" if resumed else reason
        raise InputError(f"{path} has no weight that fits {needed[0]}, which {reason}.")
    if unloaded:
        modules = sorted({".".join(key.split(".")[:2]) for key in unloaded})
        logger.info(f"These start untrained, in whole or in part: {', '.join(modules)}")


def has_primary_labels(model: EvidenceModel, records: Sequence[Record]) -> bool:
    """Whether any record has a label of the model's primary task."""
    return any(task_of(model).labels.key in record for record in records)


def check_labels_reach_weights(
    model: EvidenceModel, supervised_heads: Sequence[EvidenceHead], domains: Sequence[str]
) -> None:
    """Refuse a run in which no loss of these heads or domains has an unfrozen weight to move."""
    supervised = {head.in_feature for head in supervised_heads}
    supervised |= {f"predicted_{name}" for name in domains}
    weights = (weight for head in supervised_heads for weight in head.parameters())
    if not supervised & trainable_values(model) and not any(w.requires_grad for w in weights):
        raise InputError(
            "No label of DATASETS.TRAIN reaches a weight that trains. The layers that are not "
            "frozen need other labels. Add those, or shorten EVIDENCE.TRAIN.FROZEN."
        )

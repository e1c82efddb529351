"""The images that a model is scored on, with their evidence and ground truth."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from detectron2.config import CfgNode

from ..conditioning import ConditionedModel
from ..data import add_oracle_tags, build_test_loader, load_test_records, skip_unknown_words
from ..data.class_matching import match_by_name
from ..data.files.coco import Record
from ..errors import InputError
from ..evidence import ClassNames
from ..modeling import EvidenceModel
from .tasks import task_of

_TAG_FIELDS = {"tags", "absent_tags", "tags_exhaustive", "counts"}


def match_classes(model: EvidenceModel, dataset_name: str, records: Sequence[Record]) -> ClassNames:
    """Renumber a data set's records, in place, as the model's classes of the same names.

    Returns:
        The classes that the records now have, with the data set's category ids.
    """
    classes = task_of(model).labels.classes(dataset_name)
    if _are_the_models(classes, model, dataset_name):
        return classes or model.classes
    # A panoptic model's stuff is no class of objects.
    names = model.classes.names[: None if model.classifies_pixels else model.classes.num_things]
    return match_by_name(records, classes, names, dataset_name)


def _are_the_models(classes: ClassNames, model: EvidenceModel, dataset_name: str) -> bool:
    """A model whose classes have no names takes these."""
    if not classes or not model.has_classes:
        return True
    if not model.classes:
        model.set_classes(classes, f"The data set '{dataset_name}'")
    return model.classes.matches(classes.names)


class EvaluationSet:
    """A registered data set as `EVIDENCE.TEST` presents it, without the model's training images."""

    def __init__(
        self, cfg: CfgNode, name: str, model: EvidenceModel, also_trained_on: Collection[str] = ()
    ) -> None:
        self.name, self.task = name, task_of(model)
        self.labels = self.task.labels
        self.oracle_counts: bool = cfg.EVIDENCE.TEST.ORACLE_COUNTS
        self.oracle_tags: bool = cfg.EVIDENCE.TEST.ORACLE_TAGS or self.oracle_counts
        if self.oracle_counts and not self.labels.are_objects:
            raise InputError("Oracle counts are for models that detect objects. Use oracle tags.")
        trained_on = [*model.provenance.get("training_images", []), *also_trained_on]
        self.records, self.left_out = load_test_records(
            cfg, name, trained_on, self.labels, model.num_classes
        )
        self.classes = match_classes(model, name, self.records)
        if len({record["image_id"] for record in self.records}) < len(self.records):
            raise InputError(f"Images of the data set '{name}' share an image_id.")
        for record in self.records if self.oracle_tags else []:
            add_oracle_tags(record, self.labels, model.classes, counted=self.oracle_counts)
        skip_unknown_words(self.records, model.classes, f"'{name}'")
        self._cfg = cfg

    @property
    def oracle(self) -> str:
        """What the ground truth gives as evidence: "counts", "tags" or nothing."""
        return "counts" if self.oracle_counts else "tags" if self.oracle_tags else ""

    @property
    def description(self) -> str:
        """The name, the number of images and the kinds of evidence, for tables."""
        captions = max(len(record["evidence"].captions) for record in self.records)
        tagged = any(r["evidence"].to_dict().keys() & _TAG_FIELDS for r in self.records)
        kinds = {
            "1 caption" if captions == 1 else f"{captions} captions": captions,
            f"oracle {self.oracle}" if self.oracle else "tags": tagged,
            "clicks": any(record["evidence"].has_objects for record in self.records),
            "extra evidence": any(record["evidence"].extra for record in self.records),
        }
        evidence = " and ".join(kind for kind, used in kinds.items() if used) or "no evidence"
        note = f", {self.left_out} training images left out" if self.left_out else ""
        return f"{self.name} ({len(self.records)} images{note}), with {evidence}"

    def check(self, conditioned: ConditionedModel) -> None:
        """Raise `InputError` for any image's bad evidence, before a long run starts."""
        for record in self.records:
            try:
                conditioned.check(evidence := conditioned.resolve(record["evidence"]))
                for claim in evidence.object_claims if "height" in record else ():
                    claim.normalized(record["height"], record["width"])
            except InputError as error:
                raise InputError(
                    f"Data set '{self.name}', {record['file_name']}: {error}"
                ) from None

    def check_classes(self, model: EvidenceModel) -> None:
        """Refuse a further model whose classes are not numbered as the first one's."""
        if not _are_the_models(self.classes, model, self.name):
            raise InputError(
                f"To be compared on '{self.name}', models must have the same classes in the same "
                "order. If only the spelling differs, set EVIDENCE.CLASS_NAMES."
            )

    def batches(self, cfg: CfgNode | None = None, size: int = 1) -> Iterable[list[dict[str, Any]]]:
        """The images as `cfg` reads and resizes them. By default, as this set's own config does."""
        return build_test_loader(cfg or self._cfg, self.records, size)

    @property
    def labelled(self) -> list[dict[str, Any]]:
        """The records that can be scored."""
        return [record for record in self.records if self.labels.key in record]

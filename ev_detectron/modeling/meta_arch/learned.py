"""A model that `learn` has extended: the old one, frozen, with correctors and new heads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from detectron2.layers import batched_nms
from detectron2.structures import Instances, pairwise_iou
from torch import Tensor, nn

from ...errors import InputError
from ...evidence import ClassNames
from ...runtime import Stage
from ..patches.corrector import Corrector, with_new_classes
from ..patches.detections import head_beliefs, head_stages
from ..patches.head import PatchHead
from ..patches.reader import PatchReader
from ..protocol import EARLY_OUTPUTS, BeliefSet, EvidenceModel, class_columns
from ..stages.instances import DETECTOR_OUTPUTS, rescale, with_boxes
from ..stages.label_maps import as_class_logits, logits_at_output_size

# Outside its own domain, DETR finds many an object twice.
_DUPLICATE_IOU = 0.7
# From this raw score on, a new class takes an object from an old one.
_SURE_SCORE = 0.9
_BOX_FIELDS = ("pred_boxes", "scores", "pred_classes")


def check_extensible(model: EvidenceModel) -> None:
    """Raise `InputError` unless a `LearnedModel` can hold it."""
    kind, regions = type(model.network).__name__, _object_beliefs(model)
    if model.task not in ("instances", "sem_seg") or model.classes.num_things is not None:
        raise InputError(f"Only detectors and label-map models learn, and this {kind} is neither.")
    if model.task == "instances" and not (regions and regions.boxes):
        raise InputError(f"To learn, a detector needs a belief set with boxes. {kind} has none.")


def _object_beliefs(model: EvidenceModel) -> BeliefSet | None:
    return next((beliefs for beliefs in model.belief_sets if not beliefs.dense), None)


class LearnedModel(EvidenceModel):
    """Labels some or all of an old model's classes, and new ones. It reads one image at a time.

    Attributes:
        old: the model that it started from, which has classes of its own.
        correctors: applied in order to the old model's class scores.
        heads: for a detector, those that find the new classes.
        new_names: the classes that the old model lacks, in the order of the heads' logits or of a
            label map's further channels. Some may be none of `classes` any more.
    """

    def __init__(
        self,
        old: EvidenceModel,
        classes: ClassNames,
        reader: PatchReader,
        correctors: Sequence[Corrector],
        heads: Sequence[PatchHead],
        new_names: Sequence[str],
        *,
        input_format: str,
        detections_per_image: int = 100,
    ) -> None:
        super().__init__()
        check_extensible(old)
        self.old, self.reader, self.new_names = old, reader, list(new_names)
        self.correctors: Any = nn.ModuleList(correctors)
        self.heads: Any = nn.ModuleList(heads)
        self.input_format, self.detections_per_image = input_format, detections_per_image
        self.task, self.early_outputs = old.task, EARLY_OUTPUTS[old.task]
        self.detections_add_only_masks = bool(heads) or old.detections_add_only_masks
        self.latent_features = [*old.latent_features, "patches"]
        self.classifiers = [*old.classifiers, *(head.cls_score for head in heads)]
        self.init_evidence(len(classes), class_names=classes)
        self.set_classes(classes, "EVIDENCE.CLASS_NAMES")
        self.provenance = {"training_images": old.provenance.get("training_images", [])}
        # By class index, its place among the old classes and then the new ones.
        names = [*old.classes.names, *new_names]
        self.places = {index: names.index(name) for index, name in enumerate(classes.names)}
        if self.task == "sem_seg":
            self.belief_sets = [
                BeliefSet("learned_logits", class_columns(len(classes)), dense=True)
            ]
            return
        regions = _object_beliefs(old)
        assert regions is not None
        self.old_beliefs, kept = regions, self.places.items()
        columns = {i: regions.columns[place] for i, place in kept if place in regions.columns}
        new = [head_beliefs([classes.names.index(name) for name in new_names])] if heads else []
        self.belief_sets = [regions._replace(columns=columns), *new]

    @property
    def object_columns(self) -> dict[int, int]:
        return class_columns(self.num_classes)

    def plain_inputs(self, inputs: Any) -> dict[str, Any]:
        return super().plain_inputs(inputs) | self.old.plain_inputs(inputs)

    def forward(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The plain outputs."""
        return [self.activations([self.plain_inputs(x)])["outputs"][0] for x in batched_inputs]

    def stages(self) -> list[Stage]:
        names = {name: f"old_{name}" for name in ("boxes", "detections", "scores", "outputs")}
        old = [stage.renamed(names) for stage in self.old.stages()]
        reading = self.reader.stages(self.input_format)
        if self.task == "instances":
            return [*reading, *self._with_correction(old), *self._object_stages()]
        source = "old_scores" if self.old.offers("scores") else "old_outputs"
        return [
            *reading,
            *old,
            Stage([source, "patches"], "all_logits", self._all_logits, self.correctors),
            Stage(["all_logits"], "learned_logits", self.kept_logits),
            Stage(["learned_logits"], "scores", lambda logits: [{"sem_seg": logits[0]}]),
            Stage(["inputs", "scores"], "outputs", logits_at_output_size),
        ]

    def _with_correction(self, stages: list[Stage]) -> list[Stage]:
        """The old stages, with the correctors between the class scores and what reads those."""
        name, boxes = self.old_beliefs.name, str(self.old_beliefs.boxes)
        if not self.correctors:
            return stages
        stages = [
            stage.renamed({name: f"old_{name}"}) if name in stage.output_names else stage
            for stage in stages
        ]
        made = (i for i, s in enumerate(stages) if {f"old_{name}", boxes} & set(s.output_names))
        ready = max(made) + 1
        # A stage that reads the scores may stand before the one that makes their boxes.
        early = [stage for stage in stages[:ready] if name not in stage.inputs]
        late = [stage for stage in stages[:ready] if name in stage.inputs] + stages[ready:]
        correct = Stage([f"old_{name}", boxes, "patches"], name, self._corrected, self.correctors)
        return [*early, correct, *(_always_edited(stage, name) for stage in late)]

    def _corrected(self, logits: Tensor, boxes: Tensor, patches: Tensor) -> Tensor:
        for corrector in self.correctors:
            logits = corrector.correct_regions(self.old_beliefs, logits, boxes, patches[0])
        return logits

    def _object_stages(self) -> list[Stage]:
        detections = "old_detections" if self.old.offers("detections") else "old_outputs"
        boxes = "old_boxes" if self.old.offers("boxes") else detections
        if not self.heads:
            return [
                Stage([boxes], "boxes", self._kept_objects),
                Stage([detections], "detections", self._kept_objects),
                DETECTOR_OUTPUTS,
            ]
        return [
            *head_stages(self.heads, self.belief_sets[1], self.detections_per_image),
            Stage([boxes, "patch_detections"], "boxes", self._joined),
            # The old model has no masks for the new classes.
            Stage(["boxes"], "detections", list),
            DETECTOR_OUTPUTS,
        ]

    def _kept_objects(self, outputs: list[dict]) -> list[dict]:
        """The old model's objects of the classes that are kept, with their present indices."""
        found = with_boxes(outputs[0]["instances"])
        index_at = {place: index for index, place in self.places.items()}
        indices = [index_at.get(place, -1) for place in range(self.old.num_classes)]
        found.pred_classes = found.pred_classes.new_tensor(indices)[found.pred_classes]
        found = found[found.pred_classes >= 0]
        if self.correctors:
            boxes = found.pred_boxes.tensor
            found = found[batched_nms(boxes, found.scores, found.pred_classes, _DUPLICATE_IOU)]
        return [{"instances": found}]

    def _joined(self, old: list[dict], new: list[dict]) -> list[dict]:
        first, second = self._kept_objects(old)[0]["instances"], new[0]["instances"]
        boxes = Instances(first.image_size, **{name: first.get(name) for name in _BOX_FIELDS})
        first = rescale(boxes, *second.image_size)
        # The old model had to call a balloon something, and is often sure that it is a ball.
        sure = second[second.scores > _SURE_SCORE]
        is_same = pairwise_iou(first.pred_boxes, sure.pred_boxes) > _DUPLICATE_IOU
        first.scores = first.scores * (1 - is_same * sure.scores).prod(dim=1)
        found = Instances.cat([first, second])
        order = found.scores.argsort(descending=True, stable=True)
        return [{"instances": found[order[: self.detections_per_image]]}]

    def _all_logits(self, outputs: list[dict], patches: Tensor) -> Tensor:
        """(old and new classes, H, W)."""
        logits = outputs[0]["sem_seg"]
        logits = logits if self.old.offers("scores") else as_class_logits(logits)
        for corrector in self.correctors:
            logits = corrector.correct_pixels(logits, patches[0])
        return with_new_classes(logits, self.old.num_classes + len(self.new_names))

    def kept_logits(self, all_logits: Tensor) -> Tensor:
        """(1, classes, H, W). The background takes the classes that are left out."""
        kept = all_logits[list(self.places.values())]
        left_out = sorted(set(range(len(all_logits))) - set(self.places.values()))
        for index in sorted(self.classes.background)[: len(left_out) > 0]:
            kept[index] = all_logits[[self.places[index], *left_out]].logsumexp(dim=0)
        return kept[None]


def _always_edited(stage: Stage, name: str) -> Stage:
    """A stage that asks whether the value `name` was edited is told that it was."""
    if name not in stage.edit_flags:
        return stage
    place = len(stage.inputs) + list(stage.edit_flags).index(name)
    return replace(stage, run=partial(_with_true_at, place, stage.run))


def _with_true_at(place: int, run: Any, *inputs: Any) -> Any:
    return run(*inputs[:place], True, *inputs[place + 1 :])

"""The method that applies `objects` and `absent_objects`. It follows every other one."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, partial
from itertools import count
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from torch.nn import functional as F

from ...errors import InputError, require
from ...evidence import ResolvedEvidence
from ...evidence.objects import ObjectClaim
from ...modeling import BeliefSet, EvidenceModel
from ...modeling.protocol import class_columns
from ...modeling.refiners import REFINER_REGISTRY, MaskRefiner, Refinement
from ...modeling.stages.instances import output_size, rescale, with_boxes
from ...runtime import Activations, Graph
from ..method import CONDITIONING_REGISTRY, ConditioningMethod
from .detections import Detections
from .label_maps import LabelMap
from .likeness import Looks
from .placing import Placer
from .proposals import Proposals

# The key in `Activations.memo` of the `Placement`s that the last evidence gave.
PLACED = "placed"


@CONDITIONING_REGISTRY.register()
class ObjectsMethod(ConditioningMethod):
    """Gives each click or box one object, removes rejected ones, and rescores their look-alikes."""

    name = "objects"

    def __init__(self, cfg: CfgNode, model: EvidenceModel) -> None:
        super().__init__(cfg, model)
        self._cfg, self._options = cfg, cfg.EVIDENCE.OBJECTS
        gains = ("PRESENT", "RISE", "FALL", "PIXEL_RISE", "PIXEL_FALL")
        demands = {f"{key} must be from 0 to 20": 0 <= self._options[key] <= 20 for key in gains}
        require("EVIDENCE.OBJECTS.", demands)

    @classmethod
    def lacks(cls, model: EvidenceModel) -> str | None:
        labels = model.task != "caption" and model.has_classes
        return None if labels else "objects or a label map"

    def uses(self, evidence: ResolvedEvidence) -> bool:
        return evidence.has_objects

    def __call__(self, activations: Activations, evidence: ResolvedEvidence) -> Activations:
        (inputs,) = activations["inputs"]
        size = output_size(inputs, inputs["image"].shape[-2:])
        claims = [claim.normalized(*size) for claim in evidence.object_claims]
        placer = self.placer(activations)
        looks = _kept(activations, "looks", partial(Looks, placer.image))
        instances, logits = self._instances(activations), self._label_map(activations)
        new = range(len(evidence.classes), len(evidence.classes) + len(evidence.new_classes))
        object_columns, pixel_columns = self._columns(instances is not None, logits is not None)

        def proposals_for(claim: ObjectClaim) -> Proposals:
            if claim.class_index in new:
                return Proposals(np.zeros((0, 4)), np.zeros((0, 1)), np.zeros(0, bool))
            if logits is not None and (instances is None or claim.class_index in pixel_columns):
                # The background is no object's outline.
                background = evidence.classes.background
                things = {i: column for i, column in pixel_columns.items() if i not in background}
                return Proposals.of_label_map(claim, logits, things)
            return self.proposals(activations, claim)

        unnamed = {*evidence.known_tags.absent, *evidence.classes.background}
        allowed = sorted({*(object_columns or pixel_columns)} - unnamed)
        indices = {column: index for index, column in object_columns.items()}
        labels = self.detections(activations).labels if object_columns else []
        placed = placer(claims, proposals_for, allowed, [(indices[c], mask) for c, mask in labels])
        activations.memo[PLACED] = placed
        absent = [claim for claim in claims if not claim.present]
        edits = {}
        if instances is not None:
            columns = _followed_by(object_columns, new)
            exact = [i for i, claim in evidence.claims.items() if claim.exact and i in columns]
            corrected = self.detections(activations).corrected(
                _renumbered(placed, columns),
                _renumbered(absent, columns),
                looks,
                self._options,
                [columns[index] for index in exact],
            )
            is_last = self._instances_name == "outputs"
            if is_last or (self.model.outputs_keep_size and not self.model.refinement):
                corrected = rescale(corrected, *instances.image_size)
            edits[self._instances_name] = partial(_with, "instances", corrected)
        if logits is not None:
            columns = _followed_by(pixel_columns, new if instances is None else ())
            painted = [placement for placement in placed if placement.class_index in columns]
            label_map = LabelMap(logits, columns, evidence.classes.background, placer)
            logits = label_map.corrected(painted, absent, looks, self._options)
            edits[self._label_map_name] = partial(_with, "sem_seg", logits)
        return activations.vary(edits=edits)

    def placer(self, activations: Activations) -> Placer:
        """That of an image. Without a refiner of the model's, the first call encodes the photo."""

        def build() -> Placer:
            values = activations
            if not self.model.refinement:
                stages = self._segmenter.image_stages(self.model)
                graph = Graph(self.model, stages, activations.graph.backend)
                values = Activations(graph, {"inputs": activations["inputs"]})
            return Placer(values["refiner_image"][0], self._options.CHOOSER)

        return _kept(activations, "placer", build)

    def detections(self, activations: Activations) -> Detections:
        """A detector's, before any click."""
        instances, refinement = self._instances(activations), self.model.refinement
        kept = activations.memo.get("detections")
        if not kept or kept[0] is not instances:
            if refinement:
                candidates = activations["candidates"][0]["candidates"]
                found = Detections.of_refiner(candidates, refinement.calibration)
            else:
                size = self.placer(activations).image.size
                found = Detections.of_model(with_boxes(instances), size)
            kept = activations.memo["detections"] = instances, found
        return kept[1]

    def proposals(self, activations: Activations, claim: ObjectClaim) -> Proposals:
        """A detector's regions for a claim, with scores that are under its threshold too."""
        sets = [b for b in self.model.belief_sets if b.boxes and not b.dense and not b.augmented]
        if by_set := [
            Proposals.of_regions(
                claim, b.probabilities(activations[b.name]), activations[str(b.boxes)], b.columns
            )
            for b in sets
        ]:
            return Proposals.joined(by_set)
        found, classes = self.detections(activations), self.model.num_classes
        one_hot = F.one_hot(torch.from_numpy(found.classes).long(), classes)
        probabilities = one_hot * torch.from_numpy(found.scores)[:, None]
        boxes = torch.from_numpy(found.boxes)
        return Proposals.of_regions(claim, probabilities, boxes, class_columns(classes))

    @cached_property
    def _segmenter(self) -> Refinement:
        name, options = self._options.REFINER, self._cfg.EVIDENCE.REFINER
        load = partial(_shared_refiner, REFINER_REGISTRY.get(name), options.dump())
        return Refinement(name, load, input_format=self._cfg.INPUT.FORMAT)

    @cached_property
    def _instances_name(self) -> str:
        """The value of the graph that has the detections last."""
        if self.model.refinement:
            return "refined"
        return "detections" if self.model.offers("detections") else "outputs"

    @cached_property
    def _label_map_name(self) -> str:
        return "scores" if self.model.offers("scores") else "outputs"

    def _instances(self, activations: Activations) -> Instances | None:
        if self.model.task != "instances":
            return None
        return activations[self._instances_name][0].get("instances")

    def _label_map(self, activations: Activations) -> torch.Tensor | None:
        if not self.model.classifies_pixels and not self._pixel_beliefs:
            return None
        return activations[self._label_map_name][0].get("sem_seg")

    @cached_property
    def _pixel_beliefs(self) -> BeliefSet | None:
        return next((b for b in self.model.belief_sets if b.dense and not b.augmented), None)

    def _columns(self, *has_outputs: bool) -> list[Mapping[int, int]]:
        """By class index, its number among the objects' classes, and among the label map's."""
        if not any(has_outputs):
            raise InputError("'objects' need a model that returns 'instances' or 'sem_seg'.")
        pixels = self._pixel_beliefs
        of_pixels = pixels.columns if pixels else class_columns(self.model.num_classes)
        both = zip((self.model.object_columns, of_pixels), has_outputs, strict=True)
        return [columns if is_there else {} for columns, is_there in both]


@cache
def _shared_refiner(kind: type[MaskRefiner], options: str) -> MaskRefiner:
    """One for all the models and settings of a comparison."""
    return kind(CfgNode.load_cfg(options))


def _kept(activations: Activations, key: str, build: Callable[[], Any]) -> Any:
    if key not in activations.memo:
        activations.memo[key] = build()
    return activations.memo[key]


def _followed_by(columns: Mapping[int, int], new: Iterable[int]) -> dict[int, int]:
    return dict(columns) | dict(zip(new, count(max(columns.values()) + 1), strict=False))


def _renumbered(entries: list[Any], columns: Mapping[int, int]) -> list[Any]:
    """Those that are about a detector's classes, with the numbers that its outputs use."""
    numbers: dict[Any, Any] = {None: None, **columns}
    known = (entry for entry in entries if entry.class_index in numbers)
    return [entry._replace(class_index=numbers[entry.class_index]) for entry in known]


def _with(key: str, value: Any, outputs: list[dict]) -> list[dict]:
    return [{**outputs[0], key: value}]

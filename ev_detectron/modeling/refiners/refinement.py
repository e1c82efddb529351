"""The stages that follow a detector's own: masks from a refiner, and calibrated scores.

"inputs" lead to "refiner_image". That and the detections lead to "candidates", to "refined" and to
"outputs". "refined" takes the place of the early outputs, and "unrefined" has the
model's own detections.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...errors import InputError
from ...runtime import Stage
from ...runtime.parameters import device_of
from ..stages.instances import at_output_size, with_boxes
from .base import MaskRefiner
from .calibration import ScoreCalibration
from .image import RefinerImage, mask_size, rgb_photo
from .labels import Candidates

if TYPE_CHECKING:
    from ..protocol import EvidenceModel


class Refinement:
    """A refiner for one detector. It is no part of the detector's weights.

    Attributes:
        name: the refiner's name in the registry.
        calibration: without one, detections keep the model's scores.
    """

    def __init__(
        self,
        name: str,
        load: Callable[[], MaskRefiner],
        calibration: ScoreCalibration | None = None,
        *,
        min_score: float = 0.0,
        input_format: str = "BGR",
        box_weights: Mapping[int, float] | None = None,
    ) -> None:
        """
        Args:
            load: is called for the first image, as exporting stored results needs no refiner.
            min_score: see `EVIDENCE.REFINER.MIN_SCORE`.
            input_format: of an input's "image", which is read if it has no "refiner_photo".
            box_weights: `EVIDENCE.REFINER.BOX_WEIGHTS`, by class index.
        """
        self.name, self.calibration, self._load = name, calibration, load
        self._min_score, self._input_format = min_score, input_format
        self._box_weights = box_weights or {}

    @cached_property
    def refiner(self) -> MaskRefiner:
        """The segmenter, which is loaded on first use."""
        return self._load()

    def share_refiner(self, other: "Refinement") -> None:
        """Use the segmenter of one with the same settings, in place of loading another."""
        self._load = lambda: other.refiner

    def stages(self, model: "EvidenceModel", stages: Sequence[Stage]) -> list[Stage]:
        """The model's `stages` and the refiner's. "outputs" then hold the refined detections."""
        early = "detections" in model.early_outputs
        last = next(stage for stage in stages if "outputs" in stage.output_names)
        others = [stage for stage in stages if stage is not last]
        unrefined = "detections" if early else "model_outputs"
        # The model's mask head need not run at all.
        source = "boxes" if model.detections_add_only_masks else unrefined
        refining = [
            Stage([unrefined], "unrefined", _upright_instances),
            *self.image_stages(model),
            # Class indices, each with PRESENT or COUNTED. A method edits it.
            Stage([], "claims", dict),
            Stage(["refiner_image", source, "claims"], "candidates", self._segment),
            Stage(["candidates"], "refined", self._refine),
        ]
        if early and "detections" in last.inputs:
            # Masks of the model's own are then never pasted, and a panoptic map gets the new ones.
            inputs = ["refined" if name == "detections" else name for name in last.inputs]
            return [*others, *refining, replace(last, inputs=inputs)]
        merge = Stage(["inputs", "model_outputs", "refined"], "outputs", _merged)
        return [*others, last.renamed({"outputs": "model_outputs"}), *refining, merge]

    def image_stages(self, model: "EvidenceModel") -> list[Stage]:
        """From "inputs" to "refiner_image", on the device of `model`."""
        read = ["refiner", "inputs", "refiner_photos", "refiner_features"]
        return [
            Stage([], "refiner", lambda: self.refiner.to(device_of(model))),
            Stage(["inputs"], "refiner_photos", self._photos),
            Stage(["refiner", "refiner_photos"], "refiner_features", _encode, heavy=True),
            Stage(read, "refiner_image", _images),
        ]

    def _photos(self, inputs: list[dict[str, Any]]) -> list[Tensor]:
        return [rgb_photo(record, self._input_format) for record in inputs]

    def _segment(
        self, images: list[RefinerImage], detections: list[dict], claims: Mapping[int, int]
    ) -> list[dict[str, Candidates]]:
        segmented = []
        for image, output in zip(images, _upright_instances(detections), strict=True):
            scores, order = output["instances"].scores.sort(descending=True, stable=True)
            kept = output["instances"][order[scores >= self._min_score]]
            segmented.append({"candidates": image.candidates(kept, claims, self._box_weights)})
        return segmented

    def _refine(self, images: list[dict[str, Candidates]]) -> list[dict[str, Instances]]:
        return [{"instances": image["candidates"].labelled(self.calibration)} for image in images]


def _encode(refiner: MaskRefiner, photos: list[Tensor]) -> list[list[Tensor]]:
    return [refiner.encode(photo) for photo in photos]


def _images(
    refiner: MaskRefiner, inputs: list[dict], photos: list[Tensor], features: list[list[Tensor]]
) -> list[RefinerImage]:
    return [
        RefinerImage(refiner, photo, levels, mask_size(record), {}, {})
        for record, photo, levels in zip(inputs, photos, features, strict=True)
    ]


def _upright_instances(outputs: list[dict]) -> list[dict[str, Instances]]:
    found = [with_boxes(output["instances"]) for output in outputs if "instances" in output]
    boxes = [instances.get_fields().get("pred_boxes") for instances in found]
    if not found or any(type(of_image) is not Boxes for of_image in boxes):
        raise InputError("A mask refiner needs a model that returns objects with upright boxes.")
    return [{"instances": instances} for instances in found]


def _merged(inputs: list[dict], outputs: list[dict], refined: list[dict]) -> list[dict]:
    pairs = zip(outputs, at_output_size(inputs, refined), strict=True)
    return [output | instances for output, instances in pairs]

"""The stages that follow a detector's own: masks from a refiner, and calibrated scores.

"inputs" -> "refiner_image" --+
"detections" -----------------+-> "candidates" -> "refined" -> "outputs"

"refined" takes the place of the early outputs, and "unrefined" is what "detections" was.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from detectron2.structures.boxes import matched_pairwise_iou
from torch import Tensor

from ...errors import InputError
from ...runtime import Stage
from ...runtime.parameters import device_of
from ..stages.instances import at_output_size, copy_instances, normalized_boxes, rescale, with_boxes
from .base import MaskRefiner
from .calibration import UNCLAIMED, ScoreCalibration, calibration_features
from .labels import Candidates
from .masks import Mask, overlaps

if TYPE_CHECKING:
    from ..protocol import EvidenceModel

# The longer side of the masks before they are resized to the output.
_MASK_SIDE = 1024
# A close-up costs a pass of the encoder, so only the best likely detections get one.
_CLOSE_UP_SCORE, _MOST_CLOSE_UPS = 0.5, 12
_MOST_KEPT_MASKS = 500


class RefinerImage(NamedTuple):
    """An image that the refiner has encoded.

    Attributes:
        photo: (3, H, W) RGB bytes on the CPU.
        size: the height and width of its masks.
        masks, close_ups: by box, what the refiner has answered so far. Further evidence reuses it.
    """

    photo: Tensor
    features: list[Tensor]
    size: tuple[int, int]
    masks: dict[tuple[float, ...], tuple[Mask, float]]
    close_ups: dict[tuple[float, ...], Mask | None]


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
    ) -> None:
        """
        Args:
            load: is called for the first image, as exporting stored results needs no refiner.
            min_score: see `EVIDENCE.REFINER.MIN_SCORE`.
            input_format: of an input's "image", which is read if it has no "refiner_photo".
        """
        self.name, self.calibration, self._load = name, calibration, load
        self._min_score, self._input_format = min_score, input_format

    @cached_property
    def refiner(self) -> MaskRefiner:
        """The segmenter, which is loaded on first use."""
        return self._load()

    def stages(self, model: "EvidenceModel", stages: Sequence[Stage]) -> list[Stage]:
        """The model's `stages` and the refiner's. "outputs" then hold the refined detections."""
        early = "detections" in model.early_outputs
        last = next(stage for stage in stages if "outputs" in stage.output_names)
        others = [stage for stage in stages if stage is not last]
        unrefined = "detections" if early else "model_outputs"
        # The model's mask head need not run at all.
        source = "boxes" if model.detections_add_only_masks else unrefined
        refining = [
            Stage(
                [unrefined],
                "unrefined",
                lambda images: [{"instances": _instances_of(i)} for i in images],
            ),
            Stage([], "refiner", lambda: self.refiner.to(device_of(model))),
            Stage(["refiner", "inputs"], "refiner_image", self._encode, heavy=True),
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
        return [*others, _renamed(last, "outputs", "model_outputs"), *refining, merge]

    def _encode(self, refiner: MaskRefiner, inputs: list[dict[str, Any]]) -> list[RefinerImage]:
        images = []
        for record in inputs:
            if (photo := record.get("refiner_photo")) is None:
                photo = record["image"].float().round().clamp(0, 255).byte().expand(3, -1, -1)
                photo = photo.flip(0) if self._input_format == "BGR" else photo
            size = tuple(record["image"].shape[-2:])
            if "height" in record and "width" in record:
                scale = min(_MASK_SIDE / max(record["height"], record["width"]), 1)
                size = tuple(max(round(record[side] * scale), 1) for side in ("height", "width"))
            images.append(RefinerImage(photo.cpu(), refiner.encode(photo.cpu()), size, {}, {}))
        return images

    def _segment(
        self, images: list[RefinerImage], detections: list[dict], claims: Mapping[int, int]
    ) -> list[dict[str, Candidates]]:
        pairs = zip(images, map(_instances_of, detections), strict=True)
        return [{"candidates": self._candidates(*pair, claims)} for pair in pairs]

    def _candidates(
        self, image: RefinerImage, detected: Instances, claims: Mapping[int, int]
    ) -> Candidates:
        order = detected.scores.argsort(descending=True, stable=True)
        detected = copy_instances(detected)
        detected.get_fields().pop("pred_masks", None)
        # This also clips the boxes, and drops the empty ones.
        instances = rescale(detected[order[detected.scores[order] >= self._min_score]], *image.size)

        detector_boxes, scores = (
            instances.pred_boxes.tensor,
            instances.scores.detach().float().cpu(),
        )
        boxes = list(map(tuple, normalized_boxes(detector_boxes.cpu(), image.size).tolist()))
        answers = self._answers(image, boxes, scores.tolist())
        masks = [answers[box][0] for box in boxes]
        predicted_ious = np.array([answers[box][1] for box in boxes])
        mask_boxes = detector_boxes.new_tensor([mask.box for mask in masks]).view(-1, 4)
        box_ious = matched_pairwise_iou(instances.pred_boxes, Boxes(mask_boxes)).cpu().numpy()
        # The errors of the two boxes are partly independent.
        instances.pred_boxes = Boxes((detector_boxes + mask_boxes) / 2)
        classes = instances.pred_classes.cpu().numpy()
        with_better = np.tril(overlaps(masks) * (classes[:, None] == classes), -1)
        features = calibration_features(
            scores.numpy(), predicted_ious, box_ious, with_better.max(axis=1, initial=0)
        )
        claimed = np.array([claims.get(index, UNCLAIMED) for index in classes.tolist()], int)
        return Candidates(instances, masks, features, claimed)

    def _answers(
        self, image: RefinerImage, boxes: list[tuple], scores: list[float]
    ) -> dict[tuple, tuple[Mask, float]]:
        """The mask and predicted IoU for each of `boxes`, of which the best are first."""
        if len(image.masks) > _MOST_KEPT_MASKS:
            # Gradient steps move the boxes, so each new piece of evidence adds to them.
            image.masks.clear()
            image.close_ups.clear()
        best = dict(zip(reversed(boxes), reversed(scores), strict=True))
        wanted = list(dict.fromkeys(boxes))
        new = [box for box in wanted if box not in image.masks]
        segments = self.refiner.segment(image.features, torch.tensor(new)) if new else []
        for box, segment in zip(new, segments, strict=True):
            mask = Mask.from_segment(segment, box, image.size)
            image.masks[box] = mask, float(segment.predicted_iou)

        answers, close_ups = {box: image.masks[box] for box in wanted}, 0
        for box in wanted:
            if best[box] < _CLOSE_UP_SCORE or close_ups == _MOST_CLOSE_UPS:
                break
            if box not in image.close_ups:
                closer = self.refiner.close_up(image.photo, box)
                image.close_ups[box] = closer and Mask.from_segment(closer, box, image.size)
            if sharper := image.close_ups[box]:
                # The first estimate of the IoU stays, so that one calibration serves all photos.
                answers[box], close_ups = (sharper, answers[box][1]), close_ups + 1
        return answers

    def _refine(self, images: list[dict[str, Candidates]]) -> list[dict[str, Instances]]:
        return [{"instances": image["candidates"].labelled(self.calibration)} for image in images]


def _instances_of(output: dict[str, Any]) -> Instances:
    instances = with_boxes(output["instances"]) if "instances" in output else None
    if instances is None or type(instances.get_fields().get("pred_boxes")) is not Boxes:
        raise InputError(
            "A mask refiner needs a model that returns 'instances' with upright boxes."
        )
    return instances


def _renamed(stage: Stage, old: str, new: str) -> Stage:
    if isinstance(stage.outputs, str):
        return replace(stage, outputs=new)

    def run(*inputs: Any) -> dict[str, Any]:
        return {new if name == old else name: v for name, v in stage.run(*inputs).items()}

    return replace(stage, outputs=[new if n == old else n for n in stage.outputs], run=run)


def _merged(inputs: list[dict], outputs: list[dict], refined: list[dict]) -> list[dict]:
    pairs = zip(outputs, at_output_size(inputs, refined), strict=True)
    return [output | instances for output, instances in pairs]

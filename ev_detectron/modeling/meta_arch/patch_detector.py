"""A light detector on frozen DINOv2, which learns new classes from a few objects."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.data.detection_utils import annotations_to_instances
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Instances
from torch import Tensor, nn

from ...data.files.images import open_image
from ...data.mapper import refiner_photo
from ...errors import require
from ...evidence import ClassNames
from ...runtime import Activations, Stage
from ..patches.detections import head_beliefs, head_stages
from ..patches.head import PatchHead
from ..patches.losses import Targets, head_losses, initialize
from ..patches.reader import PIXEL_MEAN, PIXEL_STD, PatchReader, PatchView
from ..protocol import configured_classes
from ..refiners.image import rgb_photo
from ..stages.instances import DETECTOR_OUTPUTS, normalized_boxes
from ..trainable import Batch, TrainableModel

# Training starts from the statistics of so many images of each class.
_IMAGES_PER_CLASS = 8


@META_ARCH_REGISTRY.register()
class PatchDetector(TrainableModel):
    """Predicts boxes, one image at a time. A refiner gives it masks."""

    early_outputs = ("detections", "boxes")
    detections_add_only_masks = True
    latent_features = ("patches",)

    @configurable
    def __init__(
        self,
        *,
        patches: int,
        head_classes: Sequence[int],
        class_names: Sequence[str] | ClassNames = (),
        detections_per_image: int = 100,
        input_format: str = "RGB",
        training_cfg: CfgNode | None = None,
    ) -> None:
        """Build the model from its sizes, or from a config.

        Args:
            patches: how many DINOv2 reads of each image.
            head_classes: the number of classes of each head, in the order of the classes.
            training_cfg: see `configure_training`.
        """
        super().__init__()
        self.reader = PatchReader(patches)
        heads = list(map(PatchHead, head_classes))
        self.heads: Any = nn.ModuleList(heads)
        self.detections_per_image, self.input_format = detections_per_image, input_format
        self.set_pixel_statistics(PIXEL_MEAN, PIXEL_STD)
        self.init_evidence(sum(head_classes), class_names=class_names)
        self.belief_sets = [head_beliefs(range(self.num_classes))]
        self.classifiers = [head.cls_score for head in heads]
        self.configure_training(training_cfg)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        demands = {
            "MODEL.PATCHES.COUNT to be 16 or more": cfg.MODEL.PATCHES.COUNT >= 16,
            "EVIDENCE.HEADS to be empty": not cfg.EVIDENCE.HEADS,
        }
        require("PatchDetector needs ", demands)
        return {
            "patches": cfg.MODEL.PATCHES.COUNT,
            "head_classes": [*map(len, cfg.MODEL.PATCHES.HEADS)]
            or [cfg.MODEL.ROI_HEADS.NUM_CLASSES],
            "class_names": configured_classes(cfg),
            "detections_per_image": cfg.TEST.DETECTIONS_PER_IMAGE,
            "input_format": cfg.INPUT.FORMAT,
            "training_cfg": cfg,
        }

    def stages(self) -> list[Stage]:
        return [
            *self.reader.stages(self.input_format),
            *head_stages(self.heads, self.belief_sets[0], self.detections_per_image),
            Stage(["patch_detections"], "boxes", list),
            Stage(["boxes"], "detections", list),
            DETECTOR_OUTPUTS,
        ]

    def forward(self, batched_inputs: Batch, known: Mapping[str, Any] | None = None) -> Any:
        if self.training:
            return super().forward(batched_inputs, known)
        return [TrainableModel.forward(self, [inputs])[0] for inputs in batched_inputs]

    def prepare(self, training_records: Sequence[dict[str, Any]]) -> None:
        """Set an untrained head's statistics and prototypes, from a few images of each class."""
        require("PatchDetector ", {"trains only with one head": len(self.heads) == 1})
        if self.heads[0].prototypes.any():
            return
        chosen: dict[str, dict[str, Any]] = {}
        for index in range(self.num_classes):
            showing = [
                record
                for record in training_records
                if any(found["category_id"] == index for found in record.get("annotations", ()))
            ]
            chosen |= {record["file_name"]: record for record in showing[:_IMAGES_PER_CLASS]}
        examples = []
        for path, record in chosen.items():
            boxes = [
                {key: found[key] for key in ("bbox", "bbox_mode", "category_id")}
                for found in record["annotations"]
            ]
            photo = open_image(path, (record["width"], record["height"]))
            objects = annotations_to_instances(boxes, (photo.height, photo.width))
            examples.append(self._example(refiner_photo(photo), objects))
        initialize(self.heads[0], examples)

    def losses(self, values: Activations) -> dict[str, Tensor]:
        """The mean of `head_losses`. An image without "instances" adds nothing."""
        by_image = []
        for inputs in values["inputs"]:
            photo = rgb_photo(inputs, self.input_format)
            example = self._example(photo, inputs.get("instances"))
            # bfloat16 would place a box's side only to within a few pixels.
            with torch.autocast(self.pixel_mean.device.type, enabled=False):
                by_image.append(head_losses(self.heads[0], *example))
        return {name: torch.stack([x[name] for x in by_image]).mean() for name in by_image[0]}

    def _example(self, photo: Tensor, objects: Instances | None) -> tuple[PatchView, Targets]:
        view = PatchView(*(part.float() for part in self.reader(photo)))
        boxes, classes = torch.zeros(0, 4), torch.zeros(0, dtype=torch.long)
        if objects is not None:
            boxes = normalized_boxes(objects.gt_boxes.tensor, objects.image_size)
            classes = objects.gt_classes
        known = torch.full((self.num_classes, *view.patches.shape[1:]), objects is not None)
        targets = boxes, classes, torch.ones(len(boxes)), known
        return view, Targets(*(part.to(view.patches.device) for part in targets))

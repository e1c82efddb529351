"""What the adapters for torchvision and Transformers share. Their stages take one image at a time.

They leave pre- and post-processing to the library, and put the beliefs between the two.
"""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...errors import InputError
from ...evidence import ClassNames
from ...runtime import Stage
from ...runtime.parameters import device_of
from ..layers.unet import resized
from ..protocol import BeliefSet, class_columns
from ..stages.instances import output_size, rescale
from ..stages.views import View
from .base import StockModel
from .label_names import category_ids, labels_for, used_labels

# The longer side up to which a label map is enlarged for clicks and commands. All the logits of a
# large photo would take gigabytes.
_SCORES_SIDE = 640


class LibraryModel(StockModel):
    """Gives Detectron2's inputs and outputs to a model that has other ones.

    Attributes:
        num_labels: how many labels the library numbers, used or not.
        label_names: the name of each, if the model has them.
        input_format: "BGR" or "RGB", of an input's "image".
        processor: what prepares an RGB image, unless the model does so itself.
    """

    label_names: Sequence[str] = ()
    input_format = "BGR"
    processor: Any = None

    def __init__(self, network: Any, num_labels: int) -> None:
        super().__init__(network, num_labels)
        self.num_labels = num_labels

    def set_views(self, views: Sequence[View]) -> None:
        if any(view.is_augmented for view in views):
            raise InputError(f"TEST.AUG.ENABLED does not apply to a {type(self.stock).__name__}.")

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        """The outputs with no evidence."""
        return [self.activations([inputs])["outputs"][0] for inputs in batched_inputs]

    def rgb_image(self, inputs: list[dict]) -> Tensor:
        """The (3, H, W) image from 0 to 255, on the model's device."""
        image = inputs[0]["image"].to(device_of(self.stock))
        return image.flip(0) if self.input_format == "BGR" else image

    def unit_image(self, inputs: list[dict]) -> Tensor:
        """The same from 0 to 1, in the type of the model's weights."""
        return (self.rgb_image(inputs) / 255).to(next(self.stock.parameters()).dtype)

    def miscounted(self, count: int, source: str) -> InputError:
        """The error for a list of `count` names that does not fit the labels."""
        return InputError(
            f"{source} names {count} classes, but the {type(self.stock).__name__} has "
            f"{self.num_labels} labels. Name them all in order, with any background and 'N/A'."
        )


class LibraryDetector(LibraryModel):
    """A detector that scores labels for each of many regions.

    Attributes:
        labels: by class index, the library's label.
        keeps_labels: whether a list of all the labels' names is taken whole, so that
            `pred_classes` index it. Otherwise those that stand for no class are left out.
        sigmoid, nms_iou: see `BeliefSet`.
        background_label: that of a softmax's background, unless it comes after all the labels.
    """

    early_outputs = ("detections", "boxes")
    keeps_labels = False
    sigmoid = False
    nms_iou = 1.0
    background_label: int | None = None

    def __init__(self, network: Any, num_labels: int) -> None:
        super().__init__(network, num_labels)
        self._set_labels(range(num_labels))

    def _set_labels(self, labels: Sequence[int]) -> None:
        self.labels, self.num_classes = list(labels), len(labels)
        columns = {i: i for i, label in enumerate(labels) if label != self.background_label}
        beliefs = BeliefSet("class_logits", columns, sigmoid=self.sigmoid, boxes="region_boxes")
        self.belief_sets = [beliefs._replace(nms_iou=self.nms_iou)]

    def set_classes(self, classes: ClassNames, source: str) -> None:
        """Takes a name for each label, or for each that stands for a class."""
        names = classes.names
        if len(names) == self.num_labels:
            labels = [label for label in used_labels(names) if label != self.background_label]
            if self.keeps_labels:
                # A caption must not be read as naming "N/A" or the background.
                names = [n if i in labels else f"unused_{i}" for i, n in enumerate(names)]
                labels = list(range(self.num_labels))
            else:
                names = [names[label] for label in labels]
        elif len(names) == len(used := used_labels(self.label_names)):
            labels = used
        else:
            labels = labels_for(len(names), self.num_labels) or []
        if not labels:
            raise self.miscounted(len(classes), source)
        self._set_labels(labels)
        # Those of a data set stay. Ids that count from 1 are only the default.
        ids = classes.category_ids
        if len(ids) != len(labels) or ids == ClassNames(names).category_ids:
            ids = category_ids(names, labels)
        super().set_classes(ClassNames(names, ids), source)

    def scoring_stages(self) -> list[Stage]:
        """From "inputs" to "label_logits" and "label_boxes". See `BeliefSet` for their shapes."""
        raise NotImplementedError

    def selecting_stages(self) -> list[Stage]:
        """From "final_logits", the "label_logits" after any evidence, to the early outputs."""
        raise NotImplementedError

    def at_output_size(self, detections: Instances, size: tuple[int, int]) -> Instances:
        """The model's own "detections", as the library would return them for this size."""
        return rescale(detections, *size)

    def stages(self) -> list[Stage]:
        return [
            *self.scoring_stages(),
            Stage(["label_logits"], "class_logits", self._class_logits),
            Stage(["label_boxes"], "region_boxes", self._region_boxes),
            Stage(["label_logits", "class_logits"], "final_logits", self._final_logits),
            *self.selecting_stages(),
            Stage(["inputs", "detections"], "outputs", self._outputs, edit_flags=["detections"]),
        ]

    def instances(self, found: dict[str, Tensor], size: Sequence[int]) -> Instances:
        """From the library's "boxes", "scores", "labels" and any "masks", less unused labels."""
        labels = found["labels"]
        indices = labels.new_full([self.num_labels], -1)
        indices[self.labels] = torch.arange(self.num_classes, device=labels.device)
        instances = Instances(
            (size[0], size[1]),
            pred_boxes=Boxes(found["boxes"]),
            scores=found["scores"].float(),
            pred_classes=indices[labels],
        )
        if "masks" in found:
            instances.pred_masks = found["masks"]
        return instances[instances.pred_classes >= 0]

    def _columns(self, logits: Tensor) -> Tensor:
        """The classes' labels, and then all else that takes part in a softmax."""
        others = () if self.sigmoid else sorted(set(range(logits.shape[1])) - set(self.labels))
        return torch.tensor([*self.labels, *others], device=logits.device)

    def _class_logits(self, logits: Tensor) -> Tensor:
        return logits.index_select(1, self._columns(logits))

    def _final_logits(self, logits: Tensor, class_logits: Tensor) -> Tensor:
        return logits.index_copy(1, self._columns(logits), class_logits)

    def _region_boxes(self, boxes: Tensor) -> Tensor:
        if boxes.shape[1] == 4:
            return boxes
        return boxes.unflatten(1, (-1, 4))[:, self.labels].flatten(1)

    def _outputs(self, inputs: list[dict], detections: list[dict], edited: bool) -> list[dict]:
        instances, size = detections[0]["instances"], wanted_size(inputs)
        if edited or self.refinement:
            # These masks are no longer the library's.
            return [{"instances": rescale(instances, *size)}]
        return [{"instances": self.at_output_size(instances, size)}]


class LibrarySegmentor(LibraryModel):
    """A model that scores labels for each pixel. A single label gets a background before it."""

    task = "sem_seg"
    early_outputs = ("scores",)

    def __init__(self, network: Any, num_labels: int) -> None:
        super().__init__(network, num_labels)
        self.num_classes = max(num_labels, 2)
        self.belief_sets = [BeliefSet("logits", class_columns(self.num_classes), dense=True)]

    def set_classes(self, classes: ClassNames, source: str) -> None:
        if len(classes) == self.num_labels == 1:
            classes = ClassNames(["background", *classes.names])
        if len(classes) != self.num_classes:
            raise self.miscounted(len(classes), source)
        super().set_classes(classes, source)

    def label_map(self, inputs: list[dict]) -> Tensor:
        """The library's (1, labels, height, width) scores of the whole image, at any size."""
        raise NotImplementedError

    def as_logits(self, label_map: Tensor) -> Tensor:
        """`label_map` as logits for a softmax over the classes."""
        if self.num_labels > 1:
            return label_map
        return torch.cat([torch.zeros_like(label_map), label_map], dim=1)

    def enlarged(self, label_map: Tensor, logits: Tensor, size: Sequence[int]) -> Tensor:
        """(classes, *size): `logits`, resized as the library resizes `label_map`."""
        return resized(logits, size)[0]

    def stages(self) -> list[Stage]:
        maps = ["inputs", "label_map", "logits"]
        return [
            Stage(["inputs"], "label_map", self.label_map, [self.stock]),
            Stage(["label_map"], "logits", self.as_logits),
            Stage(maps, "scores", self._scores),
            Stage([*maps, "scores"], "outputs", self._outputs, edit_flags=["scores"]),
        ]

    def _scores(self, inputs: list[dict], label_map: Tensor, logits: Tensor) -> list[dict]:
        size = wanted_size(inputs)
        scale = min(max(_SCORES_SIDE, *logits.shape[2:]) / max(size), 1)
        smaller = [max(round(side * scale), 1) for side in size]
        return [{"sem_seg": self.enlarged(label_map, logits, smaller)}]

    def _outputs(
        self,
        inputs: list[dict],
        label_map: Tensor,
        logits: Tensor,
        scores: list[dict],
        edited: bool,
    ) -> list[dict]:
        size, sem_seg = wanted_size(inputs), scores[0]["sem_seg"]
        if edited or sem_seg.shape[1:] == size:
            return [{"sem_seg": resized(sem_seg[None], size)[0]}]
        return [{"sem_seg": self.enlarged(label_map, logits, size)}]


def wanted_size(inputs: list[dict]) -> tuple[int, int]:
    """The height and width of the one image's output."""
    (record,) = inputs
    return output_size(record, record["image"].shape[-2:])

"""Any other model, of which only the outputs can be seen."""

from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from detectron2.structures import Boxes, Instances, RotatedBoxes
from torch import Tensor

from ...errors import InputError
from ...evidence import ClassNames
from ...runtime import Activations, Stage
from ...runtime.parameters import eval_mode
from ..layers.unet import resized
from ..protocol import RULED_OUT, BeliefSet, class_columns
from ..stages.instances import copy_instances, normalized_boxes, output_size, with_boxes
from ..stages.label_maps import LEAST_PROBABILITY, as_class_logits, in_form_of
from ..stages.views import View, mean_over_views
from .base import ADAPTER_ADVICE, StockModel

_USUAL_SCORE_THRESHOLD = 0.05


class _BlankInput(dict):
    """A black image's dict, which notes whether a model looks into it."""

    def __init__(self) -> None:
        super().__init__(image=torch.zeros(3, 256, 256), height=256, width=256)
        self.was_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_read = True
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.was_read = True
        return super().get(key, default)


class OpaqueModel(StockModel):
    """Evidence rescores the returned `instances` and `sem_seg`. Other outputs pass unchanged.

    Its stages take one image at a time, and its number of classes is that of their names.

    Attributes:
        map_channels: the channels of its `sem_seg`, or 0 without one. None before `find_task`.
    """

    outputs_keep_size = True
    reads_any_key = True

    def __init__(self, network: Any) -> None:
        super().__init__(network, num_classes=0)
        self.map_channels: int | None = None
        thresholds = (getattr(module, "test_score_thresh", None) for module in network.modules())
        self._threshold = next(filter(None, thresholds), _USUAL_SCORE_THRESHOLD)

    def check_interface(self, unfit: str) -> None:
        """Refuse a model that does not take Detectron2's dicts, or does not return them.

        Args:
            unfit: why no other adapter takes it.
        """
        blank = _BlankInput()
        try:
            with eval_mode(self), torch.no_grad():
                self._run([blank])
        except InputError:
            raise
        except Exception as error:
            # One that has read the dict may only need more in it, such as a prompt.
            if not blank.was_read and not isinstance(error, KeyError):
                raise InputError(
                    f"Cannot run {type(self.stock).__name__}: it does not take Detectron2's list "
                    f"of dicts, and {unfit}. {ADAPTER_ADVICE}"
                ) from error

    def find_task(self) -> None:
        """Run the model on a blank image, as commands need its task before they read any data."""
        with eval_mode(self), torch.no_grad():
            output = self._run([_BlankInput()])
        self.task = "instances" if "instances" in output else "sem_seg"
        self.map_channels = len(output.get("sem_seg", ()))

    def set_classes(self, classes: ClassNames, source: str) -> None:
        self._object_classes = range(len(classes))
        # It may return a label map, but "0" may also be a kind of object.
        background = [name for name in self.background_names if name != "0"]
        if len(classes) == 1 and (self.task == "sem_seg" or self.map_channels is None):
            # The pixels that a one-class map leaves out need a class too.
            classes, self._object_classes = ClassNames(["background", *classes.names]), range(1, 2)
            background = ["background"]
        self.num_classes = len(classes)
        object_columns = {index: column for column, index in enumerate(self._object_classes)}
        self.belief_sets = [
            BeliefSet("box_logits", object_columns, sigmoid=True, boxes="region_boxes", nms_iou=1),
            BeliefSet("logits", class_columns(len(classes)), dense=True),
        ]
        super().set_classes(replace(classes, background_names=background), source)

    def stages(self) -> list[Stage]:
        found = ["returned_box_logits", "region_boxes", "returned_logits"]
        rescored = ["returned", "returned_box_logits", "box_logits"]
        maps = ["logits", "scores"]
        return [
            Stage(["inputs"], "returned", self._run_views, [self.stock]),
            Stage(["returned"], found, self._beliefs),
            Stage(["returned_box_logits"], "box_logits", lambda logits: logits),
            Stage(["returned_logits"], "logits", lambda logits: logits),
            Stage(rescored, "detections", self._rescored, edit_flags=["box_logits"]),
            Stage(["detections"], "boxes", lambda detections: detections),
            Stage(["logits"], "scores", _scores),
            Stage(["returned", "detections", *maps], "outputs", _outputs, edit_flags=maps),
        ]

    def offers(self, name: str) -> bool:
        # It has the early outputs of both tasks, as its task may not be known.
        return name in ("detections", "boxes", "scores")

    def read_output(self, values: Activations, name: str) -> list[dict[str, Any]]:
        outputs = values[name]
        boxes = getattr(outputs[0].get("instances"), "pred_boxes", None)
        if isinstance(boxes, RotatedBoxes):
            raise InputError(
                "The model returns rotated boxes, which the commands can neither write nor score. "
                "Use `with_evidence` or `EvidencePredictor`."
            )
        return outputs

    def _run_views(self, inputs: list[dict]) -> dict[str, Any]:
        if not any(view.is_augmented for view in self.views):
            return self._run(inputs)
        (record,) = inputs
        height, width = output_size(record, record["image"].shape[-2:])
        record = {**record, "height": height, "width": width}

        def run(view: View) -> dict[str, Any]:
            return self._run([{**record, "image": view.of(record["image"])}])

        # The first view is not flipped, and gives any other outputs.
        first = run(self.views[0])
        maps = chain([first["sem_seg"]], (run(view)["sem_seg"] for view in self.views[1:]))
        sized = (resized(scores[None], (height, width))[0] for scores in maps)
        return {**first, "sem_seg": mean_over_views(self.views, sized)}

    def _run(self, inputs: list[dict]) -> dict[str, Any]:
        returned = self.stock(inputs)
        output = returned[0] if isinstance(returned, list | tuple) and returned else None
        if not isinstance(output, dict) or not output.keys() & {"instances", "sem_seg"}:
            raise InputError(
                f"{type(self.stock).__name__} must return a dict for each image, with 'instances' "
                f"or 'sem_seg'. {ADAPTER_ADVICE}"
            )
        if (instances := output.get("instances")) is None:
            return output
        if not (instances.has("scores") and instances.has("pred_classes")):
            raise InputError("The model's 'instances' need 'scores' and 'pred_classes'.")
        return {**output, "instances": with_boxes(instances)}

    def _beliefs(self, output: dict[str, Any]) -> dict[str, Tensor | None]:
        found: dict[str, Tensor | None] = dict.fromkeys(["returned_box_logits", "region_boxes"])
        instances, sem_seg = output.get("instances"), output.get("sem_seg")
        if instances is not None:
            found["returned_box_logits"] = self._box_logits(instances)
            if type(boxes := instances.get_fields().get("pred_boxes")) is Boxes:
                found["region_boxes"] = normalized_boxes(boxes.tensor, instances.image_size)
            # Beside instances, a label map may have classes of its own.
            if sem_seg is None or len(sem_seg) != len(self._object_classes) or len(sem_seg) == 1:
                return {**found, "returned_logits": None}
        sem_seg = output["sem_seg"]
        if sem_seg.dim() != 3 or max(len(sem_seg), 2) != self.num_classes:
            raise self._miscounted(f"a 'sem_seg' of shape {tuple(sem_seg.shape)}")
        return {**found, "returned_logits": as_class_logits(sem_seg)[None]}

    def _box_logits(self, instances: Instances) -> Tensor:
        classes, scores = instances.pred_classes.long(), instances.scores.float()
        if (classes >= len(self._object_classes)).any():
            raise self._miscounted(f"the class index {int(classes.max())}")
        logits = scores.new_full((len(scores), len(self._object_classes)), RULED_OUT)
        return logits.scatter(1, classes[:, None], scores.logit(eps=LEAST_PROBABILITY)[:, None])

    def _miscounted(self, returned: str) -> InputError:
        return InputError(
            f"{len(self._object_classes)} classes are named, but the model returns {returned}."
        )

    def _rescored(
        self, output: dict[str, Any], plain: Tensor | None, logits: Tensor, edited: bool
    ) -> list[dict]:
        if plain is None:
            return [{}]
        if not edited:
            return [{"instances": output["instances"]}]
        instances = copy_instances(output["instances"])
        column = instances.pred_classes.long()[:, None]
        before, after = (values.gather(1, column)[:, 0] for values in (plain, logits))
        instances.scores = torch.where(after == before, instances.scores, after.sigmoid())
        order = instances.scores.argsort(descending=True, stable=True)
        kept = (after >= before) | (instances.scores > self._threshold)
        return [{"instances": instances[order[kept[order]]]}]


def _scores(logits: Tensor | None) -> list[dict]:
    return [{} if logits is None else {"sem_seg": logits[0]}]


def _outputs(
    returned: dict[str, Any],
    detections: list[dict],
    logits: Tensor | None,
    scores: list[dict],
    *edited: bool,
) -> list[dict]:
    output = returned | detections[0]
    if any(edited) and logits is not None:
        output["sem_seg"] = in_form_of(returned["sem_seg"], scores[0]["sem_seg"])
    return [output]

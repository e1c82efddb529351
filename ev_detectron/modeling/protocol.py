"""What an architecture provides so that every method and command can serve it.

`EvidenceModel.stages` lead from "inputs" to "outputs", Detectron2's lists with a dict for each
image. The task says what an output holds:

- "instances": "instances", with `pred_boxes`, `scores` and `pred_classes`, at the output size.
- "sem_seg": "sem_seg", (classes, height, width) logits at the output size.
- "dense": for each domain, its (channels, height, width) values at the output size.
- "caption": "caption", a string, and its "log_probability".

The stages must also make each value that `belief_sets`, `latent_features` or an evidence head
names, and "predicted_<domain>" for each of `domains`. `EvidenceModel.graph` checks all these names.

Commands read the following values, which spare them the work at the output size. They are lists
like "outputs". Each is derived from "outputs" unless the model lists it in `early_outputs`.

- "detections": "instances" at any `image_size`. Masks may be (N, 1, M, M), relative to their boxes.
- "boxes": the same detections at the same size, which need no masks.
- "scores": "sem_seg" logits at any size. For "dense", each domain's logits before
  `Domain.activate`. Those cannot be derived, so the `predict` command needs their stage.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..config import BACKGROUND_NAMES
from ..errors import InputError, require
from ..evidence import ClassNames
from ..evidence.text.lexicon import Aliases
from ..runtime import Activations, Graph, Stage
from ..runtime.backends import BACKENDS
from .heads import EvidenceHeads
from .refiners import Refinement
from .stages.instances import with_boxes
from .stages.label_maps import as_class_logits
from .stages.views import View

# A logit that has probability 0 after a softmax or sigmoid, yet is finite for any method.
RULED_OUT = -1e4
# By task, the values that a model may provide on the way to "outputs".
EARLY_OUTPUTS = {
    "instances": ("detections", "boxes"),
    "sem_seg": ("scores",),
    "dense": ("scores",),
    "caption": (),
}


class BeliefSet(NamedTuple):
    """One image's class logits, as a value of the graph. It is None if the image has none.

    Attributes:
        name: the value's name. Its shape is (regions, logits), or (1, logits, height, width).
        columns: by class index, the position of its logit. Any other logit is a background's.
        dense: whether the regions are pixels, and not objects.
        sigmoid: whether each logit stands alone, and not in a softmax.
        boxes: where regions overlap, the name of their (regions, 4 or 4 * classes) boxes, as
            corners in normalised coordinates, from 0 to 1.
        nms_iou: the IoU over which the model keeps only the best box of a class. 1 means no NMS.
        augmented: whether it is of a scaled or flipped view. Methods edit such a set, but take
            neither losses nor doubt from it.
    """

    name: str
    columns: Mapping[int, int]
    dense: bool = False
    sigmoid: bool = False
    boxes: str | None = None
    nms_iou: float = 0.5
    augmented: bool = False

    def probabilities(self, logits: Tensor) -> Tensor:
        """The sigmoid or softmax of this set's logits, in their shape."""
        return logits.sigmoid() if self.sigmoid else logits.softmax(dim=1)

    def against_background(self, logits: Tensor) -> Tensor:
        """(regions, classes): how much likelier each class is than no object, as a log."""
        classes = max(self.columns.values()) + 1
        background = 0 if self.sigmoid else logits[:, classes:].logsumexp(dim=1, keepdim=True)
        return (logits[:, :classes] - background).float()


def class_columns(num_classes: int) -> dict[int, int]:
    """`BeliefSet.columns` for logits that start with the classes, in order."""
    return {index: index for index in range(num_classes)}


def pixel_beliefs(num_classes: int, views: Sequence[View]) -> list[BeliefSet]:
    """The belief sets of `segmentor_stages`: that of the input, and one for each other view."""
    beliefs = BeliefSet("logits", class_columns(num_classes), dense=True)
    names = [view.value_name("logits") for view in views if view.is_augmented]
    return [beliefs, *(beliefs._replace(name=name, augmented=True) for name in names)]


def configured_classes(cfg: CfgNode) -> ClassNames:
    """The class names, background names and aliases that `EVIDENCE` gives."""
    options = cfg.EVIDENCE
    names, ids = options.CLASS_NAMES, options.CATEGORY_IDS
    if ids and not len(names) == len(ids) == len(set(ids)):
        raise InputError("EVIDENCE.CATEGORY_IDS needs a different id for each of CLASS_NAMES.")
    return ClassNames(names, ids, options.BACKGROUND_CLASSES, options.ALIASES)


class EvidenceModel(nn.Module):
    """Base class of the meta-architectures that take evidence.

    Attributes:
        task: the key of its output: "instances", "sem_seg" or "caption". Or "dense", for a key for
            each domain.
        has_classes: false for a model that only regresses, such as to depth.
        num_classes: how many classes the weights are for.
        classes: the names that tags refer to.
        evidence_heads: the auxiliary tasks. Each reads values of the graph by name.
        belief_sets: the class scores that `posterior` and `prune` edit.
        classifiers: the layers that give those scores, which `weights` adapts by default.
        latent_features: the values that make up z, the features that `latent` moves.
        early_outputs: those of its task's `EARLY_OUTPUTS` that its stages make.
        detections_add_only_masks: whether "detections" are "boxes" with masks, and no other field.
        outputs_keep_size: whether "outputs" take its "detections" at the size that they have.
        reads_any_key: whether it may read a key of an input that is also a field of `Evidence`.
        views: the scales and flips over which it averages a label map.
        aliases, background_names: see `ClassNames`. They apply to classes that are set later.
        provenance: how the weights came to be. Checkpoints store it.
        has_ready_weights: whether it has a ready model's weights, which are tested in bfloat16.
        refinement: the refiner that replaces a detector's masks at inference, if it has one.
    """

    task: str = "instances"
    has_classes = True
    num_classes: int
    classes: ClassNames
    evidence_heads: EvidenceHeads
    belief_sets: Sequence[BeliefSet] = ()
    classifiers: Sequence[nn.Module] = ()
    latent_features: Sequence[str] = ()
    early_outputs: Sequence[str] = ()
    detections_add_only_masks = False
    outputs_keep_size = False
    reads_any_key = False
    views: Sequence[View] = (View(),)
    aliases: Aliases
    background_names: Sequence[str]
    provenance: dict[str, Any]
    has_ready_weights = False
    refinement: Refinement | None = None

    def init_evidence(
        self,
        num_classes: int,
        evidence_heads: EvidenceHeads | None = None,
        class_names: Sequence[str] | ClassNames = (),
    ) -> None:
        """Set the attributes that all architectures share. Call it in `__init__`."""
        self.num_classes = num_classes
        self.evidence_heads = EvidenceHeads({}) if evidence_heads is None else evidence_heads
        self.provenance = {}
        self.classes = ClassNames([])
        if not isinstance(class_names, ClassNames):
            class_names = ClassNames(class_names, background_names=BACKGROUND_NAMES)
        self.configure_classes(class_names)

    def configure_classes(self, configured: ClassNames) -> None:
        """Take its aliases and background names, and its classes if it has any."""
        self.aliases, self.background_names = configured.aliases, configured.background_names
        if configured:
            self.set_classes(
                ClassNames(configured.names, configured.category_ids), "EVIDENCE.CLASS_NAMES"
            )

    def set_classes(self, classes: ClassNames, source: str) -> None:
        """Name the classes. `source` says in an error where the names came from."""
        if len(classes) != self.num_classes:
            raise InputError(
                f"{source} names {len(classes)} classes, but the model has {self.num_classes}. "
                "Name them all, in order, or set NUM_CLASSES to match."
            )
        if self.classifies_pixels:
            # Category ids are the values of the label maps.
            ids, background = range(len(classes)), self.background_names
            classes = replace(classes, category_ids=ids, background_names=background)
        self.classes = replace(classes, aliases=self.aliases)

    @property
    def network(self) -> nn.Module:
        """The module whose keys checkpoints and `LAYERS` use."""
        return self

    @property
    def classifies_pixels(self) -> bool:
        """Whether its classes are those of label maps, and not of objects."""
        return self.task in ("sem_seg", "dense")

    @property
    def object_columns(self) -> Mapping[int, int]:
        """By the index of each class that its objects can have, the number in `pred_classes`."""
        sets = (beliefs.columns for beliefs in self.belief_sets if not beliefs.dense)
        return next(sets, class_columns(self.num_classes))

    @property
    def is_multi_scale(self) -> bool:
        """Whether its views have more than one scale."""
        return len({view.min_size for view in self.views}) > 1

    @property
    def domains(self) -> list[str]:
        """The predictions that consistency can compare. See `DomainModel`."""
        return []

    def plain_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """What a plain prediction may read of an image's dict."""
        return {
            key: inputs[key]
            for key in ("image", "refiner_photo", "height", "width")
            if key in inputs
        }

    def stages(self) -> list[Stage]:
        """Inference, from "inputs" to "outputs": Detectron2's lists of dicts, one an image."""
        raise NotImplementedError

    def graph(self, precision: str = "exact", runtime: str = "auto") -> Graph:
        """The stages, with the back end for `precision`. Raises `InputError` if they are faulty."""
        backend, stages = BACKENDS[precision](self, runtime), self.stages()
        graph = Graph(self, stages, backend)
        allowed, early = EARLY_OUTPUTS.get(self.task, ()), set(self.early_outputs)
        demands = {
            f"task must be one of {list(EARLY_OUTPUTS)}": self.task in EARLY_OUTPUTS,
            f"early_outputs must be among {list(allowed)}": early <= set(allowed),
            # The two are compared with each other, so they must have the same size.
            "early_outputs needs 'detections' beside 'boxes'": early != {"boxes"},
        }
        require(f"{type(self).__name__}.", demands)
        graph.require(["outputs"], "every model")
        graph.require(self.early_outputs, "its early_outputs")
        graph.require(self.latent_features, "its latent_features")
        graph.require([f"predicted_{domain}" for domain in self.domains], "one of its domains")
        for beliefs in self.belief_sets:
            graph.require(filter(None, [beliefs.name, beliefs.boxes]), "one of its belief_sets")
        for name, head in self.evidence_heads.named_heads():
            graph.require([head.in_feature], f"its '{name}' head")
        if not self.refinement:
            return graph
        return Graph(self, self.refinement.stages(self, stages), backend)

    def frozen_features(self, graph: Graph) -> set[str]:
        """The values worth keeping on disk: with them, a plain prediction needs no trunk."""
        trunk = graph.upstream(self.latent_features) | graph.batched_values
        read = {
            value
            for name, stage in graph.stages.items()
            if name not in trunk
            for value in stage.inputs
        }
        refined = {"refiner_features"} & graph.stages.keys()
        return {*self.latent_features, *(read & graph.batched_values), *refined}

    def offers(self, name: str) -> bool:
        """Whether its stages make this early output, so that an edit of it reaches "outputs"."""
        # A dense model's "scores" cannot be derived, so they count even if they are not listed.
        unlisted = self.task == "dense" and name == "scores" and name in self.graph().stages
        return name in self.early_outputs or unlisted

    def read_output(self, values: Activations, name: str) -> list[dict[str, Any]]:
        """The value `name`. An early output that the model lacks is derived from "outputs"."""
        if name in self.early_outputs or name not in EARLY_OUTPUTS[self.task]:
            return values[name]
        if self.task == "instances":
            return [{"instances": with_boxes(output["instances"])} for output in values["outputs"]]
        if self.task == "sem_seg":
            return [{"sem_seg": as_class_logits(output["sem_seg"])} for output in values["outputs"]]
        # Logits cannot be recovered from a domain's values.
        values.graph.require([name], "writing the maps of a dense model")
        return values[name]

    def activations(
        self, batched_inputs: list[dict[str, Any]], known: Mapping[str, Any] | None = None
    ) -> Activations:
        """A batch's values in exact precision. Those in `known` are not computed again."""
        given = {"inputs": batched_inputs, **(known or {})}
        return Activations(self.graph(), given, differentiable=torch.is_grad_enabled())

    def head_losses(self, values: Activations) -> dict[str, Tensor]:
        """`loss_<name>` for each evidence head, for a training batch's `activations`."""
        evidence = [record.get("evidence") for record in values["inputs"]]
        return self.evidence_heads.training_losses(values, evidence, self.classes)

    def trains_primary_task(self) -> bool:
        """Whether anything but the evidence heads and dense heads is left unfrozen."""
        heads = ("evidence_heads", "dense_heads")
        others = (module for name, module in self.named_children() if name not in heads)
        return any(p.requires_grad for module in others for p in module.parameters())

    def prepare(self, training_records: Sequence[dict[str, Any]]) -> None:
        """Called before training, once the starting weights are loaded."""

    def losses(self, values: Activations) -> dict[str, Tensor]:
        """The joint training loss of a batch's `activations`, with the same keys for any batch."""
        raise NotImplementedError

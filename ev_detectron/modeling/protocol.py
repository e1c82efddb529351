"""What an architecture provides so that every conditioning method can serve it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..config import BACKGROUND_NAMES
from ..errors import InputError
from ..evidence import ClassNames
from ..evidence.class_names import Aliases
from ..runtime import Activations, Graph, Stage
from .heads import EvidenceHeads
from .stages.views import View

# A logit that has probability 0 after a softmax or sigmoid, yet is finite for any method.
RULED_OUT = -1e4


class BeliefSet(NamedTuple):
    """One image's class logits, as a value of the graph. It is None if the image has none.

    Attributes:
        name: the value's name. Its shape is (regions, logits), or (1, logits, height, width).
        columns: by class index, the position of its logit. Any other logit is a background's.
        dense: whether the regions are pixels, and not objects.
        sigmoid: whether each logit stands alone, and not in a softmax.
        boxes: where regions overlap, the name of their (regions, 4 or 4 * classes) boxes, as
            shares of the image's sides.
        nms_iou: the IoU over which the model keeps only the best box of a class. 1 means no NMS.
    """

    name: str
    columns: Mapping[int, int]
    dense: bool = False
    sigmoid: bool = False
    boxes: str | None = None
    nms_iou: float = 0.5


def configured_classes(cfg: CfgNode) -> ClassNames:
    options = cfg.EVIDENCE
    return ClassNames(options.CLASS_NAMES, (), options.BACKGROUND_CLASSES, options.ALIASES)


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
        latent_features: the values that make up z.
        views: the scales and flips over which it averages a label map.
        aliases, background_names: see `ClassNames`. They apply to classes that are set later.
        provenance: how the weights came to be. Checkpoints store it.
        has_ready_weights: whether they are a ready model's, with a known accuracy in bfloat16.
    """

    task: str = "instances"
    has_classes = True
    num_classes: int
    classes: ClassNames
    evidence_heads: EvidenceHeads
    belief_sets: Sequence[BeliefSet]
    classifiers: Sequence[nn.Module] = ()
    latent_features: Sequence[str]
    views: Sequence[View] = (View(),)
    aliases: Aliases
    background_names: Sequence[str]
    provenance: dict[str, Any]
    has_ready_weights = False

    def init_evidence(
        self,
        num_classes: int,
        evidence_heads: EvidenceHeads,
        class_names: Sequence[str] | ClassNames = (),
    ) -> None:
        """Set the attributes that every architecture has alike."""
        self.num_classes = num_classes
        self.evidence_heads = evidence_heads
        self.provenance = {}
        self.classes = ClassNames([])
        if not isinstance(class_names, ClassNames):
            class_names = ClassNames(class_names, background_names=BACKGROUND_NAMES)
        self.configure_classes(class_names)

    def configure_classes(self, configured: ClassNames) -> None:
        """Take its aliases and background names, and its classes if it has any."""
        self.aliases, self.background_names = configured.aliases, configured.background_names
        if configured:
            self.set_classes(ClassNames(configured.names), "EVIDENCE.CLASS_NAMES")

    def set_classes(self, classes: ClassNames, source: str) -> None:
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
    def is_multi_scale(self) -> bool:
        return len({view.min_size for view in self.views}) > 1

    @property
    def domains(self) -> list[str]:
        """The predictions that consistency can compare. See `DomainModel`."""
        return []

    def plain_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """What a plain prediction may read of an image's dict."""
        return {key: inputs[key] for key in ("image", "height", "width") if key in inputs}

    def stages(self) -> list[Stage]:
        """Inference, from "inputs" to "outputs": Detectron2's lists of dicts, one an image."""
        raise NotImplementedError

    def graph(self, precision: str = "exact") -> Graph:
        return Graph(self, self.stages(), precision)

    def activations(
        self, batched_inputs: list[dict[str, Any]], known: Mapping[str, Any] | None = None
    ) -> Activations:
        """`known` holds values of the graph that need not be computed again."""
        given = {"inputs": batched_inputs, **(known or {})}
        return Activations(self.graph(), given, differentiable=torch.is_grad_enabled())

    def head_losses(self, values: Activations) -> dict[str, Tensor]:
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

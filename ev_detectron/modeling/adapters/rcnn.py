"""Detectron2's R-CNNs: FPN, C4 and Cascade, and Panoptic FPN."""

from dataclasses import replace
from functools import partial
from typing import Any

from detectron2.modeling import GeneralizedRCNN, PanopticFPN
from detectron2.modeling.meta_arch.panoptic_fpn import combine_semantic_and_instance_outputs

from ...evidence import ClassNames
from ...runtime import Stage
from ..protocol import BeliefSet
from ..stages.backbone import trunk_stages
from ..stages.instances import DETECTOR_OUTPUTS, at_output_size
from ..stages.label_maps import logits_at_output_size
from ..stages.rcnn import behaves_as, rcnn_stages
from ..stages.segmentor import scores_stage
from ..stages.views import View
from .base import ADAPTER_REGISTRY, StockModel
from .segmentor import NO_PIXEL_CLASSIFIER, logits_stage, pixel_classifier, resize_logits


@ADAPTER_REGISTRY.register()
class StockRCNN(StockModel):
    """`GeneralizedRCNN`, with Detectron2's standard, Res5 or cascade heads."""

    stock_class: type = GeneralizedRCNN
    early_outputs = ("detections", "boxes")

    def __init__(self, network: Any) -> None:
        super().__init__(network, network.roi_heads.num_classes)
        self.latent_features = list(network.backbone.output_shape())
        rcnn = rcnn_stages(network.roi_heads, {name: name for name in self.latent_features})
        assert rcnn is not None
        self._rcnn, self.detections_add_only_masks = rcnn, rcnn.adds_only_masks
        self.belief_sets, self.classifiers = [rcnn.beliefs()], rcnn.classifiers

    @classmethod
    def mismatch(cls, network: Any) -> str | None:
        if not behaves_as(network, cls.stock_class, "inference", "_postprocess"):
            return f"it overrides the inference of {cls.stock_class.__name__}"
        if rcnn_stages(network.roi_heads, {}) is None:
            return f"its {type(network.roi_heads).__name__} scores boxes in a way of its own"
        return None

    def stages(self) -> list[Stage]:
        return [
            *trunk_stages(self.stock.preprocess_image, self.stock.backbone),
            *self._rcnn.stages(self.stock.proposal_generator),
            *self._output_stages(),
        ]

    def _output_stages(self) -> list[Stage]:
        return [DETECTOR_OUTPUTS]


@ADAPTER_REGISTRY.register()
class StockPanopticFPN(StockRCNN):
    """Its classes are the things, and then the stuff, if that has been named."""

    stock_class = PanopticFPN

    @classmethod
    def mismatch(cls, network: Any) -> str | None:
        if pixel_classifier(network.sem_seg_head) is None:
            return NO_PIXEL_CLASSIFIER
        return super().mismatch(network)

    def set_classes(self, classes: ClassNames, source: str) -> None:
        classifier = pixel_classifier(self.stock.sem_seg_head)
        assert classifier is not None
        things, stuff = self.stock.roi_heads.num_classes, classifier.out_channels
        with_stuff = len(classes) == things + stuff
        self.num_classes = things + stuff if with_stuff else things
        self.belief_sets, self.classifiers = [self._rcnn.beliefs()], self._rcnn.classifiers
        if with_stuff:
            # Detectron2's first stuff class stands for all the things.
            columns = {things + column: column for column in range(1, stuff)}
            if columns:
                self.belief_sets = [*self.belief_sets, BeliefSet("logits", columns, dense=True)]
                self.classifiers = [*self.classifiers, classifier]
            classes = replace(classes, background_names=[classes.names[things]], num_things=things)
        super().set_classes(classes, source)

    def offers(self, name: str) -> bool:
        return name == "scores" or super().offers(name)

    def _output_stages(self) -> list[Stage]:
        head = self.stock.sem_seg_head
        return [
            logits_stage(head, self.latent_features),
            scores_stage([View()], partial(resize_logits, head)),
            Stage(["inputs", "detections", "scores"], "outputs", self._combine),
        ]

    def _combine(
        self, inputs: list[dict], detections: list[dict], scores: list[dict]
    ) -> list[dict]:
        parts = at_output_size(inputs, detections), logits_at_output_size(inputs, scores)
        outputs = [things | stuff for things, stuff in zip(*parts, strict=True)]
        for output in outputs:
            output["panoptic_seg"] = combine_semantic_and_instance_outputs(
                output["instances"],
                output["sem_seg"].argmax(dim=0),
                self.stock.combine_overlap_thresh,
                self.stock.combine_stuff_area_thresh,
                self.stock.combine_instances_score_thresh,
            )
        return outputs

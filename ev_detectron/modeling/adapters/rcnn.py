"""Detectron2's R-CNNs: FPN, C4 and Cascade, and Panoptic FPN."""

from dataclasses import replace
from typing import Any

from detectron2.modeling import GeneralizedRCNN, PanopticFPN
from detectron2.modeling.meta_arch.panoptic_fpn import combine_semantic_and_instance_outputs
from detectron2.structures import ImageList, Instances
from torch import Tensor

from ...evidence import ClassNames
from ...runtime import Stage
from ..protocol import BeliefSet
from ..stages.instances import at_output_size
from ..stages.label_maps import logits_at_output_size
from ..stages.roi import behaves_as, roi_stages
from .base import StockModel
from .segmentor import label_map_stages, pixel_classifier


class StockRCNN(StockModel):
    stock_class: type = GeneralizedRCNN

    def __init__(self, network: Any) -> None:
        super().__init__(network, network.roi_heads.num_classes)
        self.latent_features = list(network.backbone.output_shape())
        roi = roi_stages(network.roi_heads, {name: name for name in self.latent_features})
        assert roi is not None
        self._roi = roi
        self.belief_sets = [roi.beliefs()]
        self.classifiers = roi.classifiers

    @classmethod
    def fits(cls, network: Any) -> bool:
        stock = behaves_as(network, cls.stock_class, "inference", "_postprocess")
        return stock and roi_stages(network.roi_heads, {}) is not None

    def stages(self) -> list[Stage]:
        generator = self.stock.proposal_generator
        read = ["inputs", "images", *self.latent_features]
        return [
            Stage(["inputs"], "images", self.stock.preprocess_image),
            *self.trunk_stages(),
            Stage(
                read,
                "proposals",
                self._propose,
                [generator] if generator else [],
                fixed=True,
                heavy=True,
            ),
            *self._roi.stages(),
            Stage(["inputs", "detections"], "outputs", at_output_size),
        ]

    def _propose(self, inputs: list[dict], images: ImageList, *z: Tensor) -> list[Instances]:
        if self.stock.proposal_generator is None:
            return [one["proposals"].to(images.device) for one in inputs]
        features = dict(zip(self.latent_features, z, strict=True))
        return self.stock.proposal_generator(images, features, None)[0]


class StockPanopticFPN(StockRCNN):
    """Its classes are the things, and then the stuff, if that has been named."""

    stock_class = PanopticFPN

    @classmethod
    def fits(cls, network: Any) -> bool:
        return super().fits(network) and pixel_classifier(network.sem_seg_head) is not None

    def set_classes(self, classes: ClassNames, source: str) -> None:
        classifier = pixel_classifier(self.stock.sem_seg_head)
        assert classifier is not None
        things, stuff = self.stock.roi_heads.num_classes, classifier.out_channels
        with_stuff = len(classes) == things + stuff
        self.num_classes = things + stuff * with_stuff
        self.belief_sets, self.classifiers = [self._roi.beliefs()], self._roi.classifiers
        if with_stuff:
            # Detectron2's first stuff class stands for all the things.
            columns = {things + column: column for column in range(1, stuff)}
            if columns:
                self.belief_sets = [*self.belief_sets, BeliefSet("logits", columns, dense=True)]
                self.classifiers = [*self.classifiers, classifier]
            classes = replace(classes, background_names=[classes.names[things]], num_things=things)
        super().set_classes(classes, source)

    def stages(self) -> list[Stage]:
        return [
            *super().stages()[:-1],
            *label_map_stages(self.stock.sem_seg_head, self.latent_features),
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

"""Small detectors and segmentors of torchvision and Transformers, with random weights."""

from collections import OrderedDict

import torch
import transformers
from torch import nn
from torchvision.models import detection, segmentation
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNHeads, KeypointRCNNPredictor
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.ssd import SSD, SSDHead
from torchvision.models.segmentation.deeplabv3 import DeepLabHead
from torchvision.models.segmentation.fcn import FCNHead
from torchvision.ops import MultiScaleRoIAlign

NAMES = ["red box", "green box", "blue box"]
SIZE = {"shortest_edge": 64, "longest_edge": 96}
SQUARE = {"height": 64, "width": 64}


class Trunk(nn.Sequential):
    """One map at stride 8, under each of `keys` if there are any."""

    def __init__(self, *keys):
        super().__init__(nn.Conv2d(3, 32, 8, 8), nn.BatchNorm2d(32))
        self.keys, self.out_channels = keys, 32

    def forward(self, pixels):
        found = super().forward(pixels)
        return OrderedDict.fromkeys(self.keys, found) if self.keys else found


def torchvision_model(kind, labels=4):
    torch.manual_seed(0)
    sizes = {"min_size": 64, "max_size": 96}
    anchors = AnchorGenerator([[24]], [[1.0]])
    rcnn = {
        "rpn_anchor_generator": anchors,
        "rpn_post_nms_top_n_test": 8,
        "box_roi_pool": MultiScaleRoIAlign(["0"], 2, 2),
        "box_head": TwoMLPHead(32 * 4, 16),
        "box_predictor": FastRCNNPredictor(16, labels),
        **sizes,
    }
    builders = {
        "faster_rcnn": lambda: detection.FasterRCNN(Trunk(), **rcnn),
        "mask_rcnn": lambda: detection.MaskRCNN(
            Trunk(),
            mask_roi_pool=MultiScaleRoIAlign(["0"], 4, 2),
            mask_head=MaskRCNNHeads(32, [8], 1),
            mask_predictor=MaskRCNNPredictor(8, 8, labels),
            **rcnn,
        ),
        "keypoint_rcnn": lambda: detection.KeypointRCNN(
            Trunk(),
            keypoint_roi_pool=MultiScaleRoIAlign(["0"], 4, 2),
            keypoint_head=KeypointRCNNHeads(32, [8]),
            keypoint_predictor=KeypointRCNNPredictor(8, 2),
            **rcnn,
        ),
        "retinanet": lambda: detection.RetinaNet(
            Trunk(), labels, anchor_generator=anchors, score_thresh=0.005, **sizes
        ),
        "fcos": lambda: detection.FCOS(
            Trunk(), labels, anchor_generator=anchors, score_thresh=0.03, **sizes
        ),
        "ssd": lambda: SSD(
            Trunk(), DefaultBoxGenerator([[2]]), (64, 64), labels, head=SSDHead([32], [4], labels)
        ),
        "deeplabv3": lambda: segmentation.DeepLabV3(Trunk("out"), DeepLabHead(32, labels)),
        "fcn": lambda: segmentation.FCN(Trunk("out"), FCNHead(32, labels)),
        "lraspp": lambda: segmentation.LRASPP(Trunk("low", "high"), 32, 32, labels),
    }
    model = builders[kind]().eval()
    if kind == "ssd":
        # Most anchors are background, as in a trained one.
        model.head.classification_head.module_list[0].bias.data[::labels] = 4
    return model


def hugging_face_model(kind, names=NAMES):
    """The model and its image processor."""
    torch.manual_seed(0)
    t = transformers
    stages = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 32], "depths": [1] * 4}

    def resnet(*indices):
        return t.ResNetConfig(out_indices=list(indices), layer_type="basic", **stages)

    detr = {"d_model": 32, "num_queries": 6, "encoder_layers": 1, "decoder_layers": 1}
    detr |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    untrained = {"use_timm_backbone": False, "use_pretrained_backbone": False, "backbone": None}
    vit = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 16}
    families = {
        "detr": lambda: (
            t.DetrForObjectDetection,
            {**detr, **untrained, "backbone_config": resnet(4), "init_std": 0.3},
            t.DetrImageProcessor(size=SIZE),
        ),
        "deformable_detr": lambda: (
            t.DeformableDetrForObjectDetection,
            {**detr, **untrained, "backbone_config": resnet(2, 3, 4), "decoder_layers": 2},
            t.DeformableDetrImageProcessor(size=SIZE),
        ),
        "rt_detr": lambda: (
            t.RTDetrForObjectDetection,
            {
                **detr,
                "backbone_config": t.RTDetrResNetConfig(out_indices=[2, 3, 4], **stages),
                "encoder_hidden_dim": 32,
                "encoder_in_channels": [8, 16, 32],
                "decoder_in_channels": [32] * 3,
            },
            t.RTDetrImageProcessor(size=SQUARE),
        ),
        "yolos": lambda: (
            t.YolosForObjectDetection,
            {**vit, "num_hidden_layers": 1, "image_size": [64, 96], "num_detection_tokens": 6},
            t.YolosImageProcessor(size=SIZE),
        ),
        "mask2former": lambda: (
            t.Mask2FormerForUniversalSegmentation,
            {
                "backbone_config": resnet(1, 2, 3, 4),
                **dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim"], 32),
                **dict.fromkeys(["encoder_feedforward_dim", "dim_feedforward"], 16),
                **{"encoder_layers": 1, "decoder_layers": 2, "num_queries": 6},
            },
            t.Mask2FormerImageProcessor(size=SIZE),
        ),
        "maskformer": lambda: (
            t.MaskFormerForInstanceSegmentation,
            {
                "backbone_config": resnet(1, 2, 3, 4),
                "decoder_config": t.DetrConfig(**detr, **untrained, backbone_config=resnet(4)),
                **dict.fromkeys(["fpn_feature_size", "mask_feature_size"], 32),
            },
            t.MaskFormerImageProcessor(size=SIZE),
        ),
        "segformer": lambda: (
            t.SegformerForSemanticSegmentation,
            {
                **{"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4},
                **{"decoder_hidden_size": 16, "initializer_range": 0.08},
            },
            t.SegformerImageProcessor(size=SQUARE),
        ),
    }
    architecture, settings, processor = families[kind]()
    config = architecture.config_class(id2label=dict(enumerate(names)), **settings)
    return architecture(config).eval(), processor


def saved_model(kind, folder, names=NAMES):
    """A folder as `save_pretrained` writes it."""
    for part in hugging_face_model(kind, names):
        part.save_pretrained(folder)
    return folder

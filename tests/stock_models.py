"""Detectron2's own architectures from its own configs, made small, with random weights."""

from pathlib import Path

import detectron2
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.projects.deeplab import add_deeplab_config

# detectron2.model_zoo cannot be imported from setuptools 82 on.
ZOO = Path(detectron2.__file__).parent / "model_zoo/configs"
NAMES = ["dog", "cat", "couch"]
STUFF = ["things", "sky", "grass"]
DETECTORS = {
    "fpn": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "c4": "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x.yaml",
    "cascade": "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
    "retinanet": "COCO-Detection/retinanet_R_50_FPN_1x.yaml",
    "panoptic": "COCO-PanopticSegmentation/panoptic_fpn_R_50_1x.yaml",
}
CONFIGS = {**DETECTORS, "deeplab": "Misc/semantic_R_50_FPN_1x.yaml"}
SMALL = {
    "RESNETS.STEM_OUT_CHANNELS": 8,
    "RESNETS.RES2_OUT_CHANNELS": 16,
    "RESNETS.WIDTH_PER_GROUP": 4,
    "FPN.OUT_CHANNELS": 16,
    "PIXEL_STD": [1000.0] * 3,
    "RPN.POST_NMS_TOPK_TEST": 8,
    "ROI_HEADS.NUM_CLASSES": 3,
    "ROI_BOX_HEAD.FC_DIM": 16,
    "ROI_MASK_HEAD.CONV_DIM": 8,
    "RETINANET.NUM_CLASSES": 3,
    "RETINANET.PRIOR_PROB": 0.06,
    "SEM_SEG_HEAD.NUM_CLASSES": 3,
    "SEM_SEG_HEAD.CONVS_DIM": 32,
    "DEVICE": "cpu",
}
_DEEPLAB = {
    "BACKBONE.NAME": "build_resnet_deeplab_backbone",
    "RESNETS.OUT_FEATURES": ["res2", "res5"],
    "SEM_SEG_HEAD.NAME": "DeepLabV3PlusHead",
    "SEM_SEG_HEAD.IN_FEATURES": ["res2", "res5"],
    "SEM_SEG_HEAD.ASPP_CHANNELS": 32,
    "SEM_SEG_HEAD.NORM": "BN",
}


def as_opts(model_settings):
    return [item for key, value in model_settings.items() for item in (f"MODEL.{key}", value)]


def zoo_config(name):
    cfg = get_cfg()
    cfg.merge_from_file(str(ZOO / name))
    return cfg


def stock_config(kind, *opts):
    cfg = zoo_config(CONFIGS[kind])
    if kind == "deeplab":
        add_deeplab_config(cfg)
    cfg.merge_from_list([*as_opts(SMALL | (_DEEPLAB if kind == "deeplab" else {})), *opts])
    return cfg


def stock_model(kind, *opts):
    torch.manual_seed(0)
    model = build_model(stock_config(kind, *opts)).eval()
    for name, parameter in model.named_parameters():
        # Detectron2 starts these so small that all classes would get the same box and mask.
        if name.endswith(("bbox_pred.weight", "predictor.weight")):
            torch.nn.init.normal_(parameter, std=0.1)
        elif name.startswith("head.cls_") and name.endswith("weight"):
            torch.nn.init.kaiming_normal_(parameter)
    return model


def stock_inputs(**more):
    image = torch.randint(256, (3, 70, 90), generator=torch.Generator().manual_seed(0))
    return [{"image": image.float(), "height": 105, "width": 135, **more}]

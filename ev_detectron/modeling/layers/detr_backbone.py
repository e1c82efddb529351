"""DETR's ResNet and transformer encoder under a feature pyramid, as a Detectron2 backbone."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone, ResNet, build_resnet_backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import Tensor, nn

from ...errors import require
from .detr_transformer import DetrDecoder, DetrEncoder


class EncodedResNet(Backbone):
    """A ResNet's outputs, and two more at res5's stride.

    "encoded" is res5 after self-attention over the whole image, and "joined" has both.
    """

    def __init__(self, resnet: ResNet, dropout: float = 0.0) -> None:
        """`dropout` is the rate at which training drops the channels of "joined"."""
        super().__init__()
        self.resnet = resnet
        self.encoder = DetrEncoder(resnet.output_shape()["res5"].channels)
        self.dropout = nn.Dropout2d(dropout)

    def output_shape(self) -> dict[str, ShapeSpec]:
        shapes = self.resnet.output_shape()
        res5 = shapes["res5"]
        return {
            **shapes,
            "encoded": ShapeSpec(DetrDecoder.dim, stride=res5.stride),
            "joined": ShapeSpec(res5.channels + DetrDecoder.dim, stride=res5.stride),
        }

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Each output's (N, C, H / stride, W / stride) map, for (N, 3, H, W) pixels."""
        maps = self.resnet(pixels)
        encoded = self.encode(maps["res5"])
        return {**maps, "encoded": encoded, "joined": self.join(maps["res5"], encoded)}

    def encode(self, res5: Tensor) -> Tensor:
        """The encoder's (N, C, h, w) output for a batch of maps."""
        return torch.stack([self.encoder(image_map) for image_map in res5])

    def join(self, res5: Tensor, encoded: Tensor) -> Tensor:
        """Both maps' channels."""
        return self.dropout(torch.cat([res5, encoded], dim=1))


@BACKBONE_REGISTRY.register()
def build_detr_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """`build_resnet_fpn_backbone`, whose `MODEL.FPN.IN_FEATURES` may end in "joined".

    `MODEL.BACKBONE.FREEZE_AT` counts the encoder as stage 6.
    """
    options = cfg.MODEL.FPN
    demands = {
        "res5 in MODEL.RESNETS.OUT_FEATURES": "res5" in cfg.MODEL.RESNETS.OUT_FEATURES,
        "MODEL.FPN.INPUT_DROPOUT to be from 0 to under 1": 0 <= options.INPUT_DROPOUT < 1,
    }
    require("build_detr_fpn_backbone needs ", demands)
    trunk = EncodedResNet(build_resnet_backbone(cfg, input_shape), options.INPUT_DROPOUT)
    trunk.encoder.requires_grad_(cfg.MODEL.BACKBONE.FREEZE_AT < 6)
    return FPN(
        bottom_up=trunk,
        in_features=options.IN_FEATURES,
        out_channels=options.OUT_CHANNELS,
        norm=options.NORM,
        top_block=LastLevelMaxPool(),
        fuse_type=options.FUSE_TYPE,
    )

"""Pretrained trunks from Hugging Face: their weights' names here, and the models that they fit."""

import re

import torch
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from detectron2.modeling import ResNet
from detectron2.modeling.backbone.resnet import BasicStem, BottleneckBlock
from torch import Tensor, nn

from ..errors import InputError
from ..modeling import DINOv2

_IMAGENET_MEAN, _IMAGENET_STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
_TRUNKS = {"ResNet": ResNet, "DINOv2": DINOv2}
_COCO_LOGITS = 92
_DETR_NAMES = {
    "model.input_projection.": "encoder.input_projection.",
    "model.encoder.": "encoder.",
    "model.query_position_embeddings.": "decoder.query_position_embeddings.",
    "model.decoder.": "decoder.",
    "class_labels_classifier.": "cls_score.",
    **{f"bbox_predictor.layers.{layer}.": f"bbox_pred.{2 * layer}." for layer in range(3)},
}
_DINOV2_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.attention.query": "attn.qkv",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def rename_resnet(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A timm ResNet, alone or inside DETR, under the names of Detectron2's ResNet."""
    renamed = {}
    for key, tensor in tensors.items():
        key = key.removeprefix("model.backbone.conv_encoder.model.")
        if re.match(r"(conv1|bn1|layer\d)\.", key) and not key.endswith("num_batches_tracked"):
            key = re.sub(r"^(conv1|bn1)", r"stem.\1", key)
            key = re.sub(r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}", key)
            key = re.sub(r"bn(\d)", r"conv\1.norm", key)
            key = key.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
            renamed[key] = tensor
    return renamed


def rename_detr(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """What Transformers' DETR has besides its ResNet, under the names of `EvidenceDETR`."""
    renamed = {}
    for key, tensor in tensors.items():
        for theirs, ours in _DETR_NAMES.items():
            if key.startswith(theirs):
                renamed[ours + key.removeprefix(theirs)] = tensor
    if len(renamed.get("cls_score.bias", [])) == _COCO_LOGITS:
        # It has a logit for each COCO id, used or not, and then one for "no object".
        rows = [*(category["id"] for category in COCO_CATEGORIES if category["isthing"]), -1]
        renamed |= {key: renamed[key][rows] for key in ("cls_score.weight", "cls_score.bias")}
    return renamed


def rename_dinov2(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Transformers' DINOv2 under the names of timm's."""
    renamed = with_joined_attention(tensors, _DINOV2_NAMES)
    return {f"vit.{key}": tensor for key, tensor in renamed.items() if "mask_token" not in key}


def with_joined_attention(tensors: dict[str, Tensor], names: dict[str, str]) -> dict[str, Tensor]:
    """Transformers' weights with each query, key and value as one tensor, under the query's name.

    Args:
        names: what replaces each part of a key, in order.
    """
    renamed = {}
    for key, tensor in tensors.items():
        if re.search(r"\.key\.|\.value\.", key):
            continue
        if ".query." in key:
            tensor = torch.cat(
                [tensors[key.replace("query", p)] for p in ("query", "key", "value")]
            )
        for theirs, ours in names.items():
            key = key.replace(theirs, ours)
        renamed[key] = tensor
    return renamed


def trunk_prefix(model: nn.Module, kind: str, path: str) -> str:
    """Return the key prefix of the model's trunk, after checking that hub weights suit it.

    They would load into a stock ResNet too, but give wrong features there.
    """
    name = next((n for n, layer in model.named_modules() if isinstance(layer, _TRUNKS[kind])), None)
    if name is None:
        raise InputError(f"{path} holds a {kind}, and MODEL.BACKBONE.NAME builds none.")
    needs = _missing_resnet_settings(model.get_submodule(name)) if kind == "ResNet" else []
    normalization = torch.cat([model.get_buffer("pixel_mean"), model.get_buffer("pixel_std")])
    expected = torch.tensor(_IMAGENET_MEAN + _IMAGENET_STD)
    if getattr(model, "input_format", None) != "RGB":
        needs.append("INPUT.FORMAT RGB")
    if not normalization.flatten().cpu().allclose(expected, atol=0.1):
        needs.append(f"MODEL.PIXEL_MEAN {_IMAGENET_MEAN} and MODEL.PIXEL_STD {_IMAGENET_STD}")
    if needs:
        raise InputError(f"{path} needs {', '.join(needs)}.")
    return f"{name}."


def _missing_resnet_settings(resnet: ResNet) -> list[str]:
    blocks = [module for module in resnet.modules() if isinstance(module, BottleneckBlock)]
    # DeepLab's multi-grid is harmless only in layers that go on to train.
    frozen = [block.conv2 for block in resnet.stages[-1] if not block.conv2.weight.requires_grad]
    wrong = {
        "STRIDE_IN_1X1 False": any(block.conv1.stride != (1, 1) for block in blocks),
        "STEM_TYPE basic": not isinstance(resnet.stem, BasicStem),
        "RES5_MULTI_GRID [1, 1, 1]": len({conv.dilation for conv in frozen}) > 1,
    }
    return [f"MODEL.RESNETS.{setting}" for setting in wrong if wrong[setting]]

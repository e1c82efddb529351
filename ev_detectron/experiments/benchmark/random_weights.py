"""Weights that take as long as trained ones, for full-size models whose own are not at hand."""

from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling.backbone.resnet import BottleneckBlock

from ...evaluation import EvaluationSet
from ...loading import EvidenceCheckpointer
from ...loading.models import build_model, ensure_class_names


def save_random_weights(cfg: CfgNode, dataset: str, folder: Path) -> Path:
    """Save the config's model with random weights, and a vocabulary from `dataset`."""
    torch.manual_seed(0)
    model = build_model(cfg)
    ensure_class_names(model, cfg)
    for block in model.modules():
        if isinstance(block, BottleneckBlock):
            # At 1 the activations double in each block, and boxes and losses overflow.
            torch.nn.init.constant_(block.conv3.norm.weight, 0.2)
    evidence = [record["evidence"] for record in EvaluationSet(cfg, dataset, model).records]
    for _, head in model.evidence_heads.named_heads():
        head.prepare(evidence, model.classes)
    EvidenceCheckpointer(model, str(folder)).save("random")
    return folder / "random.pth"

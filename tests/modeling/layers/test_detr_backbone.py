import pytest
import torch
from detectron2.modeling import build_backbone

from ev_detectron import InputError
from ev_detectron.modeling.stages.backbone import backbone_stages
from ev_detectron.runtime import Activations, Graph

NAME = ["MODEL.BACKBONE.NAME", "build_detr_fpn_backbone"]
LEVELS = ["MODEL.FPN.IN_FEATURES", ["res3", "res4", "joined"]]


def test_its_stages_give_what_its_forward_gives(new_cfg):
    torch.manual_seed(0)
    backbone = build_backbone(new_cfg(*NAME, *LEVELS, "MODEL.FPN.INPUT_DROPOUT", 0.5)).eval()
    pixels = torch.randn(2, 3, 64, 96)
    graph = Graph(backbone, backbone_stages(backbone, "pixels"), source="pixels")
    values, expected = Activations(graph, {"pixels": pixels}), backbone(pixels)
    assert list(expected) == ["p3", "p4", "p5", "p6"]
    torch.testing.assert_close({name: values[name] for name in expected}, expected)
    assert torch.equal(values["joined"], torch.cat([values["res5"], values["encoded"]], dim=1))


@pytest.mark.parametrize(("stage", "trains"), [(5, True), (6, False)])
def test_the_encoder_freezes_as_a_sixth_stage(new_cfg, stage, trains):
    backbone = build_backbone(new_cfg(*NAME, *LEVELS, "MODEL.BACKBONE.FREEZE_AT", stage))
    assert {weight.requires_grad for weight in backbone.bottom_up.encoder.parameters()} == {trains}


def test_it_needs_res5(new_cfg):
    with pytest.raises(InputError, match=r"res5 in MODEL\.RESNETS\.OUT_FEATURES"):
        build_backbone(new_cfg(*NAME, "MODEL.RESNETS.OUT_FEATURES", ["res4"]))

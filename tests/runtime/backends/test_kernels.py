"""The optimised kernels, against PyTorch's and Detectron2's own."""

import pytest
import torch
import torchvision
from detectron2.config import get_cfg
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_backbone
from detectron2.projects.deeplab import add_deeplab_config
from torch.nn import functional as F

from ev_detectron.modeling.stages.backbone import backbone_stages
from ev_detectron.runtime import Activations, Graph
from ev_detectron.runtime.backends import BACKENDS, winograd
from ev_detectron.runtime.backends.convolutions import conv2d
from ev_detectron.runtime.backends.roi_align import roi_align


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-4 * theirs.abs().max().item())


@pytest.mark.parametrize("seed", range(40))
def test_a_convolution_and_its_gradients_are_pytorchs(monkeypatch, seed):
    torch.manual_seed(seed)
    count, channels, outputs, height, width = (
        int(torch.randint(1, n, ())) for n in (4, 9, 9, 24, 24)
    )
    monkeypatch.setattr(winograd, "is_faster", lambda *_: seed % 4 != 3)
    monkeypatch.setattr(winograd, "_CHUNK", 10 ** (seed % 5))
    kinds = [(3, 1, 1)] * 4 + [(3, 1, 6), (3, 2, 1), (1, 1, 1), (1, 2, 1)]
    size, stride, dilation = kinds[seed % 8]
    layout = torch.channels_last if seed % 3 else torch.contiguous_format
    x = torch.randn(count, channels, height, width).contiguous(memory_format=layout)
    operands = [x, torch.randn(outputs, channels, size, size), torch.randn(outputs)]
    results = []
    for function in (conv2d, F.conv2d):
        leaves = [operand.clone().requires_grad_() for operand in operands]
        y = function(*leaves, (stride, stride), size // 2 * dilation, dilation).mul_(2)
        results.append([y, *torch.autograd.grad(y.square().sum(), leaves)])
    for ours, theirs in zip(*results, strict=True):
        assert_near(ours, theirs)


@pytest.mark.parametrize("size", [1, 3])
def test_a_convolution_has_pytorchs_second_derivatives(monkeypatch, size):
    torch.manual_seed(0)
    monkeypatch.setattr(winograd, "is_faster", lambda *_: True)
    operands, results = [torch.randn(2, 3, 9, 7), torch.randn(4, 3, size, size)], []
    for function in (conv2d, F.conv2d):
        leaves = [operand.clone().requires_grad_() for operand in operands]
        loss = function(*leaves, padding=size // 2).square().sum()
        gradients = torch.autograd.grad(loss, leaves, create_graph=True)
        results.append(torch.autograd.grad(sum(g.square().sum() for g in gradients), leaves))
    for ours, theirs in zip(*results, strict=True):
        assert_near(ours, theirs)


def test_a_large_convolution_takes_winograds_way():
    torch.manual_seed(0)
    x, weight = torch.randn(1, 128, 30, 41), torch.randn(128, 128, 3, 3)
    ours = conv2d(x, weight, padding=1)
    assert torch.equal(ours, winograd.convolve(x, weight))
    assert_near(ours, F.conv2d(x, weight, padding=1))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [0, 1, 2])
def test_roi_align_is_torchvisions(aligned, sampling_ratio):
    torch.manual_seed(0)
    feature = torch.randn(2, 5, 13, 17)
    # Some boxes are empty, tiny, or partly or wholly outside.
    corners, sides = 100 * torch.rand(200, 2) - 20, 90 * torch.rand(200, 2) ** 4
    sides[:5] = 0
    rois = torch.cat([torch.randint(2, (200, 1)), corners, corners + sides], dim=1)
    expected = torchvision.ops.roi_align(feature, rois, (3, 4), 0.25, sampling_ratio, aligned)
    assert_near(roi_align(feature, rois, 0.25, 3, 4, sampling_ratio, aligned), expected)


WIDE = [
    "RESNETS.STEM_OUT_CHANNELS",
    32,
    "RESNETS.WIDTH_PER_GROUP",
    32,
    "RESNETS.RES2_OUT_CHANNELS",
    32,
]
BACKBONES = {
    "frozen": [],
    "basic": ["RESNETS.DEPTH", 18, "RESNETS.RES2_OUT_CHANNELS", 64, "RESNETS.NORM", "BN"],
    "grouped": ["RESNETS.NUM_GROUPS", 2, "RESNETS.STRIDE_IN_1X1", False, "FPN.FUSE_TYPE", "avg"],
    "group norm": ["RESNETS.NORM", "GN", *WIDE],
    "deeplab": ["BACKBONE.NAME", "build_resnet_deeplab_backbone", "RESNETS.RES5_DILATION", 2],
    "retinanet": ["BACKBONE.NAME", "build_retinanet_resnet_fpn_backbone"],
}


def backbone_of(kind):
    cfg = get_cfg()
    add_deeplab_config(cfg)
    levels = ["res2", "res3", "res4", "res5"]
    opts = ["BACKBONE.NAME", "build_resnet_fpn_backbone", "BACKBONE.FREEZE_AT", 0]
    opts += ["RESNETS.OUT_FEATURES", levels, "FPN.IN_FEATURES", levels, "FPN.OUT_CHANNELS", 8]
    opts += ["RESNETS.STEM_OUT_CHANNELS", 8, "RESNETS.RES2_OUT_CHANNELS", 16]
    cfg.MODEL.merge_from_list([*opts, "RESNETS.WIDTH_PER_GROUP", 4, *BACKBONES[kind]])
    torch.manual_seed(0)
    backbone = build_backbone(cfg, ShapeSpec(channels=3)).eval()
    for name, value in backbone.state_dict().items():
        if ".norm." in name and value.is_floating_point():
            value.uniform_(*((0.5, 1) if name.endswith(("weight", "var")) else (-0.3, 0.3)))
    return backbone


def values_of(backbone, precision):
    pixels = torch.randn(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    graph = Graph(
        backbone, backbone_stages(backbone, "pixels"), BACKENDS[precision](backbone), "pixels"
    )
    return Activations(graph, {"pixels": pixels})


@pytest.mark.parametrize("kind", BACKBONES)
def test_a_backbones_stages_give_its_outputs_and_gradients(kind):
    backbone = backbone_of(kind)
    exact, optimized = values_of(backbone, "exact"), values_of(backbone, "float32")
    expected = backbone(exact["pixels"])
    for name in expected:
        assert_near(optimized[name], expected[name])
    with torch.no_grad():
        assert all(torch.equal(exact[k], v) for k, v in backbone(exact["pixels"]).items())

    first = {name: value for name, value in backbone.named_parameters() if "res2.0" in name}
    recorded, last = optimized.vary(parameters=first, differentiable=True), list(expected)[-1]
    gradients = (
        torch.autograd.grad(values[last].square().sum(), list(first.values()))
        for values in (recorded, expected)
    )
    for ours, theirs in zip(*gradients, strict=True):
        assert (ours - theirs).norm() < 0.01 * theirs.norm()


def test_a_change_of_the_weights_or_a_hook_shows_at_once():
    backbone = backbone_of("frozen")
    values_of(backbone, "float32")["p2"]
    block = backbone.bottom_up.res3[1]
    for change in (
        lambda: block.conv3.norm.running_mean.data.add_(1),
        lambda: block.conv2.register_forward_hook(lambda module, inputs, output: -output),
    ):
        before = values_of(backbone, "exact")["res3"]
        change()
        after = values_of(backbone, "exact")["res3"]
        assert (after - before).abs().max() > 0.1
        assert_near(values_of(backbone, "float32")["res3"], after)


def test_bfloat16_rounds_known_layers_only_and_gives_float32():
    class Own(torch.nn.Conv2d):
        pass

    backbone = backbone_of("frozen")
    half, exact = values_of(backbone, "bfloat16")["p2"], values_of(backbone, "exact")["p2"]
    assert half.dtype == torch.float32
    assert torch.equal(half, half.bfloat16().float())
    assert (half - exact).norm() < 0.03 * exact.norm()

    backbone.output_convs[-1] = backbone.fpn_output2 = Own(8, 8, 3, padding=1)
    unknown = values_of(backbone, "bfloat16")["p2"]
    assert not torch.equal(unknown, unknown.bfloat16().float())

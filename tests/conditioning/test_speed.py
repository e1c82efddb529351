"""Precision, batches and reads of the device. Times are for the benchmark to take."""

import warnings

import pytest
import torch
from detectron2.data.detection_utils import read_image
from support import same_instances
from torch.utils._python_dispatch import TorchDispatchMode

from ev_detectron import Evidence, EvidenceTrainer, InputError

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TAGS = [{"tags": ["red box"]}, {"absent_tags": ["red box"]}, None, {"tags": ["blue box"]}]


@pytest.mark.parametrize("hardware", [False, True])
@pytest.mark.parametrize("ready", [False, True])
def test_auto_is_bfloat16_just_for_ready_weights_on_hardware_that_has_it(
    predictor, image, tiny_weights, monkeypatch, hardware, ready
):
    monkeypatch.setattr("ev_detectron.conditioning.wrapper.has_bfloat16", lambda _: hardware)
    monkeypatch.setattr("ev_detectron.paths.shipped_file", lambda _: tiny_weights)
    weights = ["MODEL.WEIGHTS", "ev://weights/tiny.pth" if ready else tiny_weights]
    auto, half, full = (
        predictor(*weights, "EVIDENCE.PRECISION", name)(image)
        for name in ("auto", "bfloat16", "float32")
    )
    halved = hardware and ready
    assert (same_instances(auto, half), same_instances(auto, full)) == (halved, not halved)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["posterior", "weights", "latent"])
def test_evidence_has_the_same_effect_in_bfloat16(predictor, image, method, device):
    evidence = Evidence(captions=["a picture of blue box"], tags=["blue box"])
    runs = [
        predictor("EVIDENCE.METHOD", method, "EVIDENCE.PRECISION", name, "MODEL.DEVICE", device)
        for name in ("bfloat16", "exact")
    ]
    # Rounding can change which proposal survives NMS, and the scores would then be of two boxes.
    proposals = runs[1].encode(image)["proposals"]
    for run in runs:
        run.model._rcnn._propose = lambda *_: proposals
    half, exact = (run(image, evidence) for run in runs)
    assert half["conditioning"] == "conditioned"
    torch.testing.assert_close(
        half["instances"].scores[0], exact["instances"].scores[0], atol=0.05, rtol=0
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["posterior", "weights"])
def test_images_of_one_size_share_the_backbone_but_not_their_evidence(
    predictor, image_folder, method, device
):
    opts = ["EVIDENCE.METHOD", method, "EVIDENCE.WEIGHTS.LAYERS", ["backbone.fpn_*"]]
    alone, together = (
        predictor(*opts, "EVIDENCE.BATCH_SIZE", size, "MODEL.DEVICE", device) for size in (1, 4)
    )
    images = [read_image(str(image_folder / f"test_{i}.png"), "BGR") for i in (1, 0, 2, 4)]
    batch = [{**alone.inputs(i), "evidence": e} for i, e in zip(images, TAGS, strict=True)]
    sizes = []
    stage = together.model.backbone.bottom_up.res5
    stage.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
    for ours, expected in zip(together.conditioned(batch), alone.conditioned(batch), strict=True):
        assert ours["conditioning"] == expected["conditioning"]
        assert ours["instances"].image_size == expected["instances"].image_size
        scores = (output["instances"].scores[:1] for output in (ours, expected))
        torch.testing.assert_close(*scores, atol=1e-4 if device == "cpu" else 0.02, rtol=0)
    assert sizes == [3, 1]


def test_evaluation_in_batches_scores_the_same(deeplab):
    def score(size):
        run = deeplab.predictor("EVIDENCE.BATCH_SIZE", size)
        return EvidenceTrainer.test(run.cfg, run.model)["sem_seg"]["mIoU"]

    assert score(3) == pytest.approx(score(1), abs=0.05)


class CountedReads(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += func is torch.ops.aten._local_scalar_dense.default
        return func(*args, **(kwargs or {}))


def reads_of(call, device):
    if device == "cpu":
        with CountedReads() as reads:
            call()
        return reads.count
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("synchroniz" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["SGD", "Polyak"])
def test_more_adapted_layers_need_no_more_reads_of_the_device(deeplab, image, optimizer, device):
    def reads(layers):
        opts = ["EVIDENCE.WEIGHTS.OPTIMIZER", optimizer, "EVIDENCE.WEIGHTS.LAYERS", layers]
        run = deeplab.predictor(*opts, "EVIDENCE.METHOD", "weights", "MODEL.DEVICE", device)
        run(image, TAGS[0])
        return reads_of(lambda: run(image, TAGS[0]), device)

    assert 0 < reads(["backbone"]) == reads(["backbone.res3"])


@pytest.mark.parametrize("opts", [["EVIDENCE.PRECISION", "half"], ["EVIDENCE.BATCH_SIZE", -1]])
def test_bad_settings_are_named(predictor, opts):
    with pytest.raises(InputError, match=opts[0]):
        predictor(*opts)

from collections import Counter
from dataclasses import replace

import pytest
import torch
from support import same_instances, same_state, state_of

from ev_detectron import ConditionedModel, Evidence, InputError
from ev_detectron.data import TestMapper
from ev_detectron.evidence import ClassNames, read_claims
from ev_detectron.loading import load_model
from ev_detectron.modeling.heads import TagHead

EVIDENCE = Evidence(captions=["a picture of blue box"], tags=["blue box"], tags_exhaustive=True)


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("method", ["weights", "latent"])
def test_the_model_is_never_changed(trained_cfg, image, method, raises):
    cfg = trained_cfg("EVIDENCE.METHOD", method)
    model = load_model(cfg).train()
    model.backbone.bottom_up.stem.eval().requires_grad_(False)

    def flags():
        parameters = [(id(p), p.requires_grad, p.grad) for p in model.parameters()]
        return parameters, [module.training for module in model.modules()], torch.get_num_threads()

    before, flags_before, calls = state_of(model), flags(), Counter()

    def fail_in_second_step(module, *_):
        calls[module] += 1
        if raises and calls[module] == 2:
            raise RuntimeError("boom")

    inside = model.backbone.fpn_output3 if method == "weights" else model.roi_heads.box_head
    inside.register_forward_hook(fail_in_second_step)
    conditioned = ConditionedModel(cfg, model)
    inputs = [
        {
            **TestMapper(cfg).from_array(image),
            "evidence": Evidence(captions=["red box"], tags=["red box"]),
        }
    ]
    if raises:
        with pytest.raises(RuntimeError, match="boom"):
            conditioned(inputs)
    else:
        assert not conditioned(inputs)[0]["instances"].scores.requires_grad
    assert same_state(state_of(model), before)
    assert flags() == flags_before


@pytest.mark.parametrize(
    "opts",
    [
        ["EVIDENCE.WEIGHTS.LR", 1e30],
        ["EVIDENCE.WEIGHTS.LR", 1e30, "EVIDENCE.WEIGHTS.STEPS", 1],
        [
            "EVIDENCE.METHOD",
            "latent+prune",
            "EVIDENCE.LATENT.OPTIMIZER",
            "SGD",
            "EVIDENCE.LATENT.LR",
            float("inf"),
        ],
    ],
)
def test_a_non_finite_step_falls_back_to_the_plain_prediction(predictor, image, opts):
    run = predictor(*opts)
    output = run(image, EVIDENCE)
    assert output["conditioning"] == "fallback"
    assert same_instances(output, run(image))


def test_a_prediction_depends_on_neither_order_nor_batch(predictor, image):
    run = predictor()
    first = run(image, EVIDENCE)
    mapper = TestMapper(run.cfg)
    other = {**mapper.from_array(image[:40].copy()), "evidence": Evidence(tags=["red box"])}
    batch = run.conditioned([other, {**mapper.from_array(image), "evidence": EVIDENCE.to_dict()}])
    assert first["conditioning"] == "conditioned"
    assert same_instances(batch[1], first)


def test_an_encoded_image_runs_its_frozen_prefix_once(predictor, image):
    run = predictor("EVIDENCE.WEIGHTS.LAYERS", ["backbone.fpn_*"])
    calls = Counter()
    for module in (run.model.backbone.bottom_up.res5, run.model.proposal_generator):
        module.register_forward_hook(lambda module, *_: calls.update([module]))
    expected = [run(image, evidence) for evidence in (EVIDENCE, None, {"tags": ["red box"]})]
    calls.clear()
    encoded = run.encode(image)
    outputs = [run(encoded, evidence) for evidence in (EVIDENCE, None, {"tags": ["red box"]})]
    assert all(map(same_instances, outputs, expected))
    # Proposals: once for the steps and the plain output, and again for each conditioned output.
    assert list(calls.values()) == [1, 3]


@pytest.mark.parametrize(
    ("method", "in_encode"),
    [
        ("posterior", ["stem", "res5", "fpn"]),
        ("latent", ["stem", "res5", "fpn"]),
        ("weights", ["stem"]),
    ],
)
def test_encode_runs_the_layers_that_the_method_does_not_adapt(predictor, image, method, in_encode):
    run = predictor("EVIDENCE.METHOD", method, "EVIDENCE.WEIGHTS.LAYERS", ["*.res4"])
    backbone, calls = run.model.backbone, []
    resnet = backbone.bottom_up
    layers = {"stem": resnet.stem, "res5": resnet.res5, "fpn": backbone.fpn_output5}
    for name, layer in layers.items():
        layer.register_forward_hook(lambda *_, name=name: calls.append(name))
    encoded = run.encode(image)
    assert calls == in_encode
    run(encoded)
    assert calls == list(layers)


def tensors_of(output):
    fields = output["instances"].get_fields() if "instances" in output else {}
    values = [getattr(value, "tensor", value) for value in (output | fields).values()]
    return [value for value in values if isinstance(value, torch.Tensor)]


@pytest.mark.parametrize("model", ["predictor", "deeplab", "dense", "captioner"])
@pytest.mark.parametrize("evidence", [None, {"absent_tags": ["red box"]}])
def test_editing_an_output_leaves_the_encoded_image_alone(request, image, model, evidence):
    fixture = request.getfixturevalue(model)
    run = getattr(fixture, "predictor", fixture)("EVIDENCE.METHOD", "auto")
    # At the input's own size, no resizing makes a copy.
    inputs = {"image": run.inputs(image)["image"]}
    encoded = run.conditioned.encode(inputs)
    edited = run(encoded, evidence)
    for tensor in tensors_of(edited):
        tensor.zero_()
    if "instances" in edited:
        edited["instances"].remove("scores")
    edited.clear()
    for given in (None, evidence):
        again, (fresh,) = run(encoded, given), run.conditioned([{**inputs, "evidence": given}])
        assert again.get("caption") == fresh.get("caption")
        torch.testing.assert_close(tensors_of(again), tensors_of(fresh), atol=0, rtol=0)


def test_another_predictors_encoded_image_is_refused(predictor, image):
    run, encoded = predictor(), predictor().encode(image)
    for call in (run, run.doubt):
        with pytest.raises(InputError, match="Another predictor encoded this image"):
            call(encoded, EVIDENCE)


def test_evidence_may_be_keys_of_the_input_itself(predictor, image):
    run = predictor()
    inputs = {**run.inputs(image), "captions": EVIDENCE.captions}
    rest = {"tags": EVIDENCE.tags, "tags_exhaustive": True}
    for output in run.conditioned([inputs | rest, {**inputs, "evidence": rest}]):
        assert output["conditioning"] == "conditioned"
        assert same_instances(output, run(image, EVIDENCE))


@pytest.mark.parametrize(
    "context", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_makes_no_difference(predictor, image, context):
    run = predictor()
    with context():
        inside = run(image, EVIDENCE)
    assert same_instances(inside, run(image, EVIDENCE))


def test_evidence_that_nothing_reads_is_an_error(predictor, image):
    with pytest.raises(InputError, match="extra evidence 'scene'"):
        predictor()(image, Evidence(extra={"scene": "indoor"}))
    with pytest.raises(InputError, match="Did you mean 'red box'"):
        predictor("EVIDENCE.METHOD", "none")(image, Evidence(tags=["rad box"]))
    with pytest.raises(InputError, match="BGR array, and this has NoneType"):
        predictor()(None)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["weights", "latent", "prune"])
def test_cuda_agrees_with_the_cpu(predictor, image, method):
    on_cpu, on_gpu = (
        predictor("EVIDENCE.METHOD", method, "MODEL.DEVICE", device)(image, EVIDENCE)
        for device in ("cpu", "cuda")
    )
    assert on_gpu["conditioning"] == "conditioned"
    torch.testing.assert_close(
        on_gpu["instances"].scores[0].cpu(), on_cpu["instances"].scores[0], atol=0.05, rtol=0
    )


def test_one_prediction_resolves_its_evidence_once(predictor, image, monkeypatch):
    model, calls = predictor("EVIDENCE.METHOD", "weights+latent+posterior+prune"), Counter()
    for owner, name in (
        (ClassNames, "resolve"),
        (ClassNames, "counts"),
        (ClassNames, "mentions"),
        (TagHead, "target"),
    ):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=function, n=name: calls.update([n]) or f(*a))
    assert model(image, EVIDENCE)["conditioning"] == "conditioned"
    assert calls == {"resolve": 1, "counts": 1, "mentions": 1, "target": 1}


def test_resolved_evidence_follows_a_change_and_another_models_classes(predictor):
    evidence = predictor().conditioned.resolve({"tags": ["red box"]})
    assert list(evidence.claims) == [0]
    assert list(replace(evidence, tags=["blue box"]).claims) == [2]
    assert list(read_claims(evidence, ClassNames(["cat", "red box"]))) == [1]

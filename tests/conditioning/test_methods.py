from collections import Counter

import pytest
import torch
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference
from support import CLASS_NAMES, same_instances

from ev_detectron import ConditionedModel, Evidence, InputError
from ev_detectron.conditioning import WeightsMethod
from ev_detectron.data import TestMapper
from ev_detectron.experiments.benchmark import naive_conditioning
from ev_detectron.loading import load_model

EVIDENCE = Evidence(captions=["a picture of blue box"], tags=["blue box"], absent_tags=["red box"])


def naive(cfg, model, inputs, evidence):
    method = cfg.EVIDENCE.METHOD
    names = WeightsMethod(cfg, model).parameter_names if method == "weights" else None
    options = cfg.EVIDENCE[method.upper()]
    return naive_conditioning(model, inputs, evidence, options, parameters=names)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("weights", {"OPTIMIZER": "SGD", "LR": 1e-5}),
        ("weights", {"OPTIMIZER": "SGD", "LR": 1e-5, "STEPS": 3, "L2_WEIGHT": 2e4}),
        (
            "weights",
            {
                "OPTIMIZER": "Adam",
                "LR": 1e-3,
                "LAYERS": ["backbone.fpn_output2", "backbone.fpn_output3"],
            },
        ),
        (
            "weights",
            {
                "OPTIMIZER": "SGD",
                "LR": 1e-2,
                "LAYERS": ["backbone.bottom_up.res3", "roi_heads.box_head"],
            },
        ),
        (
            "latent",
            {"OPTIMIZER": "SGD", "LR": 5.0, "STEPS": 3, "L2_WEIGHT": 0.03, "HEAD_WEIGHTS.tags": 3},
        ),
        (
            "weights",
            {
                "OPTIMIZER": "Polyak",
                "LOSS": "both",
                "LR": 5.0,
                "LAYERS": ["backbone.fpn_*", "*.cls_score"],
            },
        ),
        ("weights", {"OPTIMIZER": "Flow", "LOSS": "both", "LR": 1.0, "LAYERS": ["backbone.fpn_*"]}),
        ("latent", {"OPTIMIZER": "Adam", "LR": 0.02, "FEATURES": ["p2", "p3"], "TEMPERATURE": 3}),
    ],
)
def test_gradient_methods_match_the_naive_algorithm(trained_cfg, image, method, settings):
    opts = [
        item
        for key, value in settings.items()
        for item in (f"EVIDENCE.{method.upper()}.{key}", value)
    ]
    cfg = trained_cfg("EVIDENCE.METHOD", method, *opts)
    model, inputs = load_model(cfg), TestMapper(cfg).from_array(image)
    output, plain = ConditionedModel(cfg, model)([{**inputs, "evidence": EVIDENCE}, inputs])
    ours, expected = (
        output["instances"],
        naive(cfg, model, inputs, EVIDENCE)["instances"],
    )

    torch.testing.assert_close(ours.scores, expected.scores, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        ours.pred_boxes.tensor, expected.pred_boxes.tensor, atol=1e-2, rtol=0
    )
    assert (ours.pred_masks != expected.pred_masks).float().mean() < 1e-4
    assert (ours.scores[:2] - plain["instances"].scores[:2]).abs().max() > 1e-3


@pytest.mark.parametrize("method", ["weights", "latent"])
def test_deeplab_matches_the_naive_algorithm(deeplab, image, method):
    steps = [f"EVIDENCE.{method.upper()}.OPTIMIZER", "SGD", "EVIDENCE.WEIGHTS.LR", 1e-3]
    run = deeplab.predictor("EVIDENCE.METHOD", method, *steps, "EVIDENCE.LATENT.LR", 10)
    evidence = Evidence(tags=["blue box"], absent_tags=["red box"])
    expected = naive(run.cfg, run.model, run.inputs(image), evidence)["sem_seg"]
    torch.testing.assert_close(run(image, evidence)["sem_seg"], expected, atol=2e-3, rtol=0)
    assert (run(image)["sem_seg"] - expected).abs().max() > 0.02


def test_the_steps_run_only_what_the_loss_reads(predictor, image):
    run, calls = predictor("EVIDENCE.WEIGHTS.HEAD_WEIGHTS.tags", 0), Counter()
    for level in ("fpn_output2", "fpn_output3"):
        layer = getattr(run.model.backbone, level)
        layer.register_forward_hook(lambda *_, level=level: calls.update([level]))
    run(image, EVIDENCE)
    assert calls == {"fpn_output2": 1, "fpn_output3": 3}


@pytest.mark.parametrize("method", ["weights", "latent"])
def test_a_tag_raises_its_class_and_an_absent_tag_lowers_it(predictor, image, method):
    # Steps on the backbone also move the proposals and the background's score, either way.
    layers = ("EVIDENCE.WEIGHTS.LAYERS", ["roi_heads.box_predictor.cls_score"])
    layers += ("EVIDENCE.WEIGHTS.HEAD_WEIGHTS.caption", 0)
    run = predictor("EVIDENCE.METHOD", method, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0, *layers)

    def best(evidence, index):
        instances = run(image, evidence)["instances"]
        return instances.scores[instances.pred_classes == index].max()

    for index, name in enumerate(CLASS_NAMES):
        assert (
            best({"absent_tags": [name]}, index) < best(None, index) < best({"tags": [name]}, index)
        )


def test_the_lowering_gain_scales_only_the_steps_that_lower_a_class(predictor, image):
    def shifts(gain):
        settings = {"LAYERS": ["roi_heads.box_predictor.cls_score.bias"], "HEAD_WEIGHTS.caption": 0}
        settings |= {
            "OPTIMIZER": "SGD",
            "LR": 1,
            "STEPS": 1,
            "TEMPERATURE": 4,
            "LOWERING_GAIN": gain,
        }
        run = predictor(
            *(item for k, v in settings.items() for item in (f"EVIDENCE.WEIGHTS.{k}", v))
        )
        plain = run.encode(image)
        return (
            WeightsMethod(run.cfg, run.model)(plain, run.conditioned.resolve(EVIDENCE))[
                "box_logits"
            ]
            - plain["box_logits"]
        )[0]

    absent, unknown, present, background = shifts(1).tolist()
    assert absent < 0 == unknown == background < present
    assert shifts(5).tolist() == pytest.approx([5 * absent, 0, present, 0], abs=1e-4)


def test_prune_renormalises_before_thresholding(predictor, image):
    run = predictor("EVIDENCE.METHOD", "prune")
    encoded = run.encode(image)
    top = run(encoded)["instances"].pred_classes[0].item()
    pruned = run.conditioned.predict(encoded, {"absent_tags": [CLASS_NAMES[top]]}, "boxes")[
        "instances"
    ]

    probabilities = encoded["box_logits"].softmax(dim=1)
    probabilities[:, top] = 0
    probabilities /= probabilities.sum(dim=1, keepdim=True)
    boxes = run.model.roi_heads.box_predictor.predict_boxes(
        (None, encoded["box_deltas"]), encoded["proposals"]
    )
    (expected,), _ = fast_rcnn_inference(
        boxes, [probabilities], [pruned.image_size], 0.01, 0.5, 100
    )
    assert len(pruned) > 0
    assert top not in pruned.pred_classes
    torch.testing.assert_close(pruned.scores, expected.scores)


def test_prune_ignores_what_rules_nothing_out(predictor, image):
    run = predictor("EVIDENCE.METHOD", "prune")
    output = run(image, Evidence(captions=["a red box"], tags=["red box"]))
    assert output["conditioning"] == "unused"
    assert same_instances(output, run(image))


def test_weights_never_prunes_but_composes_with_prune(predictor, image):
    threshold = ("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0)
    outputs = {
        method: predictor("EVIDENCE.METHOD", method, *threshold)(image, EVIDENCE)
        for method in ("weights", "prune", "weights+prune", "prune+weights")
    }
    assert 0 in outputs["weights"]["instances"].pred_classes
    for method in ("weights+prune", "prune+weights"):
        assert 0 not in outputs[method]["instances"].pred_classes
        assert not same_instances(outputs[method], outputs["prune"])


@pytest.mark.parametrize("method", ["weights", "latent"])
def test_zero_steps_is_plain_inference(predictor, image, method):
    run = predictor("EVIDENCE.METHOD", method, f"EVIDENCE.{method.upper()}.STEPS", 0)
    assert same_instances(run(image, EVIDENCE), run(image))


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["EVIDENCE.METHOD", "weight"], "Did you mean 'weights'"),
        (["EVIDENCE.WEIGHTS.LAYERS", ["backbon"]], "LAYERS: 'backbon'.*Did you mean 'backbone'"),
        (["EVIDENCE.WEIGHTS.LAYERS", ["roi_heads.box_head"]], "affects 'grid'"),
        (["EVIDENCE.WEIGHTS.LAYERS", ["proposal_generator"]], "Nothing in EVIDENCE.WEIGHTS.LAYERS"),
        (["EVIDENCE.WEIGHTS.OPTIMIZER", "LBFGS"], "SGD or Adam"),
        (["EVIDENCE.WEIGHTS.STEPS", -1], "STEPS must be 0 or more"),
        (["EVIDENCE.WEIGHTS.HEAD_WEIGHTS.tag", 1], "Did you mean 'tags'"),
        (["EVIDENCE.METHOD", "latent", "EVIDENCE.LATENT.FEATURES", ["p9"]], "must be among"),
        (["EVIDENCE.HEADS", [], "EVIDENCE.WEIGHTS.LOSS", "heads"], "LOSS must be beliefs"),
        (
            ["EVIDENCE.METHOD", "multimodal"],
            "It can take .*latent, none, objects, posterior, prune, weights",
        ),
        (["EVIDENCE.METHOD", "auto", "EVIDENCE.POSTERIOR.ABSENT", 97], "ABSENT must be from 0.5"),
        (["EVIDENCE.ALIASES", {"rde box": ["brick"]}], "Did you mean 'red box'"),
    ],
)
def test_bad_settings_fail_at_start_up(predictor, opts, message):
    with pytest.raises(InputError, match=message):
        predictor(*opts)

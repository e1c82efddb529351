"""The contract between an architecture's stages and the rest of the package."""

import pytest
import torch

from ev_detectron import Activations, BeliefSet, EvidenceModel, InputError, Stage, with_evidence
from ev_detectron.modeling import EvidenceHeads
from ev_detectron.modeling.heads import TagHead


def stage(inputs, outputs):
    return Stage(inputs, outputs, lambda *values: values)


LOGITS, OUTPUTS = stage(["inputs"], "logits"), stage(["logits"], "outputs")


def model_with(stages=(LOGITS, OUTPUTS), **attributes):
    model = type("Mine", (EvidenceModel,), {"stages": lambda self: stages})()
    model.init_evidence(1)
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([LOGITS], "no stage makes 'outputs'"),
        ([OUTPUTS, LOGITS], "'outputs' reads 'logits', so it must come after"),
        ([LOGITS, stage(["logit"], "outputs")], "'logit', which no stage makes.*mean 'logits'"),
        ([LOGITS, stage(["inputs"], ["outputs", "logits"])], "'logits' is made twice"),
        ([stage([], "inputs")], "'inputs' is made twice"),
        ([stage("inputs", "outputs")], r"needs a list of inputs, as in \['inputs'\]"),
    ],
)
def test_faulty_stages_are_named_before_the_first_image(stages, message):
    with pytest.raises(InputError, match=f"In the stages of Mine, .*{message}"):
        with_evidence(model_with(stages), ["dog"])


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"belief_sets": [BeliefSet("scores", {})]}, "'scores', which one of its belief_sets"),
        ({"belief_sets": [BeliefSet("logits", {}, boxes="corners")]}, "'corners', which one"),
        ({"latent_features": ["z"]}, "'z', which its latent_features"),
        ({"early_outputs": ["detections"]}, "'detections', which its early_outputs"),
        ({"early_outputs": ["boxes"]}, "needs 'detections' beside 'boxes'"),
        ({"early_outputs": ["logits"]}, "early_outputs must be among"),
        ({"task": "keypoints"}, "Mine.task must be one of"),
    ],
)
def test_attributes_must_name_values_of_the_graph(attributes, message):
    with pytest.raises(InputError, match=message):
        model_with(**attributes).graph()


def test_heads_and_domains_need_their_values():
    heads = EvidenceHeads({"tags": TagHead(in_feature="grid", channels=1, num_classes=1)})
    with pytest.raises(InputError, match="'grid', which its 'tags' head needs"):
        model_with(evidence_heads=heads).graph()
    model = model_with()
    type(model).domains = ["depth"]
    with pytest.raises(InputError, match="no stage makes 'predicted_depth'"):
        model.graph()


def test_dense_logits_are_not_guessed_from_the_outputs():
    model = model_with(task="dense")
    with pytest.raises(InputError, match="no stage makes 'scores', which writing the maps"):
        model.read_output(model.activations([{}]), "scores")


def test_a_stage_is_told_of_an_edit_even_if_that_returns_its_argument():
    flagged = Stage(["logits"], "outputs", lambda _, edited: edited, edit_flags=["logits"])
    graph = model_with([LOGITS, flagged]).graph()
    plain = Activations(graph, {"inputs": []})
    edited = plain.vary(edits={"logits": lambda logits: logits})
    given = Activations(graph, {"logits": torch.zeros(1)})
    variants = (plain, plain.vary(), edited, edited.vary(), given)
    assert [values["outputs"] for values in variants] == [False, False, True, True, True]


def test_a_belief_set_may_have_any_name():
    logits = Stage(["inputs"], "logits@1", lambda _: torch.zeros(1, 1))
    outputs = Stage(["logits@1"], "outputs", lambda logits: [{"logit": logits.item()}])
    beliefs = [BeliefSet("logits@1", {0: 0}, sigmoid=True)]
    model = model_with([logits, outputs], belief_sets=beliefs, latent_features=["logits@1"])
    (output,) = with_evidence(model, ["dog"], method="latent")([{"tags": ["dog"]}])
    assert output["logit"] > 0

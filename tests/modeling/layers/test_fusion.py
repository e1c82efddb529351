import pytest
import torch
from support import same_instances

from ev_detectron import ConditionedModel, Evidence, EvidenceTrainer, InputError
from ev_detectron.evidence import ClassNames
from ev_detectron.modeling.layers.fusion import TagFusion


def multimodal(kind):
    return [
        "EVIDENCE.HEADS",
        [],
        "EVIDENCE.MULTIMODAL.INPUT",
        kind,
        "EVIDENCE.METHOD",
        "multimodal",
    ]


def test_fusion_is_a_convolution_over_the_appended_vector():
    fusion = TagFusion(channels={"z": 3}, length=4)
    classes = ClassNames(["background", "a", "b", "c"], background_names=["background"])
    vector = fusion.vector(Evidence(tags=["a"], absent_tags=["c"]), classes)
    assert vector.tolist() == [0, 1, 0, -1]
    feature = torch.randn(1, 3, 2, 2)
    assert torch.equal(fusion("z", feature, vector[None]), feature)

    for parameter in fusion.parameters():
        torch.nn.init.normal_(parameter)
    conv = fusion.from_map["z"]
    weight = torch.cat(
        [conv.weight[..., 0, 0] + torch.eye(3), fusion.from_vector["z"].weight], dim=1
    )
    appended = torch.cat([feature, vector.view(1, 4, 1, 1).expand(1, 4, 2, 2)], dim=1)
    expected = torch.conv2d(appended, weight[..., None, None], conv.bias)
    torch.testing.assert_close(fusion("z", feature, vector[None]), expected)


def trained(cfg):
    trainer = EvidenceTrainer(cfg)
    trainer.train()
    return ConditionedModel(cfg, trainer.evidence_model.eval())


@pytest.mark.parametrize("views", [False, True])
def test_deeplab_learns_to_take_tags_and_plain_inference_never_does(deeplab, image, views):
    conditioned = trained(deeplab.cfg(*multimodal("tags"), "TEST.AUG.ENABLED", views))
    inputs = {"image": torch.from_numpy(image.transpose(2, 0, 1).copy())}
    tagged = {**inputs, "evidence": Evidence(tags=["green box"])}
    plain, found = (output["sem_seg"] for output in conditioned([inputs, tagged]))
    assert not torch.equal(plain, found)
    torch.testing.assert_close(conditioned.model([tagged])[0]["sem_seg"], plain)


def test_a_frozen_detector_learns_to_take_a_captions_embedding(trained_cfg, image):
    frozen = ["EVIDENCE.TRAIN.FROZEN", ["backbone", "proposal_generator", "roi_heads"]]
    conditioned = trained(trained_cfg(*multimodal("caption"), *frozen))
    inputs = {"image": torch.from_numpy(image.transpose(2, 0, 1).copy())}
    evidence = [{"captions": ["a red box"]}, {"captions": ["nothing"]}, {"tags": ["red box"]}]
    first, second, tagged = conditioned([{**inputs, "evidence": given} for given in evidence])
    assert not same_instances(first, second)
    assert tagged["conditioning"] == "unused"


def test_the_method_needs_a_model_that_was_trained_for_it(deeplab):
    with pytest.raises(InputError, match=r"MULTIMODAL\.INPUT"):
        deeplab.predictor("EVIDENCE.METHOD", "multimodal")
    with pytest.raises(InputError, match=r"such as fusion\."):
        deeplab.predictor(*multimodal("tags"))

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ev_detectron import BeliefSet
from ev_detectron.conditioning.doubt import doubt
from ev_detectron.evidence import Claim, ClassNames


@pytest.mark.parametrize("kind", ["detector", "deeplab", "captioner"])
def test_false_evidence_is_doubted_more_than_true(request, kind):
    detector = kind == "detector"
    run = (
        request.getfixturevalue("predictor")()
        if detector
        else request.getfixturevalue(kind).predictor()
    )
    image = np.full((64, 96, 3), 30, dtype=np.uint8)
    image[15:45, 10:40, 2] = 230
    plain = run.encode(image)

    def of(**evidence):
        return run.doubt(plain, evidence)

    true, false = of(tags=["red box"]), of(captions=["a blue box"])
    assert true.score < 0 < false.score
    assert true.score < of(tags=["red box", "blue box"]).score < false.score
    assert of(absent_tags=["red box"]).score > of(absent_tags=["blue box"]).score
    assert (true.disputed, [dispute[:2] for dispute in false.disputed]) == (
        [],
        [("blue box", True)],
    )
    assert of(captions=["a sunset"]) is None


def test_the_background_may_come_before_the_classes(new_cfg):
    beliefs = BeliefSet("logits", {0: 1, 1: 2})
    model = SimpleNamespace(belief_sets=[beliefs], classes=ClassNames(["dog", "cat"]))
    plain = {"logits": torch.tensor([[0.1, 0.7, 0.2]]).log()}
    (dispute,) = doubt(new_cfg(), model, plain, {0: Claim(True), 1: Claim(True)}).disputed
    assert dispute == ("cat", True, pytest.approx(0.2))

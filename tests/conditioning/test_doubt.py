import numpy as np
import pytest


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

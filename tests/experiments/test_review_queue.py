import numpy as np
import pytest

from ev_detectron.conditioning.doubt import priority
from ev_detectron.evaluation.resampling import draw_counts
from ev_detectron.experiments.review_queue import found_first


def test_errors_found_first_are_those_of_each_resample_in_its_own_order():
    rng, counts = np.random.default_rng(0), draw_counts(50, 5)
    errors, priorities = rng.integers(9, size=50), rng.random(50)
    for row, found in zip(counts, found_first(errors, priorities, counts), strict=True):
        queue = sorted(np.repeat(range(50), row), key=lambda image: -priorities[image])
        assert found == pytest.approx(errors[queue[:10]].sum() / errors[queue].sum())


def test_doubtful_evidence_outranks_a_crowd_and_believed_evidence_excuses_nothing():
    assert priority(0.1, 6) > priority(15) > priority(3, -5) == priority(3) > priority(0.1, 0.5)
    assert priority(None, -1) < priority(None) < priority(None, 1)

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider

from ev_detectron.evaluation.metrics.captions import BleuScores, CiderScores


def sentences(rng, count, longest):
    return [" ".join(rng.choice(list("abc"), rng.integers(5, longest))) for _ in range(count)]


@pytest.mark.parametrize("longest", [7, 16])
def test_scores_are_those_of_pycocoevalcap_on_the_drawn_images(longest):
    rng = np.random.default_rng(0)
    captions, references = sentences(rng, 8, longest), [sentences(rng, 3, 12) for _ in range(8)]

    def corpus(counts):
        drawn = list(enumerate(np.repeat(range(8), counts)))
        return {k: references[i] for k, i in drawn}, {k: [captions[i]] for k, i in drawn}

    counts = rng.multinomial(8, [1 / 8] * 8, 5)
    expected = [100 * Bleu().compute_score(*corpus(row), verbose=0)[0][3] for row in counts]
    assert BleuScores(captions, references).resampled(counts) == pytest.approx(expected, abs=0.01)
    cider = 100 * Cider().compute_score(*corpus(1))[0]
    assert CiderScores(captions, references).resampled(np.ones((1, 8))) == pytest.approx([cider])

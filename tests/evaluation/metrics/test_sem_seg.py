import json

import numpy as np
import pytest
from PIL import Image

from ev_detectron import EvidenceTrainer
from ev_detectron.evaluation.metrics.sem_seg import SemSegScores, count_pixels
from ev_detectron.loading import load_model


def slow_miou(pairs, num_classes):
    predicted, truth = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
    predicted, truth = predicted[truth < num_classes], truth[truth < num_classes]
    return 100 * np.mean(
        [
            ((predicted == c) & (truth == c)).sum() / ((predicted == c) | (truth == c)).sum()
            for c in np.unique(truth)
        ]
    )


def test_a_case_by_hand():
    # Class 2 is predicted but never true, and 3 is void.
    pixels = count_pixels(np.array([0, 0, 1, 2, 1]), np.array([0, 1, 1, 1, 3]), 3)
    summary = SemSegScores(pixels[None], ["a", "b", "c"]).summary()
    assert np.isnan(summary["IoU-c"])
    figures = [summary[key] for key in ("IoU-a", "IoU-b", "mIoU", "fwIoU", "mACC", "pACC")]
    assert figures == pytest.approx([50, 100 / 3, 125 / 3, 37.5, 200 / 3, 50])


def test_a_resample_scores_as_its_images_repeated():
    rng = np.random.default_rng(0)
    pairs = [(rng.integers(6, size=(2, 2)), rng.integers(7, size=(2, 2))) for _ in range(5)]
    scores = SemSegScores(np.stack([count_pixels(*pair, 6) for pair in pairs]), "abcdef")
    counts = rng.multinomial(5, [0.2] * 5, 20)
    expected = [slow_miou([pairs[i] for i in np.repeat(range(5), row)], 6) for row in counts]
    assert scores.resampled(counts) == pytest.approx(expected)


def test_evaluation_scores_the_predictors_label_maps(deeplab, image_folder):
    cfg = deeplab.cfg("EVIDENCE.METHOD", "none", "INPUT.MIN_SIZE_TEST", 50)
    results = EvidenceTrainer.test(cfg, load_model(cfg))["sem_seg"]
    predictor, pairs = deeplab.predictor("INPUT.MIN_SIZE_TEST", 50), []
    for path in image_folder.glob("test_*"):
        logits = predictor(np.asarray(Image.open(path))[:, :, ::-1])["sem_seg"]
        truth = np.asarray(Image.open(path.parent.with_name("labels") / path.name))
        pairs.append((logits.argmax(dim=0).numpy(), truth))
    assert results["mIoU"] == pytest.approx(slow_miou(pairs, 4))
    assert results["IoU-background"] > 80
    saved = json.loads((deeplab.output_dir / "inference/sem_seg_predictions.json").read_text())
    assert len({region["file_name"] for region in saved}) == 5

import copy

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ev_detectron.evaluation.metrics.instance_scores import InstanceScores

IMAGES = 12


def dataset(images, objects):
    numbered = [{**annotation, "id": number} for number, annotation in enumerate(objects, start=1)]
    categories = [{"id": number} for number in (1, 7, 90, 91)]
    return {
        "info": {},
        "images": [{"id": i} for i in range(images)],
        "annotations": numbered,
        "categories": categories,
    }


def random_case(rng):
    objects, results = [], []
    for _ in range(60):
        box = np.concatenate(
            [rng.uniform(0, 200, 2), rng.uniform(8, 150) * rng.uniform(0.7, 1.3, 2)]
        )
        where = {
            "image_id": int(rng.integers(IMAGES)),
            "category_id": int(rng.choice([1, 7, 90], p=[0.7, 0.26, 0.04])),
        }
        objects.append(
            {
                **where,
                "bbox": box.tolist(),
                "area": box[2] * box[3],
                "iscrowd": int(rng.random() < 0.1),
            }
        )
        for _ in range(rng.integers(4)):
            guess = {"bbox": (box * rng.uniform(0.85, 1.15, 4)).tolist(), "score": rng.random()}
            results.append(
                {**where, **guess, **({"category_id": 91} if rng.random() < 0.1 else {})}
            )
    return objects, results


def test_the_calibration_error_is_the_mean_gap_between_scores_and_hits_by_bin():
    objects, results = random_case(np.random.default_rng(0))
    scores = InstanceScores(dataset(IMAGES, objects), results, "bbox", by_size=False)
    hits = scores.hits(len(results))
    gaps, counted = np.zeros(10), 0
    for result, hit in zip(results, hits, strict=True):
        if result["score"] > 0.3 and not np.isnan(hit):
            gaps[int(10 * result["score"])] += result["score"] - hit
            counted += 1
    assert scores.calibration_error(np.ones((1, IMAGES))) == pytest.approx(
        100 * abs(gaps).sum() / counted
    )
    assert 0 < np.nansum(hits) == scores.outcomes()[1].sum()
    assert not any(hit for hit, r in zip(hits, results, strict=True) if r["category_id"] == 91)


def pycocotools_scores(ground_truth, results):
    truth = COCO()
    truth.dataset = copy.deepcopy(ground_truth)
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    precision = np.ma.masked_less(evaluation.eval["precision"][..., -1], 0)
    return 100 * precision[..., 0].mean(), [
        100 * precision[0, ..., size].mean() for size in range(4)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_scores_match_pycocotools_on_the_data_and_on_a_resample(seed):
    rng = np.random.default_rng(seed)
    objects, results = random_case(rng)
    scores = InstanceScores(dataset(IMAGES, objects), results, "bbox")
    ap, by_size = pycocotools_scores(dataset(IMAGES, objects), results)
    assert scores.ap() == pytest.approx(ap)
    assert [
        scores.ap(s, at_iou_50=True) for s in ("all", "small", "medium", "large")
    ] == pytest.approx(by_size)

    drawn = rng.integers(IMAGES, size=IMAGES)

    def copies(items):
        return [
            {**item, "image_id": new}
            for new, old in enumerate(drawn)
            for item in items
            if item["image_id"] == old
        ]

    expected, _ = pycocotools_scores(dataset(IMAGES, copies(objects)), copies(results))
    counts = np.stack([np.bincount(drawn, minlength=IMAGES), np.ones(IMAGES)])
    assert scores.resampled(counts) == pytest.approx([expected, ap])


def test_precision_and_recall_count_detections_from_confidence_0_9():
    boxes = [[100 * index, 0, 50, 50] for index in range(6)]
    where = {"image_id": 0, "category_id": 1}
    objects = [{**where, "bbox": box, "area": 2500, "iscrowd": 0} for box in boxes[:4]]
    # Two hits, a hit that isn't confident, and a miss.
    guesses = [(0, 0.95), (1, 0.9), (2, 0.89), (5, 0.99)]
    results = [{**where, "bbox": boxes[index], "score": score} for index, score in guesses]
    scores = InstanceScores(dataset(1, objects), results, "bbox")
    assert scores.precision_recall_f1() == pytest.approx((100 * 2 / 3, 50, 100 * 4 / 7))
    assert InstanceScores(dataset(1, objects), [], "bbox").ap() == 0
    # From 0.7 there are three hits, in the image alone and in two copies of it.
    rates = {name: list(rate) for name, rate in scores.confident(np.array([[1], [2]])).items()}
    assert rates.pop("ECE") == pytest.approx([100 * (0.84 + 0.11) / 4] * 2)
    assert rates == {"precision": [75, 75], "recall": [75, 75], "F1": [75, 75]}

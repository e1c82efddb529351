from types import SimpleNamespace

from ev_detectron import Evidence
from ev_detectron.data.labels import InstanceLabels
from ev_detectron.data.records import oracle_evidence
from ev_detectron.evaluation.evidence_kinds import overcounted_classes
from ev_detectron.evidence import ClassNames

CLASSES = ClassNames(["dog", "cat", "sheep"])
OBJECTS = [(0, 0), (0, 0), (1, 0), (2, 0), (2, 1)]
RECORD = {"image_id": 5, "annotations": [{"category_id": c, "iscrowd": i} for c, i in OBJECTS]}


def test_a_class_with_a_crowd_is_tagged_and_not_counted():
    assert oracle_evidence(RECORD, InstanceLabels(), CLASSES, counted=True) == Evidence(
        tags=["dog", "cat", "sheep"], counts={"dog": 2, "cat": 1}, tags_exhaustive=True
    )


def test_a_class_is_overcounted_only_above_both_the_truth_and_plain_inference():
    def found(*scores_by_class):
        return [
            {"image_id": 5, "category_id": category_id, "score": score}
            for category_id, scores in enumerate(scores_by_class, start=1)
            for score in scores
        ]

    data, plain = SimpleNamespace(labelled=[RECORD], classes=CLASSES), found([0.9], [0.9] * 3)
    assert overcounted_classes(data, plain, found([0.9, 0.9, 0.6], [0.9] * 3, [0.9] * 9)) == 0
    assert overcounted_classes(data, plain, found([0.9] * 3, [0.9] * 4)) == 2


def test_a_precision_without_detections_is_shown_as_a_dash(cli, tmp_path):
    flags = ["--methods", "prune", "--resamples", 2, "--timed-images", 0]
    assert cli("compare", *flags, opts=["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 1.0]) is None
    (path,) = (tmp_path / "out").glob("compare_*.md")
    header, _, row = path.read_text().splitlines()[2:5]
    cells = dict(zip(*(map(str.strip, line.split("|")) for line in (header, row)), strict=True))
    assert (cells["precision"], cells["recall"]) == ("-", "0.0")

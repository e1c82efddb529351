import pytest

from ev_detectron import Evidence, InputError
from ev_detectron.evaluation.false_evidence import (
    swapped_evidence,
    with_missing_tags,
    with_wrong_tags,
)
from ev_detectron.evidence import ClassNames

CLASSES = ClassNames(["background", *"abcdefg"], background_names=["background"])
RECORDS = [
    {"image_id": index, "evidence": Evidence(["a caption"], list("abc"), tags_exhaustive=True)}
    for index in range(20)
]


@pytest.mark.parametrize("count", [2, 3, 50])
def test_no_image_of_the_control_keeps_its_own_evidence(count):
    given = [Evidence(tags=str(index), objects={"points": [1, 1]}) for index in range(count)]
    evidence = swapped_evidence([{"image_id": i, "evidence": e} for i, e in enumerate(given)])
    assert not any(other.has_objects for other in evidence.values())
    swapped = {image: int(other.tags[0]) for image, other in evidence.items()}
    assert sorted(swapped.values()) == list(range(count))
    assert all(image != other for image, other in swapped.items())


def test_wrong_tags_are_false_nested_and_the_same_in_any_order():
    previous = {key: set("abc") for key in range(20)}
    for count in (0, 1, 2, 9):
        changed = with_wrong_tags(RECORDS, CLASSES, count)
        assert changed == with_wrong_tags(RECORDS[::-1], CLASSES, count)
        for image, evidence in changed.items():
            assert len(evidence.tags) == min(3 + count, 7)
            assert set(evidence.tags) >= previous[image]
            assert set(evidence.absent_tags) == set("abcdefg") - set(evidence.tags)
            assert evidence.captions == ["a caption"]
            previous[image] = set(evidence.tags)
    assert len({tuple(e.tags) for e in with_wrong_tags(RECORDS, CLASSES, 1).values()}) > 1


@pytest.mark.parametrize(("count", "left"), [(1, 2), (5, 1)])
@pytest.mark.parametrize("ruled_out", [True, False])
def test_missing_tags_leave_at_least_one(count, left, ruled_out):
    for evidence in with_missing_tags(RECORDS, CLASSES, count, ruled_out=ruled_out).values():
        present, absent = CLASSES.resolve(evidence)
        assert len(present) == left
        assert present < {1, 2, 3}
        assert absent == (set(range(1, 8)) - present if ruled_out else set())


def test_tags_that_are_not_exhaustive_do_not_tell_what_is_false():
    with pytest.raises(InputError, match="--oracle-tags"):
        with_wrong_tags([{"image_id": 0, "evidence": Evidence(tags=["a"])}], CLASSES, 1)

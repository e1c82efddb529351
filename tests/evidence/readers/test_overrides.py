"""A later evidence source over an earlier one."""

import json

import pytest

from ev_detectron import Evidence
from ev_detectron.evidence import ClassNames, ResolvedEvidence, WordFilter, gather_evidence

CLASSES = ClassNames(["person", "dog", "cat", "couch"])
SPOT = {"class": "dog", "points": [[5, 5]]}


@pytest.fixture
def gather(tmp_path):
    def run(*rows, **columns):
        paths = [tmp_path / f"{number}.json" for number in range(len(rows))]
        for path, row in zip(paths, rows, strict=True):
            path.write_text(json.dumps([row if "Bild" in row else {"image": "a.jpg", **row}]))
        return gather_evidence(paths, ["a.jpg"], ["a.jpg"], columns)

    return run


def claims(gathered):
    """By class name, the fewest objects. It is 0 for an absent class."""
    known, _ = WordFilter(CLASSES)(gathered.for_classes(CLASSES)[0], [])
    found = ResolvedEvidence.of(known, CLASSES).claims
    return {CLASSES.names[index]: claim.least * claim.present for index, claim in found.items()}


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        ({"tags": "dog, cat"}, {"absent": "dog"}, {"dog": 0, "cat": 1}),
        ({"tags": "puppy, sofa"}, {"absent": "dogs; couch"}, {"dog": 0, "couch": 0}),
        ({"text": "A dog on a sofa"}, {"absent": "dog"}, {"dog": 0, "couch": 1}),
        ({"counts": "dog=2"}, {"absent": "dog"}, {"dog": 0}),
        ({"objects": [SPOT]}, {"absent": "dog"}, {"dog": 0}),
        ({"absent": "sofa"}, {"tags": "couch"}, {"couch": 1}),
        ({"absent": "dog"}, {"objects": [SPOT]}, {}),
        ({"counts": "dog=0"}, {"tags": "puppy"}, {"dog": 1}),
        ({"tags": "dog"}, {"counts": "dog=0"}, {"dog": 0}),
        ({"counts": "sofa=3; dog=2"}, {"counts": "couch=1"}, {"couch": 1, "dog": 2}),
        ({"counts": "dog=3"}, {"counts": "dog=2"}, {"dog": 2}),
        (
            {"tags": "poodle; dog and cat; sofa"},
            {"absent": "dog"},
            {"dog": 0, "couch": 1},
        ),
        ({"tags": "young woman"}, {"tags": "no people"}, {"person": 0}),
        ({"tags": "no people"}, {"tags": "hiker"}, {"person": 1}),
        ({"counts": "dog=3"}, {"tags": "dog"}, {"dog": 3}),
        ({"counts": "man=3; woman=1"}, {"counts": "men=1"}, {"person": 2}),
        ({"counts": "person=1"}, {"counts": "man=2"}, {"person": 2}),
        ({"tags": "puppy, cat"}, {"absent": "puppy"}, {"cat": 1}),
        ({"tags": "dog"}, {"absent": "puppy"}, {"dog": 1}),
        ({"tags": "dog"}, {"tags": "", "text": "N/A", "replace": "yes"}, {"dog": 1}),
        ({"text": "A dog"}, {"tags": "cat"}, {"dog": 1, "cat": 1}),
        ({"text": "A dog"}, {"text": "A cat"}, {"dog": 1, "cat": 1}),
        ({"text": "A dog and a cat"}, {"text": "There is no dog"}, {"dog": 0, "cat": 1}),
        ({"absent": "dog"}, {"text": "A dog"}, {"dog": 0}),
        (
            {"text": "A dog", "tags": "sofa"},
            {"text": "A cat", "replace": 1},
            {"cat": 1, "couch": 1},
        ),
        ({"text": "A dog", "tags": "sofa"}, {"text": "[]", "replace": "x"}, {"couch": 1}),
        ({"tags": "dog"}, {"tags": ["cat"], "generator": "ev_detectron"}, {"cat": 1}),
        ({"tags": "dog", "exhaustive": True}, {"absent": "dog"}, {"dog": 0}),
        ({"tags": "dog", "exhaustive": True}, {"exhaustive": "no"}, {"dog": 1}),
        (
            {"tags": "dog", "exhaustive": True},
            {"tags": "cat"},
            {"person": 0, "dog": 1, "cat": 1, "couch": 0},
        ),
        (
            {"tags": "dog, sunset", "exhaustive": False},
            {"tags": "cat", "exhaustive": True},
            {"person": 0, "dog": 0, "cat": 1, "couch": 0},
        ),
    ],
    ids=str,
)
def test_sources_add_up_and_the_later_one_holds_where_they_disagree(
    gather, earlier, later, expected
):
    if "generator" in later:
        later = {"file_name": "a.jpg", **later}
    assert claims(gather(earlier, later)) == expected


def test_a_later_object_or_extra_takes_the_place_of_an_earlier_one(gather):
    cat = {**SPOT, "class": "cat"}
    found = gather({"objects": [SPOT], "extra": {"a": 1}}, {"objects": [cat], "extra": {"a": 2}})
    assert found.evidence[0] == Evidence(objects=[cat], extra={"a": 2})
    found = gather({"objects": [SPOT]}, {"absent_objects": [SPOT]})
    assert found.evidence[0] == Evidence(absent_objects=[SPOT])


def test_a_note_says_how_to_replace_a_caption(gather):
    (note,) = gather({"text": "A dog"}, {"text": "A cat"}).notes()
    assert all(text in note for text in ("1.json, row 1", "'replace'"))
    assert not gather({"text": "A dog"}, {"text": "A cat", "replace": "yes"}).notes()


def test_a_file_of_fixes_need_not_have_the_first_files_columns(gather):
    first = {"Bild": "a.jpg", "Motiv": "dog", "tags": "person"}
    found = gather(first, {"tags": "cat"}, file_name="Bild", tags="Motiv")
    assert claims(found) == {"dog": 1, "cat": 1}


def test_a_file_of_fixes_may_still_be_a_bare_header(tmp_path):
    (tmp_path / "e.csv").write_text("image,tags\na.jpg,dog")
    (tmp_path / "fixes.csv").write_text("image,tags,absent\n")
    found = gather_evidence([tmp_path / "e.csv", tmp_path / "fixes.csv"], ["a.jpg"], ["a.jpg"])
    assert claims(found) == {"dog": 1}

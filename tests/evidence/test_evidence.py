import pytest

from ev_detectron import Evidence, InputError
from ev_detectron.evidence import ClassNames

CLASSES = ClassNames(["person", "dog", "dining table", "hot dog"])


def test_unlisted_classes_are_unknown():
    assert CLASSES.resolve(Evidence(tags=["dog"], captions=["a dog"])) == ({1}, set())


def test_exhaustive_tags_rule_out_all_but_tagged_and_counted_classes():
    evidence = Evidence(tags=["dog"], counts={"person": 2}, tags_exhaustive=True)
    assert CLASSES.resolve(evidence) == ({0, 1}, {2, 3})


def test_a_count_of_zero_means_absent():
    assert CLASSES.resolve(Evidence(counts={"dog": 0})) == (set(), {1})


@pytest.mark.parametrize(
    "spelling", ["Dining Table", "dining_table", " diningtable ", "dining-table."]
)
def test_tags_are_read_as_people_type_them(spelling):
    assert CLASSES.resolve(Evidence(tags=[spelling])).present == {2}


def test_unknown_tag_suggests_the_nearest_class():
    with pytest.raises(InputError, match=r"'dgo'.*Did you mean 'dog'"):
        CLASSES.resolve(Evidence(tags=["dgo"]))


def test_classes_that_fold_together_need_their_exact_spelling():
    classes = ClassNames(["Mouse", "mouse"])
    assert classes.index("mouse") == 1
    with pytest.raises(InputError, match="ambiguous"):
        classes.index("MOUSE")


def test_contradiction_names_the_class():
    with pytest.raises(InputError, match="'dog' is given as both"):
        CLASSES.resolve(Evidence(tags=["Dog"], absent_tags=["dog"]))


def test_counts_are_read_as_spreadsheets_export_them():
    assert Evidence(counts={"dog": 2.0, "person": "3"}).counts == {"dog": 2, "person": 3}


def test_a_bare_string_is_one_item_and_blanks_are_nothing():
    assert Evidence(captions="a dog").captions == ["a dog"]
    assert not Evidence.parse({"captions": [" "], "tags": None})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"caption": "a dog"}, "Did you mean 'captions'"),
        ({"tags": [3]}, "'tags' must be a list of strings"),
        ({"tags_exhaustive": "false"}, "must be true or false"),
        ({"counts": {"dog": -1}}, "'counts' must map"),
        ({"counts": {"dog": 1.5}}, "'counts' must map"),
        ({"extra": "indoor"}, "'extra' must map"),
        ({"captions": ["a" * 10_001]}, "limit of 10,000"),
        ({"captions": ["a"] * 101}, "limit of 100"),
    ],
)
def test_bad_fields_are_named(fields, message):
    with pytest.raises(InputError, match=message):
        Evidence.parse(fields)

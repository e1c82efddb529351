import pytest
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog

from ev_detectron import Evidence, InputError
from ev_detectron.conditioning.posterior.likelihoods import Reliabilities
from ev_detectron.config import with_evidence_keys
from ev_detectron.evidence import ClassNames, ResolvedEvidence, WordFilter, read_claims
from ev_detectron.evidence.text.taxonomy import KINDS, taxonomy

COCO = ClassNames(MetadataCatalog.get("coco_2017_val").thing_classes)


def from_file(*tags, **fields):
    """The evidence that is left of a row, and the words that were skipped."""
    return WordFilter(COCO)(Evidence(tags=tags, **fields), ["row 1"])


def said(evidence):
    readings = ResolvedEvidence.of(evidence, COCO).readings
    return [(reading["class"], reading["present"], reading["count"]) for reading in readings]


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("brown bear", [("bear", True, None)]),
        ("Senior Man", [("person", True, None)]),
        ("#zebra", [("zebra", True, None)]),
        ("three people", [("person", True, 3)]),
        ("No People", [("person", False, None)]),
        ("dog and cat", [("dog", True, None), ("cat", True, None)]),
        ("train station", []),
        ("san francisco", []),
        ("-dog", []),
    ],
)
def test_keywords_are_read_like_captions(tag, expected):
    evidence, skipped = from_file(tag)
    assert said(evidence) == expected
    assert skipped == ([] if expected else [tag])


def test_a_plural_keyword_is_no_count():
    assert read_claims(Evidence(tags=["tourists", "women"]), COCO)[0].least == 1


def test_a_keywords_denial_yields_to_another_keyword():
    assert COCO.resolve(Evidence(tags=["no people"])) == (set(), {0})
    assert COCO.resolve(Evidence(tags=["no people", "woman"])) == ({0}, set())


def test_a_described_class_is_only_a_kind_of_it():
    assert COCO.resolve(Evidence(absent_tags=["#dog"])).absent == {COCO.index("dog")}
    with pytest.raises(InputError, match="only one kind of 'dog'"):
        COCO.resolve(Evidence(absent_tags=["wet dog"]))


def test_other_keywords_tell_what_an_ambiguous_one_means():
    assert from_file("sunset", "sky", "orange", "red", "clouds")[0].tags == []
    assert from_file("fruit", "orange", "citrus", "peel")[0].tags == ["orange"]
    assert from_file("car", "orange")[0].tags == ["car", "orange"]


@pytest.mark.parametrize("text", ["apple", "snack time \N{RED APPLE}"])
def test_a_doubtful_word_weighs_less(text):
    options, index = with_evidence_keys(get_cfg()).EVIDENCE.POSTERIOR, COCO.index("apple")
    reliabilities = Reliabilities(options, COCO)
    plain, doubtful = (
        reliabilities.likelihood(index, read_claims(Evidence([caption]), COCO)[index])
        for caption in ("an apple on a plate", text)
    )
    assert 0 < doubtful.log_ratio < plain.log_ratio and doubtful.boost < plain.boost


def test_a_class_that_a_keyword_may_hide_is_not_ruled_out():
    assert from_file("young woman", tags_exhaustive=True)[0].tags_exhaustive
    evidence, skipped = from_file("dog bed", tags_exhaustive=True)
    assert skipped == ["dog (in dog bed)"] and not evidence.tags_exhaustive


@pytest.mark.parametrize("typo", ["dgo", "persn", "elefant", "motocycle", "airplain", "hrose"])
def test_a_misspelt_class_is_reported_and_rules_nothing_out(typo):
    evidence, skipped = from_file("cup", typo, tags_exhaustive=True)
    assert (evidence.tags, skipped, evidence.tags_exhaustive) == (["cup"], [typo], False)


def test_only_a_near_class_is_suggested():
    with pytest.raises(InputError, match=r"^Unknown tag 'public holiday'.$"):
        COCO.index("public holiday")
    with pytest.raises(InputError, match="Did you mean 'toothbrush'"):
        COCO.index("toothbursh")


def test_each_listed_word_is_a_tag_of_its_class():
    """So a tag that a release took is never refused, whatever the tagger makes of it."""
    tree, wrong = taxonomy(), {}
    senses = {tree.listed[name]: name for name in COCO.names if name in tree.listed}
    COCO.read_keywords(tree.listed)
    for word, sense in tree.listed.items():
        name = next((senses[above] for above in tree.lineage(sense) if above in senses), None)
        found = {COCO.names[mention.class_index] for mention in COCO.keyword(word)}
        if name and found != {name} and word not in ("noone", "anyone", "anybody"):
            wrong[word] = found
    assert len(senses) == len(COCO) and wrong == {}


def test_every_sense_leads_to_the_root():
    tree = taxonomy()
    for sense in (*tree.listed.values(), *KINDS.values()):
        assert KINDS["thing"] in tree.lineage(sense), sense

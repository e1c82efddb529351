import random

import numpy as np
import pytest
import torch
from detectron2.data import MetadataCatalog

from ev_detectron import Evidence, InputError
from ev_detectron.evidence import Claim, ClassNames, ResolvedEvidence, class_names, read_claims
from ev_detectron.evidence.text import mentions, tagger
from ev_detectron.evidence.text.tokens import repair

COCO = ClassNames(MetadataCatalog.get("coco_2017_val").thing_classes)
VOC = ClassNames(
    MetadataCatalog.get("voc_mini_test").stuff_classes, background_names=["background"]
)


def read(caption, classes=COCO):
    """As text: "2 dog" for at least two, and "no dog"."""
    claims = read_claims(Evidence(captions=[caption]), classes)
    amounts = {i: f"{c.least} " if c.least > 1 else "" for i, c in claims.items()}
    amounts |= {i: "no " for i, claim in claims.items() if not claim.present}
    return {amount + classes.names[index] for index, amount in amounts.items()}


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Knives, buses and benches.", {"2 knife", "2 bus", "2 bench"}),
        ("A dog. Food for cats.", {"dog"}),
        ("A man on a sofa", {"person", "couch"}),
        ("TWO DOGS AND 3 big black and white cows", {"2 dog", "3 cow"}),
        ("two men and three women riding horses", {"5 person", "2 horse"}),
        ("Three sheep graze", {"3 sheep"}),
        ("a two year old boy on a number 12 bus", {"person", "bus"}),
        ("a pair of skis", {"skis"}),
        ("a street with no people", {"no person"}),
        ("nobody is here", {"no person"}),
        ("There aren\N{RIGHT SINGLE QUOTATION MARK}t any dogs", {"no dog"}),
        ("no cats, dogs or birds", {"no cat", "no dog", "no bird"}),
        ("a road without cars or buses, and a bench", {"no car", "no bus", "bench"}),
        ("no dogs and two cats", {"no dog", "2 cat"}),
        ("a man with no shirt riding a horse", {"person", "horse"}),
        ("a man not wearing a hat pets the dog", {"person", "dog"}),
        ("no red cars, and no men", set()),
        ("a hot dog and a teddy bear", {"hot dog", "teddy bear"}),
        ("hot-dogs and a dog", {"2 hot dog", "dog"}),
        ("a man in an orange shirt", {"person"}),
        ("an orange dress and his orange shoes, near an orange bus", {"bus"}),
        ("a dog harness on an orange painted wall", set()),
        ("An orange sits in a bowl", {"orange", "bowl"}),
        ("Man rides horse with my dog Rex", {"person", "horse", "dog"}),
        ("An orange and white cat", {"cat"}),
        ("the bus is orange", {"bus"}),
        ("an orange on a table", {"orange", "dining table"}),
        ("an apple and two oranges", {"apple", "2 orange"}),
        ("The dog runs past a bus stop, on the train tracks", {"dog"}),
        ("a pizza slice", {"pizza"}),
        ("a baby elephant in a family of elephants", {"2 elephant"}),
        ("she ties her shoes", set()),
        ("a cathedral, a carpet and a scar", set()),
    ],
)
def test_captions_are_read_as_people_mean_them(caption, expected):
    assert read(caption) == expected


def test_other_spellings_of_the_classes_get_the_same_words():
    caption = "a jet, a couch, two potted plants, a television and a hot dog in the background"
    assert read(caption, VOC) == {"aeroplane", "sofa", "2 pottedplant", "tvmonitor"}
    lvis = ClassNames(["bat_(animal)", "bat_(sport)", "sky-other-merged", "car_(automobile)"])
    assert read("a bat and a taxi under the sky", lvis) == {"sky-other-merged", "car_(automobile)"}


def test_own_classes_and_aliases_serve_captions_and_tags_alike():
    classes = ClassNames(["forklift", "pallet", "man"], aliases={"Forklift": ["lift truck"]})
    assert read("Two lift trucks, a man and no pallets", classes) == {
        "2 forklift",
        "man",
        "no pallet",
    }
    evidence = Evidence(tags=["Lift_Trucks"], absent_tags=["pallets"])
    assert classes.resolve(evidence) == ({0}, {1})


def test_a_class_name_outranks_a_synonym_of_another():
    classes = ClassNames(["person", "man", "sofa", "couch"])
    assert read("a man, a woman, a couch and a settee", classes) == {"man", "person", "couch"}
    with pytest.raises(InputError, match="ambiguous"):
        classes.index("settee")


@pytest.mark.parametrize(
    ("aliases", "message"),
    [
        ({"dgo": ["hound"]}, "Did you mean 'dog'"),
        ({"dog": ["Cat"]}, "it means 'cat'"),
        ({"dog": ["pet"], "cat": ["pet"]}, "it means 'dog'"),
        ({"dog": 3}, "must be a list of strings"),
    ],
)
def test_bad_aliases_are_named(aliases, message):
    with pytest.raises(InputError, match=message):
        ClassNames(["dog", "cat"], aliases=aliases)


def test_a_kind_of_a_class_cannot_rule_it_out_or_cap_its_count():
    with pytest.raises(InputError, match="only one kind of 'person'"):
        COCO.resolve(Evidence(absent_tags=["woman"]))
    claim = read_claims(Evidence(counts={"men": 2, "women": 1}), COCO)[0]
    assert (claim.least, claim.exact) == (3, False)
    with pytest.raises(InputError, match="counted as 1 and 2"):
        read_claims(Evidence(counts={"sofa": 1, "couch": 2}), COCO)


def test_tags_overrule_captions_and_a_mention_overrules_a_denial():
    classes = ClassNames(["dog", "cat", "cow"])
    captions = ["no dogs, but a cat", "two cows", "no cows"]
    assert read_claims(Evidence(captions, tags=["dog"], absent_tags=["cat"]), classes) == {
        0: Claim(True, tagged=True),
        1: Claim(False, tagged=True),
        2: Claim(True, mentioned=True, least=2),
    }


def test_readings_quote_the_words():
    readings = ResolvedEvidence.of(Evidence(["Two Men, no cats"], tags=["sofa"]), COCO).readings
    assert [tuple(reading.values()) for reading in readings] == [
        ("captions", "Two Men", "person", True, 2),
        ("captions", "no cats", "cat", False, None),
        ("tags", "sofa", "couch", True, None),
    ]


def test_any_text_is_read_and_quoted_from_itself():
    pieces = "no|not|n't|or|and|,|of|a|two|2|0|dog|dogs|hot|orange|one|'s|-|_|.|s|é|犬|²|red|any"
    pieces += "|#hotdogs|@dog|\N{DOG}|\N{ZERO WIDTH JOINER}|[SEP]|\x00"
    generator, found = random.Random(0), 0
    texts = [
        generator.choice([" ", ""]).join(generator.choices(pieces.split("|"), k=length % 9))
        for length in range(400)
    ]
    for text, found_in_text in zip(texts, COCO.mentions(texts), strict=True):
        for mention in found_in_text:
            assert mention.words in repair(text)
            found += 1
    assert found > 40


@pytest.mark.parametrize("piece", ["dog{}, ", "a dog and {} ", "{} ", "#dog{} "])
def test_the_work_grows_linearly_with_a_captions_length(piece, monkeypatch):
    work, forward, phrase = [], tagger.Tagger.forward, mentions.Text._phrase

    def attend(self, texts):
        work.extend(len(text) ** 2 for text in texts)
        return forward(self, texts)

    def join(self, start, end):
        work.append(end - start)
        return phrase(self, start, end)

    monkeypatch.setattr(tagger.Tagger, "forward", attend)
    monkeypatch.setattr(mentions.Text, "_phrase", join)
    totals = []
    for pieces in (100, 400):
        monkeypatch.setattr(tagger, "_remembered", {})
        read("".join(map(piece.format, range(pieces))) + "and a zebra")
        totals.append(sum(work) - sum(totals))
    assert 0 < totals[1] < 5.5 * totals[0]


def test_the_end_of_a_long_caption_is_read_too():
    story = " ".join(f"We walked for {miles} miles on day {miles}." for miles in range(40))
    assert read(f"{story} Two zebras stand by the road.") == {"2 zebra"}


def test_texts_are_tagged_together_as_they_are_alone(monkeypatch):
    texts = [tuple(text.split()) for text in ("dog", "Two cats on a sofa", "no people at all")]
    monkeypatch.setattr(tagger, "_remembered", {})
    together = tagger.tag(texts)
    for text, tagging in zip(texts, together, strict=True):
        monkeypatch.setattr(tagger, "_remembered", {})
        assert tagging.roles.shape == (len(text), len(tagger.Role))
        np.testing.assert_allclose(tagger.tag([text])[0].roles, tagging.roles, atol=1e-4)


def test_the_first_reading_leaves_a_seeded_run_alone():
    tagger._shipped_tagger.cache_clear()
    state = torch.get_rng_state()
    with torch.autocast("cpu"), torch.inference_mode():
        assert read("a giraffe behind the first fence") == {"giraffe"}
    assert torch.equal(torch.get_rng_state(), state)
    assert read("a giraffe behind the second fence") == {"giraffe"}


def test_a_failed_download_is_named_and_class_names_need_none(monkeypatch):
    def refuse(path):
        raise OSError("No route.\nMore words.")

    monkeypatch.setattr(tagger.PathManager, "get_local_path", refuse)
    monkeypatch.setattr(tagger, "_shipped_tagger", tagger.Tagger)
    assert ClassNames(["dog", "couch"]).resolve(Evidence(tags=["Dogs", "sofa"])).present == {0, 1}
    with pytest.raises(InputError, match=r"all-MiniLM-L6-v2.*could not be downloaded: No route.$"):
        read("a caption that no other test has")


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Cat naps on windowsill", {"cat"}),
        ("Elephant bull at dusk", {"elephant"}),
        ("Protesters block a tram", {"2 person", "train"}),
        ("Our dachshund meets a goldendoodle", {"2 dog"}),
        ("Toyota Corolla for sale", {"car"}),
        ("A cormorant on a catamaran", {"bird", "boat"}),
        ("Sea lion and koala bear at the zoo", set()),
        ("Grandpa's favourite armchair", {"chair"}),
        ("Sunrise over Bear Mountain", set()),
        ("The exam was a piece of cake", set()),
        ("A mouse nibbles seeds in the grass", set()),
        ("Wireless mouse beside a laptop", {"mouse", "laptop"}),
        ("Roast duck with plum sauce", set()),
        ("#horsesofinstagram #GoldenRetriever #weekend", {"horse", "dog"}),
        ("Breakfast \N{BANANA} \N{SHRUG} \N{GRINNING CAT FACE WITH SMILING EYES}", {"banana"}),
        ("Sunset by @zebra_photos, www.dog.example", set()),
        ("woman, rider, mother, horses, field, happy", {"person", "horse"}),
    ],
)
def test_captions_are_read_as_people_really_write_them(caption, expected):
    assert read(caption) == expected


@pytest.mark.parametrize(
    ("names", "caption", "expected"),
    [
        (["tree", "flower", "boat"], "An oak among tulips", {"tree", "2 flower"}),
        (
            ["animal", "dog", "vehicle"],
            "A beagle and a goat in a jeep",
            {"animal", "dog", "vehicle"},
        ),
        (["mouse", "rat", "fox", "crane"], "A mouse nibbles seeds in the grass", {"mouse"}),
        (["Hardhat", "NO-Hardhat"], "A builder with no hardhat", {"NO-Hardhat"}),
        (
            ["Hardhat", "Safety Vest"],
            "A builder in a hard hat and a hi-vis vest",
            {"Hardhat", "Safety Vest"},
        ),
        (["star", "scratch"], "a blue star with two scratches", {"star", "2 scratch"}),
        (["cell", "helmet"], "A blood cell, drawn on a helmet strap", {"cell"}),
        (["RBC", "WBC", "Platelets"], "One WBC among several RBCs", {"WBC", "2 RBC"}),
    ],
)
def test_a_users_own_classes_get_their_kinds(names, caption, expected):
    assert read(caption, ClassNames(names)) == expected


def test_another_language_makes_no_claim_and_is_noted_once(monkeypatch):
    notes = []
    monkeypatch.setattr(class_names.logger, "warning", notes.append)
    classes = ClassNames(COCO.names)
    assert read("A bus and a zebra", classes) == {"bus", "zebra"}
    assert not notes
    assert read("Ein Zebra steht vor dem Bus", classes) == set()
    assert read("Le train est devant la table", classes) == set()
    assert notes == [
        "Captions that are not in English make no claim, such as 'Ein Zebra steht vor dem Bus'."
    ]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("her 7 year old cat", {"cat"}),
        ("a five-month-old kitten and 10 week old puppies", {"cat", "2 dog"}),
        ("six year old girls", {"2 person"}),
        ("the 9:45 bus, and the 7.30 trains", {"bus", "2 train"}),
        ("the 5 o'clock train", {"train"}),
        ("6 pm buses", {"2 bus"}),
        ("the 14 bus", {"bus"}),
        ("#7 trains, No. 11 buses and line six trams", {"2 train", "2 bus"}),
        ("Highway 61 trucks", {"2 truck"}),
        ("Android 14 phones", {"2 cell phone"}),
        ("£12 pizzas and 5 dollar sandwiches", {"2 pizza", "2 sandwich"}),
        ("a 65 inch television and 15-inch laptops", {"tv", "2 laptop"}),
        ("a table laid for eight people", {"dining table"}),
        ("four tier cake", {"cake"}),
        ("4 door cars", {"2 car"}),
        ("a fence five meters long", set()),
        ("up to 12 people, about 20 sheep and 4-6 cows", {"2 person", "sheep", "2 cow"}),
        ("three or four birds", {"2 bird"}),
        ("one of my three cats", {"cat"}),
        ("half a dozen bagels and half a dozen apples", {"6 apple"}),
        ("a dozen donuts", {"12 donut"}),
        (
            "A woman holding 3 kites. 4 dogs watch the 5 cows",
            {"person", "3 kite", "4 dog", "5 cow"},
        ),
        ("three tennis players and four baby elephants", {"3 person", "4 elephant"}),
        ("three giraffe near 7 sheep", {"3 giraffe", "7 sheep"}),
        ("Seen today: 6 horses", {"6 horse"}),
        ("15 passenger buses, 20 peso pizzas and 4 person boats", {"2 bus", "2 pizza", "2 boat"}),
        ("the 42 buses and the ten train", {"2 bus", "train"}),
        ("the 38 and 73 buses", {"2 bus"}),
        ("under 12 boys in '67 cars", {"2 person", "2 car"}),
        ("two of the five dogs, and the last of my four cats", {"2 dog", "2 cat"}),
        ("12 - dogs in the park", {"2 dog"}),
        ("10 parked cars, 8 white cows and the nine sheep", {"10 car", "8 cow", "9 sheep"}),
    ],
)
def test_only_numbers_of_objects_are_read_as_counts(caption, expected):
    assert read(caption) == expected


@pytest.mark.parametrize(
    "apostrophe", ["\u2019".encode().decode("cp1252"), "&#39;", "&rsquo;", "", *"`?\xb4\xd5\ufffd"]
)
def test_a_garbled_apostrophe_keeps_its_denial(apostrophe):
    assert read(f"there isn{apostrophe}t a dog") == {"no dog"}

import random

import pytest
from detectron2.data import MetadataCatalog

from ev_detectron import Evidence, InputError
from ev_detectron.evidence import Claim, ClassNames, ResolvedEvidence, read_claims
from ev_detectron.evidence.text import mentions
from ev_detectron.evidence.text.mentions import find_mentions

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
        ("Knives, buses and mice.", {"2 knife", "2 bus", "2 mouse"}),
        ("A dog. Food for cats.", {"dog", "2 cat"}),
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
        ("a man not looking at the dog", {"person", "dog"}),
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
    generator, found = random.Random(0), 0
    for _ in range(1500):
        words = generator.choices(pieces.split("|"), k=generator.randint(0, 8))
        text = generator.choice([" ", ""]).join(words)
        for mention in find_mentions(text, COCO):
            assert mention.words in text.replace("²", "2")
            found += 1
    assert found > 100


def test_a_denial_reaches_the_end_of_a_very_long_list():
    assert read("no " + "x," * 990 + " or dog") == {"no dog"}


@pytest.mark.parametrize("piece", ["dog, ", "dog ", "red dog and ", "a ", "dogs runs "])
def test_the_work_grows_linearly_with_a_captions_length(piece, monkeypatch):
    looks, word = [], mentions._Sentence._word
    monkeypatch.setattr(mentions._Sentence, "_word", lambda *args: looks.append(1) or word(*args))

    def work(pieces):
        looks.clear()
        find_mentions(f"no {piece * pieces}dog", COCO)
        return len(looks)

    assert work(400) < 4.5 * work(100)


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
        ("a table laid for eight people", {"dining table", "2 person"}),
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

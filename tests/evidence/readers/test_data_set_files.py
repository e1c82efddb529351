"""The files of public data sets and labelling tools, lists in a cell, and Excel's formats."""

import json
from datetime import datetime

import openpyxl
import pytest

from ev_detectron import Evidence, InputError
from ev_detectron.evidence import ClassNames, gather_evidence

NAMES = ["10.jpg", "20.jpg"]
QUOTED = '" Open " says a sign , by a bus'
CAPTIONS = {0: Evidence(captions=[QUOTED, "A man waits"]), 1: Evidence(captions=["A cow"])}
TOKENS = f"10.jpg#0\t{QUOTED}\n10.jpg#1\tA man waits\n\n20.jpg#0\tA cow\n"
SENTENCES = [[{"raw": QUOTED, "sentid": 0}, {"tokens": ["A", "man", "waits"]}], [{"raw": "A cow"}]]
CAPTION_FILES = {
    "Flickr8k.token.txt": TOKENS,
    "results_20130124.token": TOKENS.replace("\n", "\r\n"),
    "spaces.txt": TOKENS.replace("\t", " "),
    "saved_again.csv": '"10.jpg#0";""" Open "" says a sign , by a bus"\n10.jpg#1;A man waits\n'
    "20.jpg#0;A cow\n;",
    "header.tsv": f"image\tcaption\n{TOKENS}",
    "results.csv": f"image_name| comment_number| comment\n10.jpg| 0| {QUOTED}\n"
    "10.jpg| 4   A man waits\n20.jpg| 0| A cow\n",
    "karpathy.json": json.dumps(
        {
            "images": [
                {"filepath": "val2014", "filename": name, "imgid": i, "cocoid": i, "sentences": s}
                for i, (name, s) in enumerate(zip(NAMES, SENTENCES, strict=True))
            ],
            "dataset": "coco",
        }
    ),
    "hub.csv": "raw,sentids,filename\n"
    f'"{json.dumps([QUOTED, "A man waits"]).replace(chr(34), 2 * chr(34))}","[0, 1]",10.jpg\n'
    '"[""A cow""]",[2],20.jpg',
    "by_name.json": json.dumps({"10.jpg": [QUOTED, "A man waits"], "20.jpg": ["A cow"]}),
}


@pytest.fixture
def gather(tmp_path):
    def run(content, name="e.csv", **columns):
        (tmp_path / name).write_text(content)
        return gather_evidence([tmp_path / name], [tmp_path / n for n in NAMES], NAMES, columns)

    return run


@pytest.mark.parametrize("name", CAPTION_FILES)
def test_flickr_and_karpathy_files_give_their_captions(gather, name):
    assert gather(CAPTION_FILES[name], name).for_classes(ClassNames(["bus"])) == CAPTIONS


def test_an_opening_quote_never_swallows_the_next_photos_row(gather):
    content = 'image|caption\n10.jpg|" A bus\n20.jpg|A cow "\n'
    assert [e.captions for e in gather(content).evidence.values()] == [['" A bus'], ['A cow "']]
    with pytest.raises(InputError, match="Row 2 has a stray quotation mark"):
        gather(content.replace("|", ","))
    assert gather('image|caption\n10.jpg|"A bus\nat night"').evidence[0].captions == [
        "A bus\nat night"
    ]


def test_a_column_of_comments_is_no_caption(gather):
    assert gather("image,tags,comment\n10.jpg,cow,is it a dog?").ignored_columns == ["comment"]


@pytest.mark.parametrize(
    "content",
    [
        "filename, bus, cow\n10.jpg, 1, 0\n20.jpg, 0, 1",
        "filename, Unlabeled, bus, cow\n10.jpg, 0, 1, 0\n20.jpg, 0, 0, 1\n20.jpg, 1, 0, 0",
        ",id,image,bus,cow,date\n0,0,10.jpg,TRUE,FALSE,May\n1,1,20.jpg,no,x,June",
        "image_id;bus;cow\n10;1,0;-1\n20;-1;1.0",
        "image,bus,cow,train,val\n10.jpg,1,0,1,0\n20.jpg,0,1,0,1",
    ],
)
def test_a_one_hot_table_gives_present_and_absent_tags(gather, content):
    assert gather(content).evidence == {
        0: Evidence(tags=["bus"], absent_tags=["cow"]),
        1: Evidence(tags=["cow"], absent_tags=["bus"]),
    }


def test_a_one_hot_table_may_have_counts_blanks_and_doubts(gather):
    found = gather("image,bus,cow,cat\n10.jpg,3,,1\n20.jpg,1,1,0\n20.jpg,,,?")
    assert found.evidence[0] == Evidence(tags=["cat"], counts={"bus": 3})
    assert found.partial == {1}
    assert "'?' under 'cat'" in found.notes()[0]
    both = gather("image,bus,cow,cat\n10.jpg,1,0,-1")
    assert (both.evidence, both.partial) == ({0: Evidence(tags=["bus"])}, {0})


@pytest.mark.parametrize(
    ("columns", "cells"),
    [("train,checked", "1,1"), ("train,val,test", "1,0,0"), ("checked,blurry", "yes,no")],
)
def test_flags_beside_captions_are_no_classes(gather, columns, cells):
    found, classes = gather(f"image,text,{columns}\n10.jpg,A cow,{cells}"), ClassNames(["train"])
    assert found.for_classes(classes) == {0: Evidence(captions=["A cow"])}
    assert found.unread_columns(classes) == columns.split(",")


@pytest.mark.parametrize(
    "cell",
    [
        "('cow', 'hot dog')",
        'c("cow", "hot dog")',
        "{'cow', 'hot dog'}",
        "['cow'\n 'hot dog']",
        '["cow", null, "hot dog"]',
    ],
)
def test_a_printed_list_gives_its_items(gather, cell):
    quoted = '"' + cell.replace('"', '""') + '"'
    items = ["cow", "hot dog"]
    found = gather(f"image,text,tags\n10.jpg,{quoted},{quoted}\n20.jpg,[],[]")
    assert found.evidence == {0: Evidence(captions=items, tags=items), 1: Evidence()}


@pytest.mark.parametrize(
    ("cell", "other", "expected"),
    [
        ("cat dog", "dog; cat", ["cat", "dog"]),
        ("cat dog bed", "cat", ["cat", "dog", "bed"]),
        ("dog bed", "dog", ["dog bed"]),
        ("hot dog", "dog; hot", ["hot dog"]),
    ],
)
def test_classes_with_spaces_between_are_a_list_unless_they_may_be_one_name(
    gather, cell, other, expected
):
    classes = ClassNames(["cat", "dog", "bed", "hot dog"])
    found = gather(f"image,tags\n10.jpg,{cell}\n20.jpg,{other}")
    assert found.for_classes(classes)[0].tags == expected


@pytest.mark.parametrize(
    ("value", "number_format", "stem"),
    [
        (42, "[$-409]00000;@", "00042"),
        (42, '"IMG_"0000', "IMG_0042"),
        (42, r"0000\.\j\p\g", "0042"),
        (12345, "00-00", "123-45"),
        (42, "#,##0", "42"),
        (4.2e16, "General", "42000000000000000"),
        (1.1, "0.00", "1.10"),
        (datetime(2024, 5, 1), "yyyy-mm-dd", "2024-05-01"),
    ],
)
def test_a_number_names_the_file_that_excel_shows(tmp_path, value, number_format, stem):
    book, names = openpyxl.Workbook(), [f"{stem}.jpg", "other.jpg"]
    book.active.append(["image", "tags"])
    book.active.append([value, "cow"])
    book.active["A2"].number_format = number_format
    book.save(tmp_path / "e.xlsx")
    assert gather_evidence([tmp_path / "e.xlsx"], names, names).evidence[0].tags == ["cow"]


@pytest.mark.parametrize(
    ("content", "advice", "mended", "columns"),
    [
        ("10.jpg;cow", "such as .* 'file_name;tags'", "file_name;tags\n10.jpg;cow", {}),
        ("Bild,tags\n10.jpg,cow", r"columns\['file_name'\]", None, {"file_name": "Bild"}),
        ("image_id,f,tags\n1,10.jpg,cow", r"columns\['file_name'\]", None, {"file_name": "f"}),
        (",tags\n10.jpg,cow", "Call that column 'file_name'", "file_name,tags\n10.jpg,cow", {}),
        ("image,tags\n10.jpg,,cow", "such as 'tags 2'", "image,tags,tags 2\n10.jpg,,cow", {}),
        ('[{"pic": "10.jpg", "tags": "cow"}]', r"'pic'.*columns\[", None, {"file_name": "pic"}),
        ('{"pic": "10.jpg", "tags": "cow"}', r"columns\['file_name'\]", None, {"file_name": "pic"}),
    ],
)
def test_an_errors_advice_works(gather, content, advice, mended, columns):
    name = "e.json" if "{" in content else "e.csv"
    with pytest.raises(InputError, match=advice):
        gather(content, name)
    assert gather(mended or content, name, **columns).evidence == {0: Evidence(tags=["cow"])}

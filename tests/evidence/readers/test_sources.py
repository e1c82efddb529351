"""Evidence files as people save them."""

import json

import openpyxl
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ev_detectron import Evidence, InputError
from ev_detectron.evidence import ClassNames, WordFilter, gather_evidence
from ev_detectron.evidence.readers import tables
from ev_detectron.evidence.readers.file_names import FileIndex

NAMES = ["trip/café.jpg", "b.jpg", "c.jpg"]
CAPTION = "A dog; a “table”, at last"
EXPECTED = {
    0: Evidence(captions=[CAPTION], tags=["dog", "dining_table"]),
    1: Evidence(tags=["cat"]),
}
ROWS = [
    {"file_name": NAMES[0], "captions": [CAPTION], "tags": ["dog", "dining_table"]},
    {"file_name": "b.jpg", "tags": ["cat"]},
]
CLEAN = f'file_name,caption,tags\n{NAMES[0]},"{CAPTION}","dog,dining_table"\nb.jpg,,cat\n'
FILES = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "windows.CSV": CLEAN.encode("cp1252"),
    "joined.csv": CLEAN.encode("utf-8-sig") + "gone.jpg,café,\n".encode("cp1252"),
    "joined_without_bom.csv": CLEAN.encode() + "gone.jpg,café,\n".encode("cp1252"),
    "numpy.csv": f"image,caption,tags\n{NAMES[0]},\"['{CAPTION}']\",['dog' 'dining_table']\n"
    "b.jpg,,{'cat'}",
    "hashtags.csv": CLEAN.replace("dog,dining_table", "#dog #dining_table"),
    "old_mac.csv": CLEAN.replace("\n", "\r"),
    "excel_unicode.txt": f"Image\tText\tKeywords\r\n{NAMES[0]}\t{CAPTION}\tdog, dining_table\r\n"
    "b.jpg\t\tcat\r\n".encode("utf-16"),
    "semicolons.csv": "sep=;\nFile Name;CAPTION; Tags ;;\n"
    f'{NAMES[0]};"{CAPTION}";dog,dining_table;;\n;;;;\nb.jpg;;cat',
    "titled.csv": f"Photo,,\nPhoto, June\nOur trip, 2026,,\n\n,,\n{CLEAN}\n,,\n",
    "spaced.csv": f'filename, text, keywords\n.\\trip\\café.jpg, "{CAPTION}", dog|dining_table\n'
    "./b.jpg, N/A, cat;\n",
    "repeated.csv": f"image,tags,caption\n{NAMES[0]},dog,\nb.jpg,cat\nimage,tags,caption\n"
    f'TRIP/Cafe\u0301.JPG,dining_table; dog,"{CAPTION}"\n',
    "numbered.tsv": "id\tfile\ttag 1\ttag_2\tcaption1\n"
    f"1\tcafé\tdog\t#dining_table\t{CAPTION}\n2\tb\tcat",
    "pandas.csv": ",file_name,caption,tags\n"
    f"0,{NAMES[0]},\"{CAPTION}\",\"['dog', 'dining_table']\"\n"
    "1,b.jpg,nan,['cat']\n",
    "elsewhere.csv": CLEAN.replace("trip/", "C:\\Users\\me\\photos\\trip\\"),
    "lines.jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "list.json": json.dumps(ROWS, indent=2, ensure_ascii=False).encode("utf-8-sig"),
    "list_by_another_name.jsonl": json.dumps(ROWS),
    "wrapped.json": json.dumps({"version": 2, "data": ROWS}),
    "by_name.json": json.dumps(
        {
            NAMES[0]: {"Text": CAPTION, "tags": "dog; dining_table"},
            "b.jpg": {"tags": "cat", "text": None},
        }
    ),
}


@pytest.fixture
def gather(tmp_path):
    def run(name, content=None, **options):
        if content is not None:
            content = content if isinstance(content, bytes) else content.encode()
            (tmp_path / name).write_bytes(content)
        source = name if name in ("txt", "embedded") else tmp_path / name
        return gather_evidence([source], [tmp_path / "photos" / n for n in NAMES], NAMES, **options)

    (tmp_path / "photos/trip").mkdir(parents=True)
    return run


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_people_save_it_reads_like_a_clean_one(gather, name):
    assert gather(name, FILES[name]).evidence == EXPECTED


def test_a_workbook_is_read_from_every_visible_sheet_with_a_header(gather, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheets = {
        "June": [
            ["Photo"],
            [],
            [None, "File name", "Caption", "Keywords"],
            [None, NAMES[0], CAPTION, "dog"],
        ],
        "July": [
            ["tags", "image"],
            ["dining_table", NAMES[0]],
            [],
            ["cat", "b.jpg"],
            ["x", "gone.jpg"],
        ],
        "Old": [["image", "tags"], ["c.jpg", "bird"]],
    }
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    sheet.sheet_state = "hidden"
    book.save(tmp_path / "e.xlsx")
    found = gather("e.xlsx")
    assert found.evidence == EXPECTED
    assert [row.place for row in found.unmatched] == [f"{tmp_path}/e.xlsx, sheet 'July', row 5"]


def test_columns_can_be_named_and_the_others_are_listed(gather):
    content = "Bild;Motiv;tags;Extra\nb.jpg;cat;holiday;Rom\n"
    found = gather("e.csv", content, columns={"file_name": "bild", "tags": "MOTIV"})
    assert found.evidence == {1: Evidence(tags=["cat"])}
    assert found.ignored_columns == ["tags", "Extra"]
    with pytest.raises(InputError, match=r"No column is called 'Motive'\. Did you mean 'Motiv'"):
        gather("e.csv", content, columns={"file_name": "Bild", "tags": "Motive"})


def test_an_empty_cell_is_unknown_and_only_an_empty_list_says_nothing_is_there(gather):
    content = (
        "image,tags,absent,counts,exhaustive\nb.jpg,,,,TRUE\nc.jpg,dog,cat,dog=2; bus: 0,yes\n"
    )
    full = Evidence(
        tags=["dog"], absent_tags=["cat"], counts={"dog": 2, "bus": 0}, tags_exhaustive=True
    )
    assert gather("e.csv", content).evidence == {1: Evidence(), 2: full}
    row = {"file_name": "b.jpg", "tags": [], "tags_exhaustive": True}
    assert gather("e.json", json.dumps(row)).evidence == {1: Evidence(tags_exhaustive=True)}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("e.csv", "image,tags,counts,exhaustive\nb.jpg,,dog=0,yes"),
        ("e.json", '{"image": "b.jpg", "tags": ["N/A"], "exhaustive": true}'),
        ("e.json", '{"image": "b.jpg", "tags": [null, ""], "exhaustive": true}'),
        ("e.csv", "image,tags,,exhaustive\nb.jpg,dog,cat,yes"),
        ("e.csv", "image,tags,Unnamed: 2,exhaustive\nb.jpg,dog,cat,yes"),
        ("e.csv", "image,tags,Column3,exhaustive\nb.jpg,dog,cat,yes"),
        ("e.csv", "image,tags,...3,exhaustive\nb.jpg,dog,cat,yes"),
        ("e.csv", "image,tags,exhaustive\nb.jpg,dog,yes\nb.jpg,cat,no"),
        ("e.csv", "image,tags,confidence,exhaustive\nb.jpg,dog,1,yes\nb.jpg,cat,0.3,yes"),
    ],
)
def test_tags_that_may_lack_a_class_are_not_exhaustive(gather, name, content):
    assert not gather(name, content).evidence[1].tags_exhaustive


def test_cells_under_no_header_are_named_but_a_row_index_is_not(gather):
    found = gather("e.csv", ",image,tags,,text\n0,b.jpg,dog,cat,\n1,c.jpg,dog,,")
    assert found.partial == {1}
    (note,) = found.notes()
    assert "1 cell(s), such as 'cat' under no header" in note
    assert "e.csv, row 2" in note


@pytest.mark.parametrize(
    ("column", "yes", "no"),
    [
        ("Confidence", 0.8, 0),
        ("present", "Y", "no"),
        ("Present?", "T", "F"),
        ("present", "present", "absent"),
        ("conf", "95%", "0%"),
        ("Confidence (%)", 95, 0),
    ],
)
def test_a_label_that_was_found_false_is_absent(gather, column, yes, no):
    content = f"image,tag,{column}\nb.jpg,dog,{yes}\nb.jpg,cat,{no}\nc.jpg,dog;cat,{no}"
    expected = {1: Evidence(tags=["dog"], absent_tags=["cat"]), 2: Evidence()}
    assert gather("e.csv", content).evidence == expected


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("tag,confidence", "dog,low"),
        ("tag,confidence", "dog,3"),
        ("tag,present", "dog,"),
        ("counts,confidence", "dog=2,0"),
        ("tags,confidence", "dog;cat,0.9;0.0"),
        ("tag 1,confidence 1,tag 2,confidence 2", "dog,0,cat,1"),
    ],
)
def test_an_uncertain_label_is_named_and_not_read(gather, columns, cells):
    found = gather("e.csv", f"image,{columns}\nb.jpg,{cells}")
    assert found.evidence == {1: Evidence()}
    assert "'dog'" in found.notes()[0]


def test_a_tag_needs_no_confidence_and_a_repeated_column_adds_up(gather):
    found = gather("e.csv", "image,tags,tags.1,confidence\nb.jpg,dog,cat,")
    assert found.evidence == {1: Evidence(tags=["dog", "cat"])}


@pytest.mark.parametrize("cell", ['[""a dog"", ""a man\'s cat""]', '[\'a dog\' ""a man\'s cat""]'])
def test_a_list_in_a_cell_is_several_captions(gather, cell):
    found = gather("e.csv", f'image,text\nb.jpg,"{cell}"\nc.jpg,[\'90s] a dog')
    assert found.evidence[1].captions == ["a dog", "a man's cat"]
    assert found.evidence[2].captions == ["['90s] a dog"]


def test_extra_evidence_is_kept_whole(gather):
    extra = {"segmentation": {"id": 1, "image_id": 2, "category_id": 3, "segmentation": [[0, 1]]}}
    found = gather("e.json", json.dumps({"image": "b.jpg", "extra": extra}))
    assert found.evidence[1].extra == extra


def tags_by_name(folder, table, content, names):
    (folder / table).parent.mkdir(parents=True, exist_ok=True)
    (folder / table).write_text(content)
    found = gather_evidence([folder / table], [folder / "photos" / name for name in names], names)
    return {names[index]: evidence.tags for index, evidence in found.evidence.items()}


@pytest.mark.parametrize(
    "content",
    [
        "SourceFile,FileName,Keywords\nphotos/a.jpg,a.jpg,cat\nphotos/x/a.jpg,a.jpg,bus",
        "Directory,FileName,Keywords\nphotos,a.jpg,cat\nphotos\\x,a.jpg,bus",
        "Folder,File,Tags\n,a.jpg,cat\nx,a.jpg,bus",
        "Folder Path,File Name,Tags\nphotos,a.jpg,cat\nphotos/x,a.jpg,bus",
        "Path,FileName,Tags\nphotos,a.jpg,cat\nphotos/x/,a.jpg,bus",
        "File,Tags\na.jpg,cat\nx/a.jpg,bus",
    ],
)
def test_photos_of_one_name_are_told_apart_by_their_folders(tmp_path, content):
    both = {"a.jpg": ["cat"], "x/a.jpg": ["bus"]}
    assert tags_by_name(tmp_path, "e.csv", content, list(both)) == both
    assert tags_by_name(tmp_path, "e.csv", content, ["a.jpg"]) == {"a.jpg": ["cat"]}
    assert tags_by_name(tmp_path, "e.csv", content, ["x/a.jpg"]) == {"x/a.jpg": ["bus"]}


def test_a_name_serves_where_its_folder_is_gone_only_if_it_fits_one_photo(tmp_path):
    content = "file_name,path,tags\na.jpg,/old/a.jpg,cat\nb.jpg,/old/b.jpg,bus"
    names = ["a.jpg", "b.jpg", "x/b.jpg"]
    assert tags_by_name(tmp_path, "e.csv", content, names) == {"a.jpg": ["cat"]}


def test_a_table_in_a_subfolder_is_for_the_photos_beside_it(tmp_path):
    found = tags_by_name(tmp_path, "photos/x/e.csv", "image,tags\na.jpg,cat", ["a.jpg", "x/a.jpg"])
    assert found == {"x/a.jpg": ["cat"]}


def test_a_workbooks_cells_are_read_as_excel_shows_them(tmp_path):
    book, names = openpyxl.Workbook(), ["42.jpg", "0042.jpg"]
    book.active.append(["image", "tags"])
    book.active.append([42, "dog_x000D_\ncat"])
    book.active["A2"].number_format = "0000"
    book.save(tmp_path / "e.xlsx")
    found = gather_evidence([tmp_path / "e.xlsx"], names, names)
    assert found.evidence == {1: Evidence(tags=["dog", "cat"])}


def test_coco_gives_captions_and_lvis_its_negatives_but_neither_its_objects(gather):
    content = {
        "images": [
            {"id": 7, "file_name": "b.jpg"},
            {"id": 8, "coco_url": "http://example.org/val2017/c.jpg", "neg_category_ids": [2]},
        ],
        "categories": [{"id": 1, "name": "dog"}, {"id": 2, "name": "dining_table"}],
        "annotations": [{"image_id": 7, "caption": "a cat"}, {"image_id": 8, "category_id": 1}],
    }
    expected = {1: Evidence(captions=["a cat"]), 2: Evidence(absent_tags=["dining_table"])}
    assert gather("e.json", json.dumps(content)).evidence == expected


def test_hugging_face_rows_are_for_the_images_beside_them(tmp_path):
    names = ["a.jpg", "train/a.jpg", "val/a.jpg"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "train/metadata.jsonl").write_text('{"file_name": "a.jpg", "text": "one", "n": 1}')
    (tmp_path / "val/metadata.csv").write_text("file_name,text\na.jpg,two")
    found = gather_evidence([tmp_path], [tmp_path / name for name in names], names)
    assert found.evidence == {1: Evidence(captions=["one"]), 2: Evidence(captions=["two"])}


def test_text_files_hold_a_caption_a_line(gather, tmp_path):
    (tmp_path / "photos/trip/café.txt").write_bytes(f"{CAPTION}\r\n\r\nmore\r\n".encode("cp1252"))
    (tmp_path / "photos/b.jpg.txt").write_text("a cat", encoding="utf-16")
    (tmp_path / "photos/c.txt").touch()
    expected = {0: Evidence(captions=[CAPTION, "more"]), 1: Evidence(captions=["a cat"])}
    assert gather("txt").evidence == expected


XMP = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about=""/>
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:description><rdf:Alt><rdf:li xml:lang="x-default">{CAPTION}</rdf:li></rdf:Alt></dc:description>
<dc:subject><rdf:Bag><rdf:li>dog</rdf:li><rdf:li>dining_table</rdf:li></rdf:Bag></dc:subject>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def with_iptc(jpeg):
    fields = [(120, CAPTION), (25, "dog"), (25, "dining_table")]
    data = b"".join(b"\x1c\x02" + bytes([n, 0, len(t.encode())]) + t.encode() for n, t in fields)
    segment = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + len(data).to_bytes(4) + data
    return jpeg[:2] + b"\xff\xed" + (len(segment) + 2).to_bytes(2) + segment + jpeg[2:]


@pytest.mark.parametrize("kind", ["exif", "iptc", "xmp", "webp", "png"])
def test_a_photos_own_caption_and_keywords_are_read(gather, tmp_path, kind):
    path, exif, text = tmp_path / "photos" / NAMES[0], Image.Exif(), PngInfo()
    exif[0x010E], exif[0x9C9E] = CAPTION.encode(), "dog;dining_table\0".encode("utf-16-le")
    text.add_itxt("XML:com.adobe.xmp", XMP)
    options = {
        "exif": {"exif": exif},
        "xmp": {"xmp": XMP.encode()},
        "webp": {"format": "WEBP", "xmp": XMP.encode()},
        "png": {"format": "PNG", "pnginfo": text},
    }
    Image.new("RGB", (8, 8)).save(path, **options.get(kind, {}))
    if kind == "iptc":
        path.write_bytes(with_iptc(path.read_bytes()))
    Image.new("RGB", (8, 8)).save(tmp_path / "photos/b.jpg", xmp=b"<broken")
    (tmp_path / "photos/c.jpg").write_text("no image")
    assert gather("embedded").evidence == {0: EXPECTED[0]}


FIRST = '{"file_name": "b.jpg", "counts": {"dog": 2}}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.jsonl", FIRST + "{broken", "e.jsonl, line 2: This is not JSON"),
        ("e.jsonl", FIRST + "[1]", "line 2: Expected a JSON object"),
        ("e.jsonl", FIRST + '{"tags": ["dog"]}', "line 2: 'file_name' must name"),
        (
            "e.jsonl",
            FIRST + '{"image": "b.jpg", "tags": [], "tags": []}',
            "line 2: .*'tags' appears twice",
        ),
        ("e.jsonl", FIRST + FIRST.replace("2", "3"), "line 2: .*both 2 and 3"),
        ("e.json", "[" * 100_000, "e.json, line 1"),
        ("e.json", '{"images": [{"id": 1}], "annotations": []}', "not a whole COCO"),
        ("e.csv", "", "No column names the images"),
        ("e.csv", "b.jpg,dog\n", "It begins: 'b.jpg,dog'"),
        ("e.csv", "image,tags\n\nb.jpg,dog,cat\n", "e.csv, row 3 has 'cat' past the last column"),
        ("e.csv", 'image,text\nb.jpg,"a dog\nc.jpg,a cat\n', "Row 2 has a stray quotation mark"),
        (
            "e.csv",
            f"image,text\nb.jpg,{'a' * 10_001}",
            "row 2: A caption is over the limit of 10,000",
        ),
        (
            "e.csv",
            "image,exhaustive\nb.jpg,maybe",
            "row 2: 'tags_exhaustive' must be true or false",
        ),
        ("e.csv", "image,tags\nother/b.jpg,dog", "for no image.*One row has other/b.jpg"),
        ("e.csv", f"image,counts\nb.jpg,dog={'9' * 5000}", "row 2: .*from 0 to 1,000,000"),
        ("e.xlsx", "image,tags", "no xlsx workbook"),
        ("e.xls", "", "Save it as .csv, .xlsx"),
        ("gone.csv", None, "gone.csv: No such file"),
        ("photos", None, "holds no metadata.jsonl"),
        ("txt", None, "'txt' has evidence for no image"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_place_and_the_cause(gather, name, content, message):
    with pytest.raises(InputError, match=message):
        gather(name, content)


def test_a_file_past_the_limit_is_refused_unread(gather, tmp_path):
    with (tmp_path / "e.csv").open("wb") as file:
        file.truncate(tables.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 2 GB"):
        gather("e.csv")


def test_rows_find_their_image_by_exact_name_first():
    names = ["a.jpg", "x/a.jpg", "x/b.JPG", "y/c.jpg", "z/c.jpg"]
    files = FileIndex([f"/photos/{name}" for name in names], names)
    assert [files.find(n) for n in ("a.jpg", "photos/x/a.jpg", "b.jpg", "d.jpg")] == [0, 1, 2, None]
    assert [files.find(n) for n in ("/old/photos/x/a.jpg", "/old/y/a.jpg")] == [1, None]
    assert files.find("c.jpg", beside="/photos/z") == 4
    with pytest.raises(InputError, match=r"both y/c\.jpg and z/c\.jpg"):
        files.find("c.jpg")


def test_words_that_are_no_class_are_skipped_and_end_the_exhaustiveness():
    words = WordFilter(ClassNames(["person", "dog", "dining table"]))
    clean = Evidence(tags=["dining_table", "puppy"], tags_exhaustive=True)
    assert words(clean, []) == (clean, [])
    messy = Evidence(tags=["Sunset", "dgo", "people"], absent_tags=["puppy"], tags_exhaustive=True)
    assert words(messy, []) == (Evidence(tags=["people"]), ["Sunset", "dgo", "puppy"])
    assert words(Evidence(tags=["-dog"]), []) == (Evidence(), ["-dog"])
    words(Evidence(counts={"sunset": 1}), [])
    assert words.most_skipped(3) == [("sunset", 2, ""), ("-dog", 1, "dog"), ("dgo", 1, "dog")]
    with pytest.raises(InputError, match="row 2 and row 9: 'dog' is given as both"):
        words(Evidence(tags=["puppy"], absent_tags=["dog"]), ["row 2", "row 9"])

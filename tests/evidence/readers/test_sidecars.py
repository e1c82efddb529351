"""XMP and JSON files beside photos, and the titles and comments inside them."""

import json

import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base

from ev_detectron import Evidence, InputError
from ev_detectron.evidence import gather_evidence

COW = Evidence(captions=["A cow"], tags=["cow", "hot dog"])


def xmp(properties, attributes=""):
    return f"""<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:o="other" {attributes}>
{properties}</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""


SUBJECT = "<dc:subject><rdf:Bag><rdf:li>cow</rdf:li><rdf:li>hot dog</rdf:li></rdf:Bag></dc:subject>"
TITLE = """<dc:title><rdf:Alt><rdf:li xml:lang="x-default">Eine Kuh</rdf:li>
<rdf:li xml:lang="en-GB">A cow</rdf:li></rdf:Alt></dc:title>"""
TREE = """<o:hierarchicalSubject><rdf:Bag><rdf:li>Bus trip|cow</rdf:li>
<rdf:li>Food|hot dog</rdf:li></rdf:Bag></o:hierarchicalSubject>
<o:Look><rdf:Description o:Description="Warm orange"/></o:Look>"""


@pytest.fixture
def gather(tmp_path):
    def run(source, files, names=("a.jpg",), **columns):
        for name, content in files.items():
            (tmp_path / name).write_text(
                content if isinstance(content, str) else json.dumps(content)
            )
        found = gather_evidence([source], [tmp_path / name for name in names], names, columns)
        return {names[index]: evidence for index, evidence in found.evidence.items()}

    return run


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xmp", xmp(TITLE + SUBJECT)),
        ("a.jpg.xmp", xmp(SUBJECT + TREE, 'o:Headline="A cow" dc:description="SONY DSC"')),
        ("A.XMP", xmp(TITLE + TREE)),
    ],
    ids=["lightroom", "darktable", "keyword tree"],
)
def test_an_xmp_sidecar_gives_titles_and_keywords(gather, name, content):
    files = {name: content, "b.xmp": "", "a.png.xmp": xmp("", 'dc:title="A bus"')}
    assert gather("xmp", files, ["a.jpg", "b.jpg"]) == {"a.jpg": COW}


@pytest.mark.parametrize(
    ("source", "content"),
    [("xmp", "<broken"), ("xmp", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'), ("json", "{broken")],
)
def test_a_damaged_sidecar_is_named(gather, source, content):
    with pytest.raises(InputError, match=rf"a\.{source}: .*This is not"):
        gather(source, {f"a.{source}": content})


@pytest.mark.parametrize(
    "content",
    [
        {"caption": "A cow", "tags": ["cow", "hot dog"]},
        [{"SourceFile": "a.jpg", "Title": "A cow", "Subject": ["cow", "hot dog"], "Make": "Apple"}],
        [{"SourceFile": "a.jpg", "IPTC:Caption-Abstract": "A cow", "XPKeywords": "cow;hot dog"}],
        [{"SourceFile": "a.jpg", "XMP": {"Description": "A cow", "Subject": ["cow", "hot dog"]}}],
        {
            "subcategory": "image",
            "title": "DSC_0042",
            "description": {"_content": "<b>A cow</b>"},
            "tags": [{"title": "cow"}, {"name": "hot dog"}],
            "user": {"description": "I love cats"},
        },
        {"tweet_id": 7, "content": "A cow", "hashtags": ["cow", "hot dog"]},
    ],
)
def test_json_sidecars_of_other_programs_are_read(gather, content):
    assert gather("json", {"a.jpg.json": content}) == {"a.jpg": COW}


def test_a_json_sidecar_takes_every_field_and_a_chosen_key(gather):
    files = {"a.json": {"prompt": "A cow", "title": "A bus", "counts": {"cow": 2}}}
    expected = Evidence(captions=["A cow"], counts={"cow": 2})
    assert gather("json", files, captions="prompt") == {"a.jpg": expected}


def test_exiftools_table_has_no_boilerplate_captions(gather, tmp_path):
    table = 'SourceFile,ImageDescription,Title,Subject\na.jpg,SONY DSC,A cow,"cow, hot dog"'
    assert gather(tmp_path / "e.csv", {"e.csv": table}) == {"a.jpg": COW}


def test_each_photo_of_a_takeout_gets_its_own_sidecar(gather):
    long, longer = "Screenshot_2024-05-01-10-11-12_app", "x" * 46
    photos = {
        "a.jpg": ("a.jpg.supplemental-metadata.json", "a.jpg"),
        "a(1).jpg": ("a.jpg.supplemental-metadata(1).json", "a.jpg"),
        "a-edited.jpg": ("a.jpg.supplemental-metadata.json", "a.jpg"),
        "a.png": ("a.png.json", "a.png"),
        "b(2).HEIC": ("b.HEIC(2).json", "b.HEIC"),
        "c (1).jpg": ("c (1).jpg.supplemental-metadata.json", "c (1).jpg"),
        "cat": ("cat.json", "cat"),
        f"{long}.jpg": (f"{long}.jpg.supplem.json", f"{long}.jpg"),
        f"{long}(1).jpg": (f"{long}.jpg.supplem(1).json", f"{long}.jpg"),
        f"{long}_12345678.jpg": (f"{long}_12345678.jp.json", f"{long}_12345678.jpg"),
        f"{longer}1.jpg": (f"{longer}.json", f"{longer}1 and more.jpg"),
        f"{longer}2.jpg": (f"{longer}(1).json", f"{longer}2 and more.jpg"),
    }
    files = {
        name: {"title": title, "description": f"In {name}", "photoTakenTime": {}}
        for name, title in photos.values()
    }
    found = gather("json", files, [*photos, "a(2).jpg", "b.HEIC", f"{longer}3.jpg"])
    assert found == {name: Evidence(captions=[f"In {photos[name][0]}"]) for name in photos}


@pytest.mark.parametrize("source", ["embedded", "sidecars", "folder", "a.xmp"])
def test_a_wrong_source_is_told_the_right_one(gather, tmp_path, source):
    source = {"folder": tmp_path, "a.xmp": tmp_path / "a.xmp"}.get(source, source)
    with pytest.raises(InputError, match=r": `evidence` xmp$"):
        gather(source, {"a.xmp": xmp(SUBJECT), "a.txt": "0 0.5 0.5 0.1 0.1"})


def test_one_photos_json_is_told_to_be_read_as_a_sidecar(gather, tmp_path):
    with pytest.raises(InputError, match=r": `evidence` json$"):
        gather(tmp_path / "a.json", {"a.json": {"title": "a.jpg", "description": "A cow"}})


def embedded(gather, path, comment, **options):
    exif = Image.Exif()
    exif[Base.XPKeywords], exif[Base.Make] = "cow;hot dog".encode("utf-16-le"), "Apple"
    exif[IFD.Exif] = {Base.UserComment: comment}
    Image.new("RGB", (16, 16)).save(path, exif=exif.tobytes(), **options)
    return gather("embedded", {}, [path.name])[path.name]


@pytest.mark.parametrize(
    "comment",
    [
        b"ASCII\0\0\0A cow   \0\0",
        b"UNICODE\0" + "A cow".encode("utf-16-le"),
        b"UNICODE\0" + "A cow".encode("utf-16-be"),
        b"UNICODE\0" + "A cow".encode("utf-16"),
        b"JIS\0\0\0\0\0A cow",
        bytes(8) + b"A cow",
        "A cow",
        b"ASCII\0\0\0A cow\nNegative prompt: cat\nSteps: 20",
    ],
)
def test_a_user_comment_is_read_in_any_character_set(gather, tmp_path, comment):
    assert embedded(gather, tmp_path / "a.jpg", comment) == COW


@pytest.mark.parametrize(
    "comment",
    [
        bytes(40),
        b"\x01\x7f\x02cat\x03",
        "OLYMPUS DIGITAL CAMERA      ",
        "Apple",
        "Screenshot",
        "cat.jpg",
        "DCIM\\100GOPRO",
        "Processed with VSCO with c1 preset",
        "filter: 0; \nmodule: photo; \nAI_Scene: cat;",
        '{"scene": "cat"}',
    ],
)
def test_what_a_camera_fills_in_is_no_caption(gather, tmp_path, comment):
    assert embedded(gather, tmp_path / "a.jpg", comment).captions == []


@pytest.mark.parametrize("name", ["a.jpg", "a.heic", "a.avif"])
def test_a_photos_exif_and_xmp_add_up(gather, tmp_path, name):
    found = embedded(gather, tmp_path / name, "In a field", xmp=xmp(TITLE).encode())
    assert found == Evidence(captions=["In a field", "A cow"], tags=COW.tags)


def test_damaged_xmp_leaves_the_exif(gather, tmp_path):
    assert embedded(gather, tmp_path / "a.jpg", "A cow", xmp=b"<broken") == COW

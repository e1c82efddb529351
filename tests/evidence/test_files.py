import pytest

from ev_detectron import Evidence, InputError
from ev_detectron.evidence import read_evidence_file
from ev_detectron.evidence.files import FileIndex


def test_a_file_as_windows_saves_it_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "evidence.jsonl"
    lines = [
        r'{"file_name": ".\\trip\\a.jpg", "tags": ["dog"]}',
        "",
        '{"File_Name": "trip/a.jpg", "Tags": ["cat"], "captions": ["caf\u00e9\u2028bar"]}',
    ]
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    expected = Evidence(tags=["dog", "cat"], captions=["caf\u00e9\u2028bar"])
    assert read_evidence_file(path) == {"trip/a.jpg": expected}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{broken", "one JSON object a line"),
        ("[1]", "one JSON object a line"),
        ('{"tags": ["dog"]}', "'file_name' must name"),
        ('{"file_name": "b.jpg", "tags": ["dog"], "tags": []}', "'tags' appears twice"),
        ('{"file_name": "a.jpg", "counts": {"dog": 3}}', "both 2 and 3"),
    ],
)
def test_errors_name_the_line(tmp_path, line, message):
    path = tmp_path / "evidence.jsonl"
    path.write_text('{"file_name": "a.jpg", "counts": {"dog": 2}}\n' + line)
    with pytest.raises(InputError, match=f"evidence.jsonl, line 2: .*{message}"):
        read_evidence_file(path)


def test_rows_find_their_image_by_exact_name_first():
    names = ["a.jpg", "x/a.jpg", "x/b.JPG", "y/c.jpg", "z/c.jpg"]
    files = FileIndex([f"/photos/{name}" for name in names], names)
    assert [files.find(n) for n in ("a.jpg", "photos/x/a.jpg", "b.jpg", "d.jpg")] == [0, 1, 2, None]
    with pytest.raises(InputError, match=r"both y/c\.jpg and z/c\.jpg"):
        files.find("c.jpg")

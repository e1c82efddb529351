import pytest

from ev_detectron import Evidence, InputError
from ev_detectron.evidence import ClassNames
from ev_detectron.labelling.collection import Collection
from ev_detectron.labelling.image_files import ImageFile

CLASSES = ClassNames(["dog", "cat", "bus"])


def ruled_out(folder, table, for_all=None):
    """The classes that `--exhaustive` leaves absent from an image with this table."""
    (folder / "e.csv").write_text(table)
    images, sources = [ImageFile(folder / "a.jpg", "a.jpg")], [str(folder / "e.csv")]
    collection = Collection(images, sources, {}, for_all or Evidence(), exhaustive=True)
    (job,) = collection.jobs(CLASSES, reads_any_caption=False)
    return {CLASSES.names[index] for index in CLASSES.resolve(job.evidence).absent}


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("image,tags\na.jpg,dog", {"cat", "bus"}),
        ("image,counts\na.jpg,dog=2; cat=0", {"cat", "bus"}),
        (",image,tags,date\n0,a.jpg,dog,May", {"cat", "bus"}),
        ("image,counts\na.jpg,cat=0", {"cat"}),
        ("image,tags\na.jpg,N/A", set()),
        ("image,tags,exhaustive\na.jpg,dog,no", set()),
        ("image,tags,,text\na.jpg,dog,cat,", set()),
        ("image,tags\na.jpg,dog; cta", set()),
        ("image,tags\na.jpg,golden retriever", {"cat", "bus"}),
        ("image,tags\na.jpg,no cats", {"cat"}),
        ("image,tags,exhaustive\na.jpg,no cats,yes", {"cat"}),
    ],
)
def test_exhaustive_rules_out_classes_only_for_a_whole_list_of_tags(tmp_path, table, expected):
    assert ruled_out(tmp_path, table) == expected


def test_a_contradiction_with_evidence_for_every_image_names_the_image(tmp_path):
    with pytest.raises(InputError, match=r"^a\.jpg: 'dog' is given as both"):
        ruled_out(tmp_path, "image,tags\na.jpg,dog", Evidence(absent_tags=["dog"]))


def test_a_rows_own_no_holds_against_tags_for_every_image(tmp_path):
    table = "image,text,exhaustive\na.jpg,a dog,no"
    assert ruled_out(tmp_path, table, Evidence(tags=["bus"])) == set()


def test_exhaustive_is_refused_where_no_column_could_hold_tags(tmp_path):
    with pytest.raises(InputError, match="`exhaustive` needs tags"):
        ruled_out(tmp_path, "image,text\na.jpg,a dog")


def test_a_file_of_fixes_overrides_by_class(tmp_path):
    (tmp_path / "_classes.csv").write_text("filename, puppy, cat\na.jpg, 1, 0")
    (tmp_path / "fixes.csv").write_text("image,tags,absent\na.jpg,kitten,dog")
    sources = [str(tmp_path / name) for name in ("_classes.csv", "fixes.csv")]
    images = [ImageFile(tmp_path / "a.jpg", "a.jpg")]
    collection = Collection(images, sources, {}, Evidence(), exhaustive=False)
    (job,) = collection.jobs(CLASSES, reads_any_caption=False)
    assert CLASSES.resolve(job.evidence) == ({1}, {0})


def test_only_sidecars_that_would_be_of_use_are_pointed_out(tmp_path):
    (tmp_path / "a.txt").write_text("A sunset")
    (tmp_path / "b.jpg.json").write_text('{"description": "A dog"}')
    images = [ImageFile(tmp_path / name, name) for name in ("a.jpg", "b.jpg")]
    collection = Collection(images, [], {}, Evidence(), exhaustive=False)
    collection.jobs(CLASSES, reads_any_caption=False)
    (note,) = collection.notes([tmp_path])
    assert note.endswith("`evidence` json")

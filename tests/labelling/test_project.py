"""`LabellingProject`, as a Python user calls it."""

import re
from pathlib import Path

import pytest
from output_folders import contents, listed, predictions

from ev_detectron import InputError, LabellingProject
from ev_detectron.evidence import ClassNames
from ev_detectron.labelling import sources, store

pytestmark = pytest.mark.usefixtures("no_drawing")
OTHER = ["INPUT.MIN_SIZE_TEST", 50]


@pytest.fixture
def project(predictor, photos, tmp_path):
    def open_project(*opts, **options):
        options = {"evidence": tmp_path / "e.csv", **options}
        return LabellingProject(photos, tmp_path / "out", model=predictor(*opts), **options)

    return open_project


@pytest.fixture
def finished(project, labelled, no_drawing):
    (opened := project()).label()
    opened.export(yolo=True)
    labelled.clear()
    return opened


def test_it_writes_what_the_command_does_and_prints_nothing(
    project, cli, arguments, tmp_path, capfd
):
    opened, seen = project(), []
    capfd.readouterr()
    assert opened.plan().pending == ["0.png", "1.png", "2.png"]
    assert list(contents(opened.output)) in ([], [".ev_detectron/lock"])
    plan = opened.label(on_image=lambda name, error: seen.append((name, error)))
    export = opened.export(min_score=0.3, polygons=True, yolo=True)
    assert capfd.readouterr() == ("", "")
    assert seen == [(name, None) for name in export.images]
    assert (plan.pending, plan.done) == ([], {"0.png", "1.png", "2.png"})
    assert export.conditioning == {"conditioned": 2, "no_evidence": 1}
    assert cli(*arguments("cli"), "--min-score", 0.3, "--polygons", "--yolo") is None
    assert contents(opened.output) == contents(tmp_path / "cli")


def test_one_image_is_labelled_and_exported_without_the_others(finished, labelled, monkeypatch):
    def inodes():
        files = contents(finished.output, hidden=False)
        return {name: (finished.output / name).stat().st_ino for name in files}

    before, hashed, file_digest = inodes(), [], store.file_digest
    for module in (sources, store):
        monkeypatch.setattr(module, "file_digest", lambda p: hashed.append(p) or file_digest(p))
    finished.set_evidence("1.png", {"absent_tags": ["red box", "green box", "blue box"]})
    assert finished.label("1.png").done == {"1.png"}
    finished.export()
    assert labelled == ["1.png"]
    assert [path for path in hashed if path.name[:2] in ("0.", "2.")] == []
    replaced = {name for name, inode in inodes().items() if inode != before[name]}
    assert {name for name in replaced if re.search(r"/\d", name)} == {
        "pictures/1.png.jpg",
        "yolo/labels/1.txt",
    }
    assert "no green box" in (finished.output / "report.html").read_text()


def test_one_images_export_is_its_part_of_the_whole(finished):
    finished.export(min_score=0.3, polygons=True)
    whole = predictions(finished.output)
    result = finished.export_image("0.png", min_score=0.3, polygons=True)
    assert {"id": 1, **result["image"]} == whole["images"][0]
    numbered = [{**a, "id": n, "image_id": 1} for n, a in enumerate(result["annotations"], 1)]
    assert numbered == [a for a in whole["annotations"] if a["image_id"] == 1] != []


@pytest.mark.parametrize("evidence", [{"tags": ["green box"]}, None])
def test_a_rerun_does_not_undo_evidence_that_was_set(finished, project, cli, arguments, evidence):
    finished.set_evidence("0.png", evidence)
    finished.label()
    assert "Give set_evidence() in Python as before" in cli(*arguments("out"))
    project().label("0.png", overwrite=True)
    assert cli(*arguments("out")) is None


def test_planning_reads_no_more_captions_than_it_must(project, tmp_path, monkeypatch):
    rows = (f"{number}.png,a red box on day {number}\n" for number in range(3))
    (tmp_path / "e.csv").write_text("image,text\n" + "".join(rows))
    read, mentions = set(), ClassNames.mentions
    monkeypatch.setattr(ClassNames, "mentions", lambda s, t: read.update(t) or mentions(s, t))
    (opened := project()).plan()
    assert len(read) <= 1
    opened.label()
    assert len(read) == 3


def test_a_new_alias_redoes_only_the_images_whose_reading_changes(project, labelled, tmp_path):
    table = "image,text,tags\n0.png,a red box,\n1.png,a sapphire,\n2.png,,red box;emerald\n"
    (tmp_path / "e.csv").write_text(table)
    project().label()
    aliases = {}
    for name, word, redone in (
        ("blue box", "sapphire", ["1.png"]),
        ("green box", "emerald", ["2.png"]),
        ("red box", "ruby", []),
    ):
        labelled.clear()
        aliases[name] = [word]
        (opened := project("EVIDENCE.ALIASES", aliases)).label()
        assert labelled == redone
    opened.export()
    with pytest.raises(InputError, match="ALIASES had 'emerald' for 'green box'"):
        project().label()
    fresh = LabellingProject(
        tmp_path / "photos", tmp_path / "new", model=opened.predictor, evidence=tmp_path / "e.csv"
    )
    fresh.label()
    fresh.export()
    assert contents(opened.output) == contents(fresh.output)


def test_another_setups_results_wait_for_the_export_of_all(finished, project, labelled):
    before, other = contents(finished.output, hidden=False), project(*OTHER)
    assert other.label("0.png", overwrite=True).holds
    with pytest.raises(InputError, match="nothing was replaced"):
        other.export()
    other.label(overwrite=True)
    assert contents(finished.output, hidden=False) == before
    other.export()
    assert listed(other.output) == labelled == ["0.png", "1.png", "2.png"]
    assert other.plan().pending == []
    with pytest.raises(InputError, match="another model, method or setting"):
        finished.label("0.png")


def test_errors_name_pythons_arguments(finished, project, photos):
    for call, message in (
        (project(*OTHER).label, "`overwrite=True`"),
        (project(evidence=[]).label, "Give `evidence` as before"),
        (lambda: project(evidence={"tags": ["red box"]}), "`evidence` takes files"),
        (lambda: LabellingProject(photos, finished.output, model=3), "`model` must be"),
        (lambda: finished.label("0.jpg"), "Did you mean '0.png'?"),
        (lambda: finished.export_image("0.jpg"), "Did you mean '0.png'?"),
        (lambda: finished.export(min_score=70), "`min_score` must be from 0 to 1"),
        (lambda: finished.set_evidence("0.png", {"tags": ["rd box"]}), "0.png: Unknown tag"),
        (lambda: finished.set_evidence("0.png", {"extra": {"a": object()}}), "stored as JSON"),
    ):
        with pytest.raises(InputError, match=re.escape(message)) as raised:
            call()
        assert " --" not in str(raised.value)


def test_evidence_may_be_none_and_a_name_a_path(project):
    assert project(evidence=None).label(Path("1.png")).done == {"1.png"}

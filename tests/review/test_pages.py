"""The HTML pages, in a real browser with no network."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from ev_detectron import Evidence
from ev_detectron.evidence import ClassNames
from ev_detectron.labelling.collection import Collection
from ev_detectron.labelling.exports.pictures import review_at
from ev_detectron.labelling.image_files import ImageFile
from ev_detectron.outputs.instances import InstancePresenter
from ev_detectron.review.report import review_page

MARKUP = '</script><img src=x onerror="document.title=1">{{ 7*7 }}'
NAME = "é <b>#1 %41 & co?.png"


@pytest.fixture
def visit(browser):
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", faults.append)
    page.on("requestfailed", faults.append)
    page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent))

    def go(path):
        page.goto(path.as_uri())
        return page

    yield go
    page.close()
    assert faults == []


def names(page):
    return page.locator("article h3").all_text_contents()


def test_the_report_shows_what_happened_and_keeps_text_as_text(cli, image_folder, tmp_path, visit):
    photos = tmp_path / "photos"
    photos.mkdir()
    for name, colour in (("a.png", (230, 30, 30)), (NAME, (30, 30, 230)), ("c.png", (30, 230, 30))):
        image = Image.new("RGB", (96, 64), (30, 30, 30))
        image.paste(colour, (10, 15, 40, 45))
        image.save(photos / name)
    (photos / "broken.png").write_text("no")
    rows = [
        {"image": "a.png", "text": f"two red boxes {MARKUP}", "tags": ["<i>sunset"]},
        {"image": NAME, "absent": "blue box"},
        {"image": "<u>gone.png", "tags": "red box"},
    ]
    (tmp_path / "e.json").write_text(json.dumps(rows))
    flags = ["--evidence", tmp_path / "e.json", "--method", "prune+posterior"]
    assert "1 of 4" in cli("predict", photos, "--output", tmp_path / "result", *flags)
    page = visit(tmp_path / "result/report.html")

    assert names(page)[0] == NAME
    rows = [names(page).index(name) for name in (NAME, "a.png")]
    disputed, believed = map(page.locator("article").nth, rows)
    assert "sees blue box" in disputed.inner_text()
    assert MARKUP in believed.inner_text()
    assert "two red boxes → 2 \N{MULTIPLICATION SIGN} red box" in believed.inner_text()
    listed = "".join(page.locator("details").all_text_contents())
    assert all(text in listed for text in ("broken.png", "<i>sunset", "<u>gone.png", "c.png"))
    assert page.locator("b, i, u, img[onerror]").count() == 0
    assert page.title() == "Labels to review"

    slider = disputed.locator(".slider")
    with Image.open(tmp_path / f"result/pictures/{NAME}.jpg") as picture:
        panels = [picture.crop((left, 30, left + 720, 510)) for left in (728, 0)]
    for position, (seen, hidden) in (("0", panels), ("100", panels[::-1])):
        slider.locator("input").fill(position)
        shot = Image.open(io.BytesIO(slider.screenshot())).convert("RGB")
        near, far = (
            np.abs(np.asarray(panel.resize(shot.size), float) - shot).mean()
            for panel in (seen, hidden)
        )
        assert near < far

    page.select_option("#class", "green box")
    assert "c.png" in names(page) and "a.png" not in names(page)
    page.select_option("#class", "blue box")
    page.select_option("#show", "changed")
    assert names(page) == [NAME]
    page.select_option("#class", "")
    page.select_option("#show", "")
    page.fill("#search", "ONERROR")
    assert names(page) == ["a.png"]


def test_ten_thousand_images_make_a_small_document(tmp_path, visit):
    images = [ImageFile(tmp_path / f"{index}.jpg", f"{index}.jpg") for index in range(10_000)]
    collection = Collection(images, [], {}, Evidence(tags=["dog"]), exhaustive=False)
    jobs = collection.jobs(ClassNames(["dog"]), reads_any_caption=False)

    def content(index):
        image = {"conditioning": "conditioned", "readings": [], "doubt": -1.0 + (index == 70) * 9}
        image["energy"] = 3.0 if index == 9000 else -2.0
        image["file_name"] = images[index].name
        review = {"changes": [], "found": [], "evidence": jobs[index].lines, "skipped": []}
        return {"image": image, "annotations": [], "review": review}

    results = map(content, range(len(images)))
    (tmp_path / "report.html").write_bytes(review_page(results, collection.unused, "posterior"))
    page = visit(tmp_path / "report.html")
    assert names(page)[:3] == ["70.jpg", "9000.jpg", "0.jpg"]
    assert page.locator("*").count() < 1000
    page.select_option("#order", "name")
    page.click("#next")
    assert names(page)[0] == "24.jpg"
    assert page.inner_text("#position") == "25 to 48 of 10000"


def test_bad_labels_come_first_and_their_suspects_are_marked(tmp_path, visit):
    Image.new("RGB", (408, 130)).save(tmp_path / "picture.jpg")
    presenter = InstancePresenter(ClassNames(["dog"], [1]), min_score=0.5)

    def content(name, *scores):
        image = {"file_name": name, "height": 100, "width": 200}
        image |= {"conditioning": "no_evidence", "readings": []}
        found = [{"category_id": 1, "bbox": [50, 50, 100, 25], "score": s} for s in scores]
        review = {"changes": [], "evidence": [], "skipped": []}
        review |= {"picture": "picture.jpg", "panel": [100, 200]}
        result = {"image": image, "annotations": found, "review": review}
        return {**result, "review": review_at(presenter, result)}

    results = [content("sure", 0.99, 0.99), content("missed", 0.3), content("wrong", 0.99, 0.6)]
    (tmp_path / "report.html").write_bytes(review_page(results, {}, "none", 0.5))
    page = visit(tmp_path / "report.html")
    assert names(page) == ["wrong", "missed", "sure"]
    assert "0.5 or more" in page.inner_text("#cut")
    page.select_option("#show", "suspect")
    assert names(page) == ["wrong"] and "dog 60%" in page.inner_text("article")
    frame, mark = (page.locator(part).bounding_box() for part in (".slider", "mark"))
    place = [(mark[at] - frame[at]) / frame[side] for at, side in (("x", "width"), ("y", "height"))]
    assert [*place, mark["width"] / frame["width"]] == pytest.approx([0.25, 0.5, 0.5], abs=0.01)


def test_a_comparison_has_its_tables_and_plots(deeplab, tmp_path, visit):
    flags = ["--oracle-tags", "--resamples", 20, "--timed-images", 0, "--variant", MARKUP]
    assert deeplab.cli("compare", *flags, "--sweep", "EVIDENCE.WEIGHTS.STEPS", "1,2") is None
    (path,) = (tmp_path / "out").glob("*.html")
    page = visit(path)
    plain = json.loads(path.with_suffix(".json").read_text())["rows"][0]
    cells = page.locator("table").first.locator("td").all_text_contents()
    assert cells[:3] == ["none", "mIoU", f"{plain['mIoU']:.2f}"]
    assert MARKUP in cells
    assert "oracle tags" in page.inner_text("p")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [
        True,
        True,
    ]

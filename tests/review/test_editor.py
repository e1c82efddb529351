"""Whole jobs on the review page, in a real browser with real mouse and key events."""

import errno
import http.client
import json
import os
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from rectangles import SCENE, SIZE, Folder, centre
from support import REPO

from ev_detectron import InputError
from ev_detectron.review.folder.session import open_session
from ev_detectron.review.page import views
from ev_detectron_cli import main

RED, FAINT, GREEN, BLUE = (box for *_, box in SCENE.values())
MARKUP = '<img src=x onerror="document.title=1">{{ 7*7 }}'


@pytest.fixture
def folder(tmp_path):
    made = Folder(tmp_path)
    (tmp_path / "e.csv").write_text("image,tags\nc.png,green\n")
    assert made.predict("--evidence", tmp_path / "e.csv") is None
    return made


class Tab:
    """The page, with the mouse in pixels of the photo. Each input waits for its answer."""

    def __init__(self, page):
        self.page = page

    def idle(self):
        expect(self.page.locator("body:not(.busy)")).to_be_attached(timeout=60_000)

    def place(self, point):
        frame = self.page.locator("#photo").bounding_box()
        x, y = centre(point) if isinstance(point, str) else point
        scale = frame["height"] / SIZE[0]
        return frame["x"] + (x + 0.3) * scale, frame["y"] + (y + 0.3) * scale

    def click(self, point, **options):
        self.page.mouse.click(*self.place(point), **options)
        self.idle()

    def drag(self, start, end):
        self.page.mouse.move(*self.place(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.place(end), steps=3)
        self.page.mouse.up()
        self.idle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.idle()

    def fill(self, key, text):
        self.page.keyboard.press(key)
        self.page.keyboard.type(text)
        self.press("Enter")

    def text(self, part):
        return self.page.inner_text(part)

    @property
    def objects(self):
        return self.page.locator("#objects span").all_text_contents()

    @property
    def rows(self):
        return self.page.locator("#rows span").all_text_contents()


@pytest.fixture
def visit(browser, serve):
    context, faults = browser.new_context(viewport={"width": 1300, "height": 800}), []
    context.on("weberror", lambda fault: faults.append(fault.error))
    context.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))

    def go(url):
        page, origin = context.new_page(), urlsplit(url).netloc
        page.on("request", lambda sent: urlsplit(sent.url).netloc == origin or faults.append(sent))
        page.goto(url)
        (tab := Tab(page)).idle()
        return tab

    yield go
    context.close()
    assert faults == []


def test_the_picker_finds_a_class_by_its_other_names(tmp_path, serve, visit):
    (folder := Folder(tmp_path)).predict("--opts", "EVIDENCE.ALIASES.blue", "navy")
    tab = visit(serve(folder))
    tab.click("red")
    tab.fill("c", "Navy")
    assert tab.objects == ["blue", "green"]


def test_a_person_corrects_accepts_and_exports(folder, serve, visit):
    tab = visit(serve(folder))
    name = tab.text("#name")
    assert tab.objects == ["green", "red"]
    tab.page.mouse.move(*tab.place("green"))
    assert tab.text("#tooltip").startswith("green 9")

    tab.click("faint red")
    assert tab.objects == ["green", "red", "red"]
    tab.click("green")
    tab.press("d")
    tab.fill("a", "BL")
    tab.drag([106, 74], [80, 50])
    assert tab.objects == ["blue", "red", "red"] and tab.text("#saving") == "Saved"
    tab.click("red")
    tab.fill("c", "traffic cone")
    assert tab.objects == ["blue", "red", "traffic cone"]
    tab.press("Control+z", "z")
    assert tab.objects == ["red", "red"]
    tab.press("y", "Control+Shift+Z", "Enter")
    assert tab.text("#name") != name and tab.text("#progress-text") == "1 of 3 accepted"

    tab.page.check("#accepted-only")
    tab.press("x")
    assert "Exported 1 image" in tab.text("#message")
    expected = [("blue", BLUE, True), ("red", FAINT, True), ("traffic cone", RED, True)]
    assert folder.exported(name) == expected

    # Undo goes back to the accepted image, also after a reload.
    tab.page.reload()
    tab.idle()
    tab.press("z")
    assert tab.text("#name") == name and tab.text("#progress-text") == "0 of 3 accepted"
    tab.press("y")
    tab.click("red")
    tab.press("d")
    assert "accepted" in tab.text("#message") and len(tab.objects) == 3
    tab.press("r", "u")
    assert tab.objects == ["green", "red"]


def test_a_mask_is_repaired_while_zoomed_and_panned(folder, serve, visit):
    tab = visit(serve(folder))
    name, fitted = tab.text("#name"), tab.place("faint red")
    tab.page.mouse.move(*tab.place("red"))
    tab.page.mouse.wheel(0, -250)
    tab.page.wait_for_function("() => stage.scale > stage.fittingScale")
    zoomed = tab.place("faint red")
    tab.page.keyboard.down(" ")
    tab.drag([40, 40], [36, 37])
    tab.page.keyboard.up(" ")
    assert fitted[0] < tab.place("faint red")[0] < zoomed[0] and len(tab.objects) == 2

    tab.click("red")
    tab.page.keyboard.down("Shift")
    tab.click("faint red")
    tab.page.keyboard.up("Shift")
    tab.press("x")
    assert folder.exported(name)[1:] == [("red", [10, 10, 64, 20], True)]
    tab.click("red", button="right")
    tab.press("x", "0")
    assert folder.exported(name)[1:] == [("red", FAINT, True)]
    assert tab.place("faint red") == pytest.approx(fitted)


def test_quick_input_keeps_its_order(folder, serve, visit):
    tab = visit(serve(folder))
    name = tab.text("#name")
    tab.page.mouse.click(*tab.place("unseen blue"))
    tab.page.keyboard.press("c")
    tab.page.keyboard.type("dice")
    tab.press("Enter", "Enter")
    tab.press("x")
    assert [label for label, *_ in folder.exported(name)] == ["dice", "green", "red"]
    assert tab.text("#progress-text") == "1 of 3 accepted"


def test_words_are_edited_searched_and_stay_text(tmp_path, serve, visit):
    odd = "é <b>#1 %41 & co?.png"
    folder = Folder(tmp_path, ["a.png", odd])
    assert folder.predict() is None
    tab = visit(serve(folder))
    tab.fill("/", "CO?")
    assert tab.rows == [odd] and tab.text("#name") == odd
    tab.fill("e", MARKUP)
    tab.fill("t", "green, <i>dusk")
    assert tab.text("#notes") == "No class: <i>dusk."
    tab.page.fill("#absent_tags", "red")
    tab.press("Enter")
    assert tab.objects == ["green"]
    tab.click("green")
    tab.fill("c", MARKUP)
    assert tab.objects == [MARKUP] and tab.page.input_value("#captions") == MARKUP
    assert tab.page.title() == "Review labels" and not tab.page.locator("img, b").count()

    tab.page.fill("#search", "")
    tab.page.select_option("#class-filter", label="red (1)")
    tab.idle()
    assert tab.rows == ["a.png"] and tab.text("#name") == "a.png"
    tab.page.select_option("#class-filter", "")
    tab.page.select_option("#status-filter", "corrected")
    assert tab.rows == [odd]
    tab.page.fill("#search", "onerror")
    assert tab.rows == [odd]


def test_a_second_tab_and_a_full_disk_lose_nothing(folder, serve, visit, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    first = visit(url := serve(folder))
    second = visit(url)
    first.click("faint red")
    second.press("Enter")
    assert "changed elsewhere" in second.text("#message") and len(second.objects) == 3
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        second.click("unseen blue")
    assert "No space left" in second.text("#message") and len(second.objects) == 3
    second.click("unseen blue")
    first.press("z")
    assert "changed elsewhere" in first.text("#message") and len(first.objects) == 4


def test_it_asks_where_the_photos_are(folder, serve, visit):
    moved = folder.photos.rename(folder.root / "moved")
    tab = visit(serve(folder))
    assert tab.page.input_value("#locate-folder") == str(moved)
    for path, error in ((folder.labels, "none of the photos"), (moved, None)):
        tab.page.fill("#locate-folder", str(path))
        tab.press("Enter")
        if error:
            expect(tab.page.locator("#locate-error")).to_contain_text(error)
    expect(tab.page.locator("#objects li")).to_have_count(2)


def test_ten_thousand_images_make_a_small_document(folder, serve, visit, monkeypatch):
    def padded(session, queue=views.queue):
        rows = queue(session)
        return [*rows, *({**rows[0], "name": f"{n}.jpg"} for n in range(9997))]

    monkeypatch.setattr(views, "queue", padded)
    tab = visit(serve(folder))
    assert tab.text("#position") == "1 of 10,000" and tab.page.locator("*").count() < 400
    tab.page.locator("#queue").hover()
    tab.page.mouse.wheel(0, 10**6)
    expect(tab.page.locator("#rows span").last).to_have_text("9996.jpg")


def test_only_its_own_page_is_answered(folder, serve):
    url = urlsplit(serve(folder))
    act = json.dumps({"name": "a.png", "action": "reset", "revision": ""})

    def status(path, body=None, **headers):
        connection = http.client.HTTPConnection(url.netloc)
        headers = {"Content-Type": "application/json", **headers}
        connection.request("POST" if body else "GET", path.format(url.query), body, headers)
        return connection.getresponse().status

    assert url.hostname == "127.0.0.1"
    assert [status("/?{}"), status("/photo?image=2&{}"), status("/act?{}", act)] == [200, 200, 409]
    for path in ("/", "/folder", "/photo?image=0", "/?token=%C3%A9", "/folder?{}x"):
        assert status(path) == 403
    assert status("/folder?{}", Host=f"labels.example:{url.port}") == 403
    assert status("/act?{}", act, Origin="http://labels.example") == 403
    for path in ("/photo?image=-1&{}", "/photo?image=../config.yaml&{}", "/predictions.json?{}"):
        assert status(path) == 404
    assert status("/open?{}", json.dumps({"name": "../config.yaml", "next": []})) == 404
    assert [status("/act?{}", body) for body in ("[]", "{", '{"name": "a.png"}')] == [400] * 3
    with pytest.raises(InputError, match="Another run"), open_session(folder.labels):
        pass


def test_the_command_outlasts_a_kill_and_exports_when_it_is_stopped(folder, visit):
    command = [sys.executable, "-m", "ev_detectron", "review", folder.labels, "--no-browser"]
    command += ["--import", REPO / "tests/rectangles.py"]
    for stop, where, count in ((signal.SIGKILL, "faint red", 3), (signal.SIGINT, "unseen blue", 4)):
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=REPO) as process:
            try:
                tab = visit(process.stdout.readline().split()[-1])
                tab.fill("/", "a.png")
                tab.click(where)
                assert len(tab.objects) == count
            finally:
                process.send_signal(stop)
            printed = process.stdout.read()
        tab.click("green")
        tab.press("d")
        assert "server has stopped" in tab.text("#message") and len(tab.objects) == count
    assert process.returncode == 0 and "Exported 3 image" in printed
    assert len(folder.exported()) == 4


def test_a_port_past_the_last_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["review", "labels", "--port", "99999"])
    assert "not a port" in capsys.readouterr().err

import shutil
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from ev_detectron.review.folder.session import open_session
from ev_detectron.review.page.server import ReviewServer


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not path:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(folder):
            server = ReviewServer(stack.enter_context(open_session(folder.labels)))
            (thread := threading.Thread(target=server.run, daemon=True)).start()
            stack.callback(thread.join, 10)
            stack.callback(server.close)
            return server.url

        yield start

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pandas as pd
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from service.clients import CAMERA_WITH_MARKUP, START_TIME, TOKEN

import resight
from resight.service.app import create_app


@pytest.fixture
def start_server(tmp_path):
    """A function that runs `resight serve` on a free loopback port and returns its URL, token and process."""
    with ExitStack() as stack:

        def start_process(gallery, token=""):
            command_line = [sys.executable, "-m", "resight", "serve", "--gallery", gallery, "--port", "0", "--json"]
            environment = os.environ | {"RESIGHT_TOKEN": token, "XDG_STATE_HOME": str(tmp_path / "state")}
            with (tmp_path / "stderr.txt").open("w") as stderr:
                process = subprocess.Popen(
                    command_line, stdout=subprocess.PIPE, stderr=stderr, env=environment, umask=0
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            return SimpleNamespace(**json.loads(process.stdout.readline()), process=process)

        yield start_process


@pytest.fixture(scope="session")
def shared_dated_gallery(first_site_table, model_directory, tmp_path_factory):
    """The first site with dates, two recordings and a camera name that contains markup. No test may modify it."""
    table = pd.read_csv(first_site_table)
    table["path"] = [str(first_site_table.parent / path) for path in table["path"]]
    table["recording"] = table["camera"].map({"camera-3": "yard"}).fillna("hall")
    table["camera"] = table["camera"].replace("camera-1", CAMERA_WITH_MARKUP)
    table["time"] += START_TIME
    directory = tmp_path_factory.mktemp("galleries") / "dated"
    resight.index(table, model=model_directory, gallery=directory)
    return resight.open_gallery(directory)


@pytest.fixture
def dated_gallery(shared_dated_gallery, tmp_path):
    return resight.open_gallery(shutil.copytree(shared_dated_gallery.directory, tmp_path / "dated"))


@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")  # None selects Playwright's build
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        with playwright.chromium.launch(executable_path=executable_path, args=["--disable-quic"]) as browser:
            yield browser


@pytest.fixture
def page(browser):
    """A page in the time zone UTC+9. A script error, injected markup or a request to another host fails the test."""
    errors = []
    request_urls = []
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        context.on("weberror", lambda web_error: errors.append(web_error.error))
        context.on("request", lambda request: request_urls.append(request.url))
        page = context.new_page()
        yield page
        assert page.locator("img[onerror]").count() == 0
    assert errors == []
    assert all(request_url.startswith("http://127.0.0.1:") for request_url in request_urls)


@pytest.fixture
def open_app(page):
    """A function that serves a gallery from a thread, signs `page` in, and returns the base URL."""
    with ExitStack() as stack:

        def serve_and_open(gallery, detector=None):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server = uvicorn.Server(uvicorn.Config(create_app(gallery, TOKEN, detector), log_config=None, ws="none"))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
            page.goto(f"{url}#token={TOKEN}")
            expect(page.get_by_text("Find a person")).to_be_visible()
            return url

        yield serve_and_open

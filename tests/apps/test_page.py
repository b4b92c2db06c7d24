"""`vcn ui`, driven in headless Chromium as a user would. Screenshots go to the test's temporary folder."""

import http.client
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest

from videocontrolnet.readers.files.pictures import open_pictures, read_picture

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=180_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pytest.importorskip("gradio")
    folder = tmp_path_factory.mktemp("page")
    (folder / "private.txt").write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "videocontrolnet", "ui", "--no-browser", "--port", str(port)]
    careless = {"GRADIO_ALLOWED_PATHS": str(folder), "GRADIO_TEMP_DIR": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=os.environ | careless, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert f"http://127.0.0.1:{port}" in child.stdout.readline()
            yield SimpleNamespace(folder=folder, port=port, process=psutil.Process(child.pid))
            child.terminate()
            assert child.wait(60) == 0
        finally:
            child.kill()


@pytest.fixture
def page(server):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=[no_names, "--disable-quic"])
        page, asked, faults = browser.new_page(viewport={"width": 1400, "height": 1000}), [], []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: asked.append(urlsplit(request.url)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.goto(f"http://127.0.0.1:{server.port}")
        try:
            expect(status(page)).to_have_value(re.compile("demo-shot.*24 frames"))
            yield page
        finally:
            page.screenshot(path=server.folder / "last.png")
            browser.close()
    assert {url.netloc for url in asked if url.scheme not in ("data", "blob")} == {f"127.0.0.1:{server.port}"}
    assert not faults


def status(page):
    return page.locator("#status textarea")


def field(page, label):
    return page.get_by_role("textbox", name=re.compile(f"^{label}"))


def fetch(server, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_from_the_demo_shot_to_a_download(server, page, tmp_path):
    expect(field(page, "Check")).to_have_value(re.compile("The shot can be rendered"))
    page.screenshot(path=server.folder / "1-check.png")
    page.get_by_role("button", name="Picture and output").click()
    field(page, "Steps").fill("3")
    page.get_by_role("button", name="Picture and output").click()

    page.get_by_role("tab", name="Looks").click()
    field(page, "Frame Empty").fill("5")
    page.get_by_role("button", name="Preview looks").click()
    expect(status(page)).to_have_value(re.compile("frame 5.*24 frames will take about"))
    look = page.locator("#looks img").nth(2)
    look.click()
    expect(page.locator("#command textarea")).to_have_value(re.compile("--seed 2 --steps 3 --root 5"))
    (tmp_path / "look.png").write_bytes(fetch(server, urlsplit(look.get_attribute("src")).path)[1])
    page.screenshot(path=server.folder / "2-looks.png")

    page.get_by_role("tab", name="Render").click()
    page.get_by_role("button", name="Render the shot").click()
    page.wait_for_function("/Reading|Planning|Painting/.test(document.querySelector('#status').innerText)")
    page.get_by_role("button", name="Cancel").click()
    page.screenshot(path=server.folder / "3-progress.png")
    expect(status(page)).to_have_value(re.compile("Cancelled"))
    assert not list(server.folder.glob("vcn-renders/*.mp4"))

    page.get_by_role("button", name="Render the shot").click()
    expect(status(page)).to_have_value(re.compile("Done"))
    page.wait_for_function(
        "(video => video?.currentTime > 0 && video.videoWidth == 512)(document.querySelector('video'))"
    )
    page.screenshot(path=server.folder / "4-result.png")
    with page.expect_download() as download:
        page.get_by_text("Download the result").click()
    download.value.save_as(tmp_path / "result.mp4")
    result = open_pictures(tmp_path / "result.mp4")
    assert len(result) == 24 and (result[4] - read_picture(tmp_path / "look.png")).abs().mean() < 0.04

    command = shlex.split(page.locator("#command textarea").input_value())
    subprocess.run([sys.executable, "-m", "videocontrolnet", *command[1:]], cwd=server.folder, check=True)
    records = [server.folder / "out.mp4.run.json", *server.folder.glob("vcn-renders/*.run.json")]
    typed, clicked = (json.loads(file.read_text())["settings"] for file in records)
    assert typed == clicked
    assert (open_pictures(server.folder / "out.mp4")[20] - result[20]).abs().mean() < 0.01  # H.264's own noise


def test_faults_are_shown_as_text(server, page):
    field(page, "Seed").fill("many")
    page.get_by_role("button", name="Open the shot").click()
    expect(status(page)).to_have_value("Error: --seed is 'many'; give a whole number.")
    field(page, "Seed").fill("1")
    field(page, "Shot").fill("<img id=made src=x>")
    page.get_by_role("button", name="Open the shot").click()
    expect(status(page)).to_have_value(re.compile("Error: <img id=made src=x>"))
    expect(field(page, "Check")).to_have_value("", timeout=30_000)
    page.get_by_role("button", name="Method").click()
    page.screenshot(path=server.folder / "5-fault.png", full_page=True)
    assert page.locator("#made").count() == 0


def test_it_listens_on_loopback_and_talks_to_nothing_else(server):
    ends = [end for link in server.process.net_connections() for end in (link.laddr, link.raddr) if end]
    assert {end.ip for end in ends} == {"127.0.0.1"}


def test_it_serves_no_file_but_its_own(server):
    for file in (server.folder / "private.txt", "private.txt", server.folder / "vcn-renders/demo-shot/rgb/0001.png"):
        assert fetch(server, f"/gradio_api/file={file}")[0] == 403


def test_other_sites_cannot_drive_it(server):
    assert fetch(server, "/config")[0] == 200
    assert fetch(server, "/config", Host=f"site.invalid:{server.port}")[0] == 403
    assert fetch(server, "/config", Origin="http://site.invalid")[0] == 403

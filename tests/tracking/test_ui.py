"""The MLflow UI and the report page, in headless Chromium."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.commands import COMMAND, alive, descendants, started, wait_until
from support.training import SHORT

import tal_study
from tal_study.storage.folder import StudyFolder
from tal_study.tracking.sync import tracking

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": 1500, "height": 900})
        page.set_default_timeout(90_000)
        yield page
        browser.close()


def test_after_moving_the_folder_runs_can_be_compared_and_artifacts_opened(page):
    for loss in ("ce", "tal"):
        tal_study.train(SHORT | {"loss": loss}, "cluster", quiet=True)
    tal_study.report("cluster", quiet=True)
    folder = StudyFolder.open("cluster")
    with tracking(folder, None, None, print) as tracker:
        tracker.finish(folder.trials())
    Path("cluster").rename("at home")

    for_another_server = {"MLFLOW_STATIC_PREFIX": "/lab", "MLFLOW_REGISTRY_STORE_URI": f"sqlite:///{Path.cwd()}/lab.db"}
    with started(
        ["nohup", *COMMAND, "ui", "at home", "--no-browser"],
        env=os.environ | for_another_server,
        stdin=subprocess.DEVNULL,
    ) as ui:
        address = re.search(r"http://127\.0\.0\.1:\S+", ui.stdout.readline())[0]
        os.killpg(ui.pid, signal.SIGHUP)
        page.goto(address)
        for name in ("icarl ce seed=0", "icarl tal λ=0.995 r=1 seed=0"):
            row = page.get_by_role("row").filter(has_text=name).first
            row.get_by_role("checkbox", name="toggle row selection").check()
        page.get_by_role("button", name="Compare").click()
        page.get_by_text("Comparing 2 Runs").wait_for()
        page.get_by_text("nme_a_mean").first.wait_for()

        page.goto(address)
        page.get_by_role("link", name="icarl ce seed=0").first.click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("log.txt").first.click()
        page.get_by_text("task 3/3, 6 classes").wait_for()

        processes = descendants(ui)
        os.killpg(ui.pid, signal.SIGINT)
        assert ui.wait(30) == 130
    wait_until(lambda: not alive(processes), seconds=5)
    assert not Path("lab.db").exists()

    requested = []
    page.on("request", lambda request: requested.append(request.url))
    alone = Path(shutil.copy("at home/report/index.html", "."))
    page.goto(alone.resolve().as_uri())
    assert "one seed gives no interval and no winner" in page.locator("#answer").inner_text()
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 5 and min(widths) > 0
    assert [url for url in requested if url.endswith((".png", ".css", ".js")) and "127.0.0.1" not in url] == []
